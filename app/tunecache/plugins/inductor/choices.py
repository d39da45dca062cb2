"""Reads and writes the choices that Inductor makes while it compiles a graph: templates, and padding."""

import json
import os
import re
from contextlib import ExitStack
from functools import cache, reduce
from typing import Any, NamedTuple

import torch
from torch._inductor import config

from ..common import keys, results, settings_text
from ..common.keys import Key
from . import benchmarks

_KIND = "inductor-template"
Result = dict[str, Any]

# These attributes of `torch.backends` change which library kernel runs, or what it may round.
_GPU_BACKEND_SETTINGS = (
    "cuda.matmul.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.conv.fp32_precision",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
)
_CPU_BACKEND_SETTINGS = ("mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision", "mkldnn.enabled")
_CPU_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")


class Use(NamedTuple):
    """A result that this process has compiled with, and the epoch in which it first did."""

    result: Result
    epoch: str | None


# A model asks for one key in each of its layers. All get the same answer, even if it could not be shared.
_uses: dict[Key, Use] = {}
_recent_uses: dict[Key, Use] = {}


def is_enabled() -> bool:
    """Return false if the user has turned Inductor's remote cache off."""
    return config.autotune_remote_cache is not False and not config.force_disable_caches


def key(device: Any, choice: str, settings: dict[str, object]) -> Key:
    """Return the key of a choice, with everything about this machine that could change the winner."""
    is_cpu = device.type == "cpu"
    settings = settings | {
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "benchmark": benchmarks.changed_settings(is_cpu=is_cpu),
    }
    for name in _CPU_BACKEND_SETTINGS if is_cpu else _GPU_BACKEND_SETTINGS:
        value = reduce(getattr, name.split("."), torch.backends)
        settings[name] = "ieee" if value == "none" else value  # "none" stands for that default.
    if is_cpu:
        settings |= {name: os.environ.get(name, "").upper() for name in _CPU_VARIABLES}
    elif device.type == "cuda":
        settings["blas"] = str(torch.backends.cuda.preferred_blas_library())
    model = keys.cpu() if is_cpu else keys.gpu(device.index)
    return Key(_KIND, model, _version(is_cpu), f"{choice} {settings_text.digest(settings)}")


@cache
def _version(is_cpu: bool) -> str:
    """Return the releases of PyTorch, and of the compiler and libraries that the candidates use."""
    if is_cpu:
        from torch._inductor import cpp_builder

        # The rest of the compiler's answer has paths in it.
        answer = cpp_builder.get_compiler_version_info(cpp_builder.get_cpp_compiler())
        releases = dict(re.findall(r"(gcc|clang) version ([\d.]+)", answer))
    else:
        import triton

        releases = {
            "triton": triton.__version__,
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
            "cudnn": torch.backends.cudnn.version(),
        }
    return ",".join([torch.__version__, *(f"{name}-{number}" for name, number in releases.items() if number)])


def find(key: Key, claims: ExitStack | None) -> Result | None:
    """Return the result that this process has used before, or else the stored one.

    With `claims`, a key that is missing is claimed until that stack closes.
    """
    if key not in _uses and (stored := results.look_up(key, claims)):
        _uses[key] = Use(json.loads(stored.text), results.epoch())
    return _uses[key].result if key in _uses else None


def record_hit(key: Key) -> None:
    results.count_hit(key)
    _recent_uses[key] = _uses[key]


def share(key: Key, result: Result, seconds: float) -> Result:
    """Upload a result, and return the one to use: another machine's, if that was stored first."""
    epoch = results.epoch()
    winner = results.put(key, json.dumps(result), seconds)
    keep(key, json.loads(winner) if winner else result, epoch)
    return _uses[key].result


def keep(key: Key, result: Result, epoch: str | None) -> None:
    _uses[key] = _recent_uses[key] = Use(result, epoch)


def take_recent_uses() -> dict[Key, Use]:
    """Return the results that have been used since the last call."""
    uses = dict(_recent_uses)
    _recent_uses.clear()
    return uses
