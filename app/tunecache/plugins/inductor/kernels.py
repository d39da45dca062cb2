"""Shares the best configs of PyTorch Inductor's kernels, through hooks that PyTorch keeps private."""

import inspect
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.runtime.coordinate_descent_tuner import CoordescTuner
from torch._inductor.runtime.triton_heuristics import (
    CachingAutotuner,
    StaticTritonCompileResult,
    TritonCompileResult,
)
from torch._inductor.triton_bundler import TritonBundler

from ..common import compat, machine_errors, reports, results
from . import best_configs

NEEDS: compat.Needs = {
    **best_configs.NEEDS,
    CachingAutotuner: [
        "autotune_to_one_config",
        "_coordinate_descent_tuning(self, launcher, ...)",
        "_precompile_config",
        "_make_launchers",
        "reset_to_zero_args",
        "run",
        "self.autotune_cache_info",
        "self.compile_results",
        "self.coordesc_tuner",
        "self.fn",
        "self.inductor_meta",
        "self.launchers",
        "self.reset_to_zero_arg_names",
        "self.save_cache_hook",
    ],
    CoordescTuner: ["call_func", "lookup_in_cache"],
    StaticTritonCompileResult: ["make_launcher"],
    TritonCompileResult: ["make_launcher"],
    TritonBundler: ["put_static_autotuner(key, kernel)", "load_autotuners(static_autotuners)"],
}

# The methods with which Inductor chooses a config, each with the attribute that it sets on its result.
_STAGES = {
    "autotune_to_one_config": None,
    "_coordinate_descent_tuning": "found_by_coordesc",
    "_combo_sequential_autotune": "found_by_combo_autotune",  # PyTorch has it from 2.12.
}
# This tells compile workers, which load no other part of the plugin, that one of those parts has failed.
_UNSERVED_VARIABLE = "TUNECACHE_UNSERVED_PYTORCH"
_init = CachingAutotuner.__init__
_put_static_autotuner = TritonBundler.put_static_autotuner
_load_autotuners = TritonBundler.load_autotuners
_originals: list[tuple[type, str, object]] = []


@dataclass(slots=True)
class _Tuning:
    """What the threads of this process have done to tune one kernel."""

    # Threads that timed a kernel together would slow each other down, and could upload an early result last.
    lock: Any = field(default_factory=threading.RLock)
    seconds: float = 0.0
    # This has the launcher that a later stage ended with, for the stage and the launcher that it began with.
    outcomes: dict[tuple[str, Any], Any] = field(default_factory=dict)


# A kernel cannot hold this itself, since it must stay picklable.
_tunings = WeakKeyDictionary[Any, _Tuning]()


def install() -> None:
    if os.environ.get(_UNSERVED_VARIABLE) == torch.__file__:
        return
    compat.require(NEEDS)
    for owner, name, replacement in list(_replacements()):
        _originals.append((owner, name, inspect.getattr_static(owner, name)))
        setattr(owner, name, replacement)


def uninstall() -> None:
    os.environ[_UNSERVED_VARIABLE] = torch.__file__
    while _originals:
        setattr(*_originals.pop())


def _replacements() -> Iterator[tuple[type, str, object]]:
    for name, mark in _STAGES.items():
        if hasattr(CachingAutotuner, name):
            yield CachingAutotuner, name, _wrap_stage(getattr(CachingAutotuner, name), mark)
    # Inductor skips a config for which one of these fails.
    for owner, name in (
        (CachingAutotuner, "_precompile_config"),
        (StaticTritonCompileResult, "make_launcher"),
        (TritonCompileResult, "make_launcher"),
        (CoordescTuner, "call_func"),
    ):
        yield owner, name, _recording_machine_errors(getattr(owner, name))
    yield CachingAutotuner, "_make_launchers", _collecting_load_errors(CachingAutotuner._make_launchers)
    yield CachingAutotuner, "__init__", _init_with_reset
    yield AutotuneCache, "create", staticmethod(best_configs.create)
    yield AutotuneCache, "read_best", best_configs.read_best
    yield AutotuneCache, "save", best_configs.save
    yield TritonBundler, "put_static_autotuner", staticmethod(_bundle)
    yield TritonBundler, "load_autotuners", staticmethod(_unbundle)


def _is_hit(kernel: Any) -> bool:
    return (kernel.autotune_cache_info or {}).get("autotune_cache_state") == "hit"


@wraps(_init)
def _init_with_reset(kernel: Any, /, *arguments: Any, **options: Any) -> None:
    _init(kernel, *arguments, **options)
    with reports.catch_errors():
        if kernel.reset_to_zero_arg_names and _is_hit(kernel):
            # This is set on the instance, so that other launches are not slowed. It survives a worker's
            # pickling.
            kernel.run = partial(_first_run, kernel)


