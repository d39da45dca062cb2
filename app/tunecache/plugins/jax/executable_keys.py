"""Decides which of JAX's executables are shared, and adds to JAX's key what it leaves out."""

import copy
import hashlib
import io
import itertools
import os
import re
import subprocess
import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from jax._src import cache_key, config, lib
from jax._src.lib import _xla
from jax._src.lib.mlir import ir

from ..common import artifacts, compat
from ..protocol import cpu_info, xla_options
from . import compiles

NEEDS: compat.Needs = {
    cache_key: ["xla_flags_to_exclude_from_cache_key"],
    config: ["enable_pgle", "compilation_cache_expect_pgle", "compilation_cache_check_contents"],
    _xla: ["register_xla_transform", "register_xla_transform_c_api"],
    lib.jaxlib.version: ["_git_hash"],
}

_KIND = "jax-executable"
# Every compile that might be shared waits for a lookup, which must cost little beside the compile.
_MIN_OPERATIONS = 64
_SLOW_ON_A_GPU = ("stablehlo.dot_general", "stablehlo.convolution")
# XLA calls back into Python while it compiles these.
_COMPILED_BY_THE_PROGRAM = re.compile(rb"CustomSPMDPartitioning|InspectSharding")
# Such a flag asks for output that only a compile writes, or names a file whose content is not in the key.
_DUMP_OR_FILE = re.compile(r"(?:^|_)(?:dump|file|filename|path|from)(?:_|$)")
_KERNEL_CACHE = "xla_gpu_kernel_cache_file"
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
_CPU_VARIABLES = ("PJRT_NPROC", "NPROC")
_GPU_VARIABLES = re.compile(
    r"NVIDIA_TF32_OVERRIDE|XLA_(PYTHON_)?CLIENT_MEM_FRACTION|TF_(CUDNN|DETERMINISTIC|ROCM)_\w+"
    r"|MOSAIC_GPU_(?!CUDA_ROOT|\w+_PATH)\w+"
)
_GPU_PACKAGES = re.compile(r"jax(lib|_\w+_(pjrt|plugin))-|nvidia_(cuda_nv|nvvm|nvjitlink|cudnn|cublas)")
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CONDA_PREFIX", "ROCM_PATH")
_TOOLKIT_FOLDERS = ("/usr/local/cuda", "/opt/cuda", "/opt/rocm")
# The last one holds the release of ROCm.
_TOOLS = tuple(map(Path, ("bin/ptxas", "bin/nvlink", "nvvm/libdevice/libdevice.10.bc", ".info/version")))

_has_own_passes = threading.Event()


def install() -> None:
    """Notice a program that adds passes of its own to XLA, since their code is in no key."""
    for name in NEEDS[_xla]:
        setattr(_xla, name, _recording_pass(getattr(_xla, name)))


def _recording_pass(register: Callable[..., None]) -> Callable[..., None]:
    @wraps(register)
    def record_and_register(*arguments: Any, **options: Any) -> None:
        _has_own_passes.set()
        register(*arguments, **options)

    return record_and_register


def is_shared(backend: Any, module: Any, options: Any) -> bool:
    """Return whether a compile is worth a lookup, and depends on nothing that a key cannot hold."""
    if not _is_large(module, _SLOW_ON_A_GPU if compiles.is_gpu(backend) else ()):
        return False
    flags = [flag for text in compiles.seen_xla_flags() for flag in text.split()]
    names = [*(flag.partition("=")[0] for flag in flags), *dict(options.env_option_overrides)]
    return not (
        _has_own_passes.is_set()
        or config.enable_pgle.value
        or config.compilation_cache_expect_pgle.value
        or config.compilation_cache_check_contents.value
        or any(map(_DUMP_OR_FILE.search, names))
        or any(text[:1] not in ("", "-") for text in compiles.seen_xla_flags())  # It names a file of flags.
    )


def is_compiled_by_the_program(module: Any) -> bool:
    """This reads the whole module, so it is left until there is an executable to share."""
    bytecode = io.BytesIO()
    module.operation.write_bytecode(file=bytecode)
    return bool(_COMPILED_BY_THE_PROGRAM.search(bytecode.getbuffer()))


def without_cache_paths(options: Any) -> Any:
    """Return a copy of the options if JAX's key would cover the path of its own cache, or else None."""
    excluded = cache_key.xla_flags_to_exclude_from_cache_key
    paths = [
        name
        for name in (xla_options.DIRECTORY[0], _KERNEL_CACHE)
        if getattr(options.executable_build_options.debug_options, name, "") and f"--{name}" not in excluded
    ]
    if not paths:
        return None
    options = copy.deepcopy(options)
    for name in paths:
        setattr(options.executable_build_options.debug_options, name, "")
    return options


