"""Points XLA at the agent's directory for each GPU compile of JAX.

The options are set after JAX has computed the key of its own compilation cache, so that key stays the same.
"""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from importlib.util import find_spec
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax._src import compiler
from jax._src.config import bool_env
from jax._src.lib import xla_client

from ..common import compat, connection, reports
from ..protocol import entry_sets, xla_options
from ..protocol.xla_options import OLDEST_JAX, OTHER_XLA_PACKAGES
from . import ranks

NEEDS: compat.Needs = {
    compiler: ["backend_compile_and_load(backend, module, executable_devices, options, host_callbacks)"],
    xla_client: ["get_topology_for_devices"],
    xla_client.CompileOptions: ["env_option_overrides", "executable_build_options"],
}

_GPU_PLATFORMS = ("gpu", "cuda", "rocm")
_MISS = "No cached config found"
_UNKNOWN_OPTION = "No such compile option"
# JAX sets these options itself under `jax_disable_most_optimizations`, so no flag shows them.
_SET_BY_JAX = ("xla_backend_optimization_level", "xla_llvm_disable_expensive_passes")

_compile = compiler.backend_compile_and_load
# XLA reads XLA_FLAGS once, at a time that is not known here. Every value that was seen may be in effect.
_xla_flags: dict[str, None] = {}
_agreement_lock = threading.Lock()
# A backend that the program has cleared must be freed, because it holds the GPU's memory.
_descriptions: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _Plan:
    """Where XLA reads and writes during one compile."""

    directory: str
    may_write: bool
    dump: str | None = None


def install() -> None:
    if jax.__version_info__ < OLDEST_JAX:
        raise TypeError(f"JAX {jax.__version__} is older than {'.'.join(map(str, OLDEST_JAX))}")
    compat.require(NEEDS)
    compat.require(ranks.NEEDS)
    ranks.install()
    compiler.backend_compile_and_load = _compile_with_cache
    if not any(name in sys.modules or find_spec(name) for name in OTHER_XLA_PACKAGES):
        _restore_environment()
    if connection.config().check_option:  # The program may have lost the variable by which `run` does this.
        jax.config.update("jax_enable_compilation_cache", False)
    _xla_flags[os.environ.get("XLA_FLAGS", "")] = None


def _restore_environment() -> None:
    """Undo what `run` has set for programs without a plugin, since JAX's cache key would include it."""
    config = connection.config()
    flags = os.environ.get("XLA_FLAGS", "")
    if config.added_xla_flags and config.added_xla_flags in flags:
        os.environ["XLA_FLAGS"] = flags.replace(config.added_xla_flags, "").strip()
    for variable, (original, value_of_run) in config.replaced_variables.items():
        if os.environ.get(variable) != value_of_run:
            continue  # The script has set it.
        del os.environ[variable]
        if original is not None:
            os.environ[variable] = original
        # JAX has read the variable as it was imported.
        if variable == "JAX_ENABLE_COMPILATION_CACHE":
            jax.config.update(variable.lower(), bool_env(variable, True))
        else:
            jax.config.update(variable.lower(), os.environ.get(variable, xla_options.DIRECTORY[0]))


@wraps(_compile)
def _compile_with_cache(
    backend: Any, module: Any, executable_devices: Any, options: Any, host_callbacks: Any
) -> Any:
    compile_module = partial(_compile, backend, module, executable_devices, options, host_callbacks)
    if backend.platform not in _GPU_PLATFORMS:
        return compile_module()
    plan = None
    with reports.catch_errors():
        _xla_flags[os.environ.get("XLA_FLAGS", "")] = None
        plan = _begin(backend, options)
    missed = False
    seconds = module_dump = None
    started = time.monotonic()
    try:
        executable = _compile_by_plan(compile_module, options, plan)
        seconds = time.monotonic() - started
        return executable
    except jax.errors.JaxRuntimeError as error:
        missed = _MISS in str(error)
        if missed and plan and connection.config().frozen:
            with suppress(OSError):
                module_dump = _dump_module(compile_module, options, plan)
        raise
    finally:
        connection.notify(
            "end_compile",
            directory=plan and plan.directory,
            missed=missed,
            seconds=seconds,
            module_dump=module_dump,
        )


def _dump_module(compile_module: Callable[[], Any], options: Any, plan: _Plan) -> str:
    """Repeat a compile that has failed for a miss, with a dump from which the agent can name its kernels."""
    folder = tempfile.mkdtemp(prefix="missed-", dir=Path(plan.directory).parent)
    users_options = options.env_option_overrides
    dump_options = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "autotun", "xla_dump_hlo_module_re": ""}
    options.env_option_overrides = [*(dict(users_options) | dump_options).items()]
    try:
        with suppress(jax.errors.JaxRuntimeError):
            _compile_by_plan(compile_module, options, plan)
    finally:
        options.env_option_overrides = users_options
    return folder