def _first_run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
    """Clear a user kernel's `reset_to_zero` arguments, as tuning does. Inductor skips that on a hit."""
    # Other threads wait here, since they may add to the same tensor.
    with reports.catch_errors(), _tunings.setdefault(kernel, _Tuning()).lock:
        if "run" in vars(kernel):  # A caller may have kept this function for its later launches.
            try:
                kernel.reset_to_zero_args(*arguments, **options)
            finally:
                del kernel.run
    return kernel.run(*arguments, **options)


def machine_error(kernel: Any) -> str | None:
    """Return why this machine has left a config out of a kernel's search, if it has."""
    errors = (getattr(owner, "tunecache_machine_error", None) for owner in (kernel, kernel.coordesc_tuner))
    return next(filter(None, errors), None)


def _recording_machine_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Record an error that this machine may have caused, on the object whose method has raised it.

    The record travels with the kernel when a compile worker returns it.
    """

    @wraps(method)
    def run(owner: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(owner, *arguments, **options)
        except Exception as error:
            with reports.catch_errors():
                if reason := machine_errors.describe(error):
                    owner.tunecache_machine_error = reason
            raise

    return run


def _collecting_load_errors(make_launchers: Callable[..., Any]) -> Callable[..., Any]:
    """Record on the kernel that this machine could not load one of its binaries, as for lack of memory."""

    @wraps(make_launchers)
    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        binaries = list(kernel.compile_results)  # Inductor may drop those that fail.
        outcome = make_launchers(kernel, *arguments, **options)
        for binary in binaries:
            if reason := getattr(binary, "tunecache_machine_error", None):
                kernel.tunecache_machine_error = reason
        return outcome

    return run


def _wrap_stage(stage: Callable[..., Any], mark: str | None) -> Callable[..., Any]:
    """Wrap a tuning stage, so that one thread runs it, and a hit skips it."""

    @wraps(stage)
    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        tune = partial(stage, kernel, *arguments, **options)
        if not best_configs.shared_cache(kernel):
            return _tune_unshared(kernel, tune)
        tuning = _tunings.setdefault(kernel, _Tuning())
        with tuning.lock:
            if mark is None:
                if _is_hit(kernel):  # PyTorch 2.11 offers a smaller reduction block even after a hit.
                    kernel.launchers = kernel.launchers[:1]
                return _tune(kernel, tuning, tune) if len(kernel.launchers) > 1 else None
            start = arguments[0]
            if _is_hit(kernel) or getattr(start.config, mark, False):
                setattr(start.config, mark, True)  # Inductor loses this when a worker returns the kernel.
                return start
            if (mark, start) not in tuning.outcomes:
                tuning.outcomes[mark, start] = _tune(kernel, tuning, tune)
            return tuning.outcomes[mark, start]

    return run


def _tune_unshared(kernel: Any, tune: Callable[[], Any]) -> Any:
    started = time.monotonic()
    launcher = tune()
    with reports.catch_errors():
        reports.report_unshared(kernel.fn.__name__, time.monotonic() - started)
    return launcher


def _tune(kernel: Any, tuning: _Tuning, tune: Callable[[], Any]) -> Any:
    """Run a stage, and submit its result if it was timed. It holds no timing, so only this process knows."""
    autotune_cache = best_configs.shared_cache(kernel)
    with reports.catch_errors():
        # A process that leaves the lookups to its workers must still learn the epoch before it begins.
        results.begin()
        if best_configs.saved_result(autotune_cache):
            # This stage may change the result of the last one, or be interrupted.
            results.withdraw_pending(best_configs.key(autotune_cache))
    started = time.monotonic()
    launcher = tune()
    seconds = time.monotonic() - started
    tuning.seconds += seconds
    with reports.catch_errors():
        key, name = best_configs.key(autotune_cache), kernel.fn.__name__
        winner = launcher or kernel.launchers[0]
        timing = kernel.coordesc_tuner.lookup_in_cache(winner.config)
        result = best_configs.saved_result(autotune_cache)
        if reason := machine_error(kernel):
            reports.discard(key, name, reason)
        elif result and timing is not None and 0 < timing < math.inf:
            results.put_pending(key, result, tuning.seconds)
        elif (winner.n_spills or 0) > kernel.inductor_meta.get("spill_threshold", math.inf):
            reports.report_unshared(name, seconds)  # Inductor times no such config, on any machine.
        else:
            reports.discard(key, name, "no config was measured")
    return launcher


# Inductor's graph cache stores kernels ready to launch, with the configs and caches that they had at the
# time. Tunable kernels are neither saved to it nor loaded from it, so they are loaded from source and looked
# up again.


@wraps(_put_static_autotuner)
def _bundle(key: str, kernel: Any) -> None:
    if not _is_tunable(kernel):
        _put_static_autotuner(key, kernel)


@wraps(_load_autotuners)
def _unbundle(static_autotuners: list[Any] | None) -> Any:
    return _load_autotuners(
        [
            autotuner
            for autotuner in static_autotuners or ()
            if not _is_tunable(getattr(autotuner, "kernel", None))
        ]
    )


def _is_tunable(kernel: Any) -> bool:
    return bool(getattr(kernel, "save_cache_hook", True))