def key(backend: Any, name: str, jax_key: str, options: Any) -> artifacts.Key:
    parts = {"jax": jax_key, "jaxlib": lib.jaxlib.version._git_hash, "flags": _flags()}
    if compiles.is_gpu(backend):
        parts |= _gpu_parts(options)
    elif backend.platform == "cpu":
        parts |= {"builds": _builds("jaxlib-"), "cpu": _cpu(), "threads": _threads()}
    else:
        parts["builds"] = _builds("jaxlib-|libtpu")
    return artifacts.key(_KIND, name=name, device=backend.devices()[0].device_kind, parts=parts)


def _is_large(module: Any, slow_operations: tuple[str, ...]) -> bool:
    counter, is_large = itertools.count(1), False

    def visit(operation: Any) -> Any:
        nonlocal is_large
        is_large = next(counter) >= _MIN_OPERATIONS or operation.name in slow_operations
        return ir.WalkResult.INTERRUPT if is_large else ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return is_large


def _flags() -> list[list[str]]:
    """JAX's key has only the present value of XLA_FLAGS, and XLA may have read an earlier one."""
    excluded = (*cache_key.xla_flags_to_exclude_from_cache_key, f"--{xla_options.DIRECTORY[0]}")
    values = (
        [flag for flag in text.split() if flag.partition("=")[0] not in excluded]
        for text in compiles.seen_xla_flags()
    )
    return [flags for flags in values if flags]


@cache
def _cpu() -> list[str | None]:
    """LLVM chooses instructions by the model too, which JAX 0.10.2 leaves out of its key."""
    return [processor.get(name) for processor in cpu_info.processors()[-1:] for name in _CPU_FIELDS]


def _threads() -> list[object]:
    """XLA divides each large loop among the cores that it has while it compiles."""
    return [len(os.sched_getaffinity(0)), *map(os.environ.get, _CPU_VARIABLES)]


def _gpu_parts(options: Any) -> dict[str, Any]:
    name = "xla_gpu_cuda_data_dir"
    in_options = getattr(options.executable_build_options.debug_options, name)
    preferred = str(dict(options.env_option_overrides).get(name, in_options))
    return {
        "builds": _builds(_GPU_PACKAGES.pattern),
        "variables": {name: value for name, value in os.environ.items() if _GPU_VARIABLES.fullmatch(name)},
        "tools": _gpu_tools(preferred, os.environ.get("PATH", "")),
    }


@cache
def _builds(pattern: str) -> dict[str, str]:
    """Identify installed packages by their libraries' checksums, since two builds may have one version."""
    builds: dict[str, str] = {}
    for package in compiles.packages():
        if re.match(pattern, package.name):
            record = package / "RECORD"
            lines = record.read_bytes().splitlines() if record.is_file() else []
            libraries = sorted(line for line in lines if b".so" in line)
            builds.setdefault(package.name, hashlib.sha256(b"".join(libraries)).hexdigest())
    return builds


@cache
def _gpu_tools(preferred: str, search_path: str) -> list[list[str]]:
    """Identify the copies of each tool that XLA could use. The preferred folder always comes first."""
    sites = {package.parent: None for package in compiles.packages()}
    roots = [site / "nvidia" / name for site in sites for name in ("cuda_nvcc", "cu13")]
    roots += map(Path, filter(None, (*map(os.environ.get, _TOOLKIT_VARIABLES), *_TOOLKIT_FOLDERS)))
    on_path = [Path(folder) for folder in search_path.split(os.pathsep)]
    tools = []
    for tool in _TOOLS:
        copies = [root / tool for root in roots]
        copies += [folder / tool.name if _is_program(tool) else folder.parent / tool for folder in on_path]
        if preferred and (preferred / tool).exists():
            copies = [preferred / tool]
        mode = os.X_OK if _is_program(tool) else os.R_OK
        found = {path.resolve(): None for path in copies if os.access(path, mode)}
        tools.append(list({_identify(path, tool): None for path in found}))
    return tools


def _is_program(tool: Path) -> bool:
    return tool.parent.name == "bin"


def _identify(path: Path, tool: Path) -> str:
    """A program is asked for its version, which is faster than reading it, and sees through a wrapper."""
    if _is_program(tool):
        return subprocess.run([path, "--version"], capture_output=True, timeout=10, check=False).stdout.hex()
    return hashlib.sha256(path.read_bytes()).hexdigest()