def _begin(backend: Any, options: Any) -> _Plan | None:
    """Have the agent bring the entries up to date. Return None if XLA is to run as without tunecache."""
    spec, model = _describe(backend)
    debug_options = options.executable_build_options.debug_options
    in_effect = {name: getattr(debug_options, name, None) for name in _SET_BY_JAX}
    in_effect.update(options.env_option_overrides)
    request = {
        "spec": spec,
        "model": model,
        "jax": list(jax.__version_info__),
        "packages": _packages(),
        # The flags that `run` has added for programs without a plugin are not the user's.
        "xla_flags": [text.replace(connection.config().added_xla_flags, "") for text in list(_xla_flags)],
        "options": {name: str(value) for name, value in in_effect.items() if value is not None},
    }
    if client := ranks.coordinator():
        return _begin_as_rank(client, request)
    own_directory = getattr(debug_options, xla_options.DIRECTORY[0], "")
    reply = connection.call("begin_compile", request=request, has_own_directory=bool(own_directory))
    return _Plan(**reply) if reply else None


def _begin_as_rank(client: Any, request: dict[str, Any]) -> _Plan:
    def fetch() -> str | None:
        reply = connection.call("export_entries", request=request)
        return reply.get("packed") if reply else None

    model, agreed = request["model"], ranks.agreed_entries
    with _agreement_lock, reports.catch_errors():
        if model not in agreed:
            agreed[model] = ranks.agree(client, model, fetch)
            connection.call("adopt_entries", request=request, packed=agreed[model])
        if reply := connection.call("begin_agreed_compile", request=request):
            return _Plan(**reply)
    # The other ranks use these entries, so this one must too, even without an agent.
    return _Plan(_unpack(agreed[model]), may_write=False)


@cache
def _unpack(packed: str) -> str:
    directory = tempfile.mkdtemp(prefix="tunecache-entries-")
    Finalize(None, shutil.rmtree, (directory, True), exitpriority=0)
    for name, content in entry_sets.unpack(packed).items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(content)
    return directory


def _compile_by_plan(compile_module: Callable[[], Any], options: Any, plan: _Plan | None) -> Any:
    """Compile. XLA fails a compile if it cannot write, so after such an error this tries again with less."""
    users_options = options.env_option_overrides
    try:
        while True:
            ours = _options_of(plan, users_options)
            options.env_option_overrides = [*(dict(users_options) | ours).items()]
            try:
                return compile_module()
            except jax.errors.JaxRuntimeError as error:
                if plan is None or not _is_caused_by(plan, ours, str(error)):
                    raise
                reports.warn(f"XLA could not use tunecache's files, so new results are not shared: {error}")
                plan = _Plan(plan.directory, may_write=False) if plan.may_write or plan.dump else None
    finally:
        options.env_option_overrides = users_options


def _options_of(plan: _Plan | None, users_options: list[tuple[str, Any]]) -> dict[str, str | bool]:
    values: dict[tuple[str, ...], str | bool] = {}
    if plan:
        values[xla_options.DIRECTORY] = plan.directory
        values[xla_options.MODE] = xla_options.UPDATE if plan.may_write else xla_options.READ
        if plan.dump:
            values[xla_options.DUMP] = plan.dump
    if connection.config().frozen:
        values[xla_options.FAIL_ON_MISS] = True
        values[xla_options.SHARDING] = False
    users_text = " ".join([*_xla_flags, *dict(users_options)])
    # A new name is set only if the user has set it, which shows that this release knows it.
    return {
        name: value
        for names, value in values.items()
        for name in names
        if name == names[0] or name in users_text
    }


def _is_caused_by(plan: _Plan, ours: dict[str, str | bool], message: str) -> bool:
    if _UNKNOWN_OPTION in message:
        return any(name in message for name in ours)
    return plan.directory in message or (plan.dump is not None and plan.dump in message)


def _describe(backend: Any) -> tuple[str, str]:
    """Return the GPU's spec and the name of its model. Without a spec, the agent fetches every device."""
    if backend not in _descriptions:
        # Other ranks may have another model, and XLA tunes on this process's own GPU.
        devices = backend.local_devices() or backend.devices()
        spec = getattr(xla_client.get_topology_for_devices(devices), "target_config", "")
        _descriptions[backend] = spec, devices[0].device_kind
    return _descriptions[backend]


@cache
def _packages() -> list[str]:
    """Return the installed distributions of JAX and CUDA, in the order in which Python would find them."""
    names = []
    for folder in sys.path:
        with suppress(OSError):
            names += sorted(path.name for path in Path(folder).iterdir())
    return [name for name in names if name.startswith(("jax", "nvidia_")) and name.endswith(".dist-info")]
