"""Formats a search's settings for a key, so that equal settings give equal text in every process."""

import hashlib
import inspect
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from . import keys

_MAX_DEPTH = 6  # A function can refer to itself through its closure.
_GPU_INDEX = re.compile(r"((?:DeviceProperties|device)\(type='\w+', index=)\d+")

# With any of these, kernels are built or launched in a way that ranks their configs differently.
_SLOWING_VARIABLES = (
    *("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL"),
    *("DISABLE_LLVM_OPT", "DISABLE_MMA_V3", "DISABLE_MMA_V5", "DISABLE_PTXAS_OPT", "PTXAS_OPTIONS"),
    *("TRITON_DEBUG", "TRITON_ENABLE_ASAN", "TRITON_INSTRUMENTATION_MODE"),
    *("TRITON_INTERPRET", "TRITON_KERNEL_OVERRIDE"),
)


def slowing_variables(*more: str) -> dict[str, object]:
    """Return the debugging variables that are on, as settings. `more` names a framework's own."""
    values = {name: os.environ.get(name, "").strip() for name in (*_SLOWING_VARIABLES, *more)}
    return {name: value for name, value in values.items() if value.lower() not in ("", "0", "false", "off")}


def without_gpu_index(text: str) -> str:
    """Return code or a repr as it would be on GPU 0, so that all of a machine's GPUs share one key."""
    return _GPU_INDEX.sub(r"\g<1>0", text)


def format_settings(settings: Mapping[str, object]) -> list[str]:
    """Return `name=value` for each setting. A long value is replaced with its hash."""
    texts = {name: _text(settings[name], _MAX_DEPTH) for name in sorted(settings)}
    return [f"{name}={text if len(text) <= 40 else _hash(text)}" for name, text in texts.items()]


def digest(settings: Mapping[str, object]) -> str:
    """Return one short hash of all the settings."""
    return _hash(_text(settings, _MAX_DEPTH))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _text(value: object, depth: int) -> str:
    if depth == 0:
        return "..."
    inner = partial(_text, depth=depth - 1)
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{inner(name)}:{inner(item)}" for name, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(inner, value)) + "]"
    if isinstance(value, set | frozenset):
        return "{" + ",".join(sorted(map(inner, value))) + "}"
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if inspect.ismethod(value):
        return inner((value.__func__, _attributes(value.__self__)))
    if isinstance(value, FunctionType):
        return inner((_source(value), _constants(value)))
    if keys.ADDRESS in repr(value):
        return inner((type(value).__qualname__, _attributes(value)))
    return repr(value)


def _attributes(instance: object) -> dict[str, Any]:
    return _immutable(getattr(instance, "__dict__", {}))


def _source(function: FunctionType) -> str:
    with suppress(OSError):
        return inspect.getsource(function)
    # A function from `python -c` has no source file.
    code = function.__code__
    return repr(
        (
            code.co_code,
            code.co_names,
            [constant for constant in code.co_consts if not inspect.iscode(constant)],
        )
    )


def _constants(function: FunctionType) -> dict[str, Any]:
    """Return the values that configure a function."""
    variables = inspect.getclosurevars(function)
    values = {name: value for name, value in variables.globals.items() if name.isupper()}
    values |= variables.nonlocals
    values |= {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    return _immutable(values)


def _immutable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out lists, tensors and other mutable state, which would differ between processes."""
    constant = (int, float, str, tuple, FunctionType, partial)
    return {name: value for name, value in values.items() if isinstance(value, constant)}
