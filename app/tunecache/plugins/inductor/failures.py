"""Records why each of Inductor's templates has no timing. Inductor itself just skips such a candidate."""

import math
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

from torch._inductor import select_algorithm
from torch._inductor.autotune_process import TuningProcess, TuningProcessPool
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from ..common import compat, machine_errors, reports, results

NEEDS: compat.Needs = {
    AlgorithmSelectorCache: ["benchmark_choice(choice, ...)"],
    TuningProcess: ["get"],
    TuningProcessPool: ["target(self, choice)"],
    select_algorithm: ["_log_autotune_exceptions(exceptions)"],
}

_benchmark = AlgorithmSelectorCache.benchmark_choice.__func__
_benchmark_in_subprocess = TuningProcessPool.target
_receive_timing = TuningProcess.get
_log_compile_errors = select_algorithm._log_autotune_exceptions
# Each thread of the pool waits for the subprocess that times one candidate.
_awaited_candidate = ContextVar[Any]("awaited_candidate", default=None)


def install() -> None:
    AlgorithmSelectorCache.benchmark_choice = classmethod(_watched_benchmark)
    TuningProcessPool.target = _watched_benchmark_in_subprocess
    TuningProcess.get = _watched_receive_timing
    select_algorithm._log_autotune_exceptions = _record_compile_errors


def describe(candidates: Iterable[Any], timings: Mapping[Any, float]) -> str | None:
    """Return why a search is incomplete, or None if it timed every candidate that can run on this model."""
    # A timer that has seen no kernel reports zero.
    measured = {candidate for candidate, time in timings.items() if 0 < time < math.inf}
    for candidate in candidates:
        if candidate not in measured:
            unexplained = "some of its configs were not measured, for no known reason"
            if reason := getattr(candidate, "tunecache_machine_error", unexplained):
                return reason
    return None if measured else "nothing was measured"


def _record(candidate: Any, error: BaseException) -> None:
    with reports.catch_errors():
        candidate.tunecache_machine_error = machine_errors.describe(error)


def _report_progress() -> None:
    with reports.catch_errors():
        results.report_progress()


@wraps(_benchmark)
def _watched_benchmark(cls: type, choice: Any, *arguments: Any, **options: Any) -> Any:
    _report_progress()
    try:
        return _benchmark(cls, choice, *arguments, **options)
    except Exception as error:
        _record(choice, error)
        raise


@wraps(_benchmark_in_subprocess)
def _watched_benchmark_in_subprocess(pool: Any, choice: Any) -> Any:
    _report_progress()
    token = _awaited_candidate.set(choice)
    try:
        return _benchmark_in_subprocess(pool, choice)
    finally:
        _awaited_candidate.reset(token)


@wraps(_receive_timing)
def _watched_receive_timing(*arguments: Any, **options: Any) -> Any:
    try:
        return _receive_timing(*arguments, **options)
    except Exception as error:
        if (candidate := _awaited_candidate.get()) is not None:
            _record(candidate, error)
        raise


@wraps(_log_compile_errors)
def _record_compile_errors(exceptions: list[tuple[Any, Exception]]) -> None:
    for candidate, error in exceptions:
        _record(candidate, error)
    _log_compile_errors(exceptions)
