"""Adds to Triton's hash of a kernel what it leaves out."""

import hashlib
import re
from typing import Any

from triton import knobs
from triton._C import libtriton
from triton.compiler import compiler

from ..common import artifacts

_FILE_IN_LOCATION = re.compile(r'loc\("(?:[^"\\]|\\.)*":(?=\d)')
_SWITCHES = ("env_bool", "env_opt_bool", "env_int")


def key_of(triton_hash: str, source: Any, backend: Any, options: Any) -> artifacts.Key | None:
    """Return a kernel's key, or None if it must not be shared."""
    target = backend.target
    # Other backends come from other projects, and their tools are not known.
    if target.backend not in ("cuda", "hip") or not isinstance(source, compiler.ASTSource):
        return None
    if _is_customized(backend, options):
        return None
    parts = {"hash": triton_hash, "switches": _switches()}
    if target.backend == "cuda":
        from triton.backends.nvidia.compiler import get_ptxas

        # Triton's hash keeps the first assembler that it has seen, and importing Inductor may select another.
        parts["ptxas"] = get_ptxas(target.arch).version
    return artifacts.key(
        "triton-kernel", name=source.name, device=f"{target.backend} {target.arch}", parts=parts
    )


def variant_of(first_ir: str) -> str:
    """Return a hash of the IR that Triton has made of a kernel's Python, without the paths of its files.

    Triton's own hash misses values that the kernel reads, such as a global dtype or a module's constant.
    """
    return hashlib.sha256(_FILE_IN_LOCATION.sub("loc(", first_ir).encode()).hexdigest()


def make_first_ir(source: Any, backend: Any, options: Any) -> str:
    """Run only the compiler's front end."""
    context = libtriton.ir.context()
    libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    return str(source.make_ir(backend.target, options, functions, backend.get_module_map(), context))


def _is_customized(backend: Any, options: Any) -> bool:
    """Return whether the user's own files or code take part in the compile, or the user wants to watch it."""
    compilation = knobs.compilation
    return bool(
        compilation.override
        or compilation.always_compile
        or compilation.dump_ir
        or compilation.use_ir_loc
        or knobs.nvidia.mock_ptx_version
        or knobs.runtime.add_stages_inspection_hook
        or any(getattr(knobs.amd, name, None) for name in ("swap_mir", "dump_mir", "codegen_path"))
        or any(getattr(options, name, None) for name in ("ir_override", "instrumentation_mode"))
        or getattr(backend, "instrumentation", None)
    )


def _switches() -> dict[str, object]:
    """Return the compiler's switches. Triton's hash has only some of them, and only as variables."""
    return {
        knob.key: getattr(group, name)
        for group in (knobs.compilation, knobs.language, knobs.nvidia, knobs.amd)
        for name, knob in group.knob_descriptors.items()
        if type(knob).__name__ in _SWITCHES
    }
