"""Reads and writes the choices that Inductor makes as it compiles a graph: templates, padding and fusion."""

import json
import os
import re
import threading
from contextlib import ExitStack
from functools import cache, reduce
from typing import Any, NamedTuple

import torch
from torch._inductor import config, cpp_builder

from ..common import compat, keys, reports, results, settings_text
from ..common.keys import Key
from . import benchmarks

NEEDS: compat.Needs = {
    config: ["aot_inductor.debug_compile", "autotune_remote_cache", "force_disable_caches"],
    cpp_builder: ["get_compiler_version_info", "get_cpp_compiler"],
}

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
_GPU_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE", "PYTORCH_TUNABLEOP_ENABLED")


class Use(NamedTuple):
    """A choice that is built into a graph."""

    digest: str  # This identifies the result.
    epoch: str | None  # If the cache has no result, the choice holds in this epoch only, or else in none.


class _Thread(threading.local):
    """The choices of the graph that this thread is compiling."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.uses: dict[Key, Use] = {}
        self.has_unshared_choice = False  # Such a choice has no key, so it cannot be among the uses.


this_thread = _Thread()
# A model asks for one key in each of its layers. All get the same answer, even if it could not be shared.
_results: dict[Key, Result] = {}


def is_enabled() -> bool:
    """Return false if the user has turned Inductor's remote cache off, or forbids choices by timing."""
    is_deterministic = getattr(config, "deterministic", False)
    return config.autotune_remote_cache is not False and not (config.force_disable_caches or is_deterministic)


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
        settings |= settings_text.slowing_variables(*_GPU_VARIABLES)
        if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            settings["tf32"] = False
    model = keys.cpu() if is_cpu else keys.gpu(device.index)
    return Key(_KIND, model, _version(is_cpu), f"{choice} {settings_text.digest(settings)}")


@cache
def _version(is_cpu: bool) -> str:
    """Return the releases of PyTorch, and of the compiler and libraries that the candidates use."""
    if is_cpu:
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
    _epoch_of(key)
    if key not in _results and (stored := results.look_up(key, claims)):
        _results.setdefault(key, json.loads(stored.text))
    return _results.get(key)


@cache
def _epoch_of(key: Key) -> str | None:
    """Return the epoch from before the key's first lookup, so that no result is dated after a later bump."""
    return results.epoch()


def record_hit(key: Key) -> None:
    results.count_hit(key)
    record_use(key, _results[key])


def share(key: Key, result: Result, seconds: float) -> Result:
    """Upload a result, and return the one to use: another machine's, if that was stored first."""
    winner = results.put(key, json.dumps(result), seconds)
    # An earlier result with the same config is no conflict, but its timings decide what is fused.
    if winner is None and (stored := results.look_up(key)):
        winner = stored.text
    return _keep(key, json.loads(winner) if winner else result)


def withhold(key: Key, result: Result, name: str, reason: str) -> None:
    """Use a result in this process alone, and say why it is not shared."""
    _keep(key, result)
    reports.discard(key, name, reason)


def _keep(key: Key, result: Result) -> Result:
    _results[key] = result
    record_use(key, result)
    return result


def record_use(key: Key, result: Result) -> None:
    this_thread.uses[key] = Use(digest(result), _epoch_of(key))


def record_use_in_outage(key: Key, result: Result) -> None:
    """Record a choice from one of Inductor's own files. Nothing says from which epoch it is."""
    this_thread.uses[key] = Use(digest(result), None)


def limit_to_epoch(device: Any, choice: str) -> None:
    """Let any invalidation retire the graph, by recording a choice that is never stored."""
    record = record_use if results.is_available() else record_use_in_outage
    record(key(device, choice, {}), {})


def digest(result: Result) -> str:
    return settings_text.digest(result)
