"""Sees why Helion skips configs during a search. It skips one just the same when the GPU is out of memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any

from helion.autotuner import benchmark_provider, precompile_future
from helion.autotuner.base_search import BaseSearch
from helion.autotuner.benchmark_provider import LocalBenchmarkProvider
from helion.autotuner.precompile_future import PrecompileFuture

from ..common import compat, machine_errors, reports, results

_WORKER_JOBS = ("_run_subprocess_benchmark_job", "_run_subprocess_accuracy_check_job")
NEEDS: compat.Needs = {
    benchmark_provider: ["maybe_dump_triton_failure(bound_kernel, config, err, ...)"],
    precompile_future: ["maybe_dump_triton_failure(bound_kernel, config, err, ...)"],
    LocalBenchmarkProvider: _WORKER_JOBS,
    PrecompileFuture: ["_consume_result", "self.ok"],
    BaseSearch: ["benchmark_batch"],
}

_reasons = ContextVar[list[str] | None]("reasons", default=None)


def install() -> None:
    # Helion passes the errors of its own process and of its compile workers to this function.
    for module in (benchmark_provider, precompile_future):
        module.maybe_dump_triton_failure = _watch_dump(module.maybe_dump_triton_failure)
    for name in _WORKER_JOBS:
        setattr(LocalBenchmarkProvider, name, _watch_worker_job(getattr(LocalBenchmarkProvider, name)))
    PrecompileFuture._consume_result = _watch_compile_worker(PrecompileFuture._consume_result)
    BaseSearch.benchmark_batch = _watch_batch(BaseSearch.benchmark_batch)


@contextmanager
def collected_in(reasons: list[str]) -> Iterator[None]:
    """Add to a list each reason why the search in this block is incomplete."""
    token = _reasons.set(reasons)
    try:
        yield
    finally:
        _reasons.reset(token)


def _add(reason: str | None) -> None:
    if reason and (reasons := _reasons.get()) is not None:
        reasons.append(reason)


def _watch_dump(dump: Callable[..., None]) -> Callable[..., None]:
    @wraps(dump)
    def watched(bound_kernel: Any, config: Any, err: BaseException, **options: Any) -> None:
        _add(machine_errors.describe(err))
        dump(bound_kernel, config, err, **options)

    return watched


def _watch_compile_worker(consume_result: Callable[..., None]) -> Callable[..., None]:
    @wraps(consume_result)
    def watched(future: Any, *arguments: Any, **options: Any) -> None:
        # A worker of Helion 1.4 that meets a compiler's error exits with status 0, and is reported as having
        # sent nothing. Its config is still timed, which shows the real error.
        with collected_in([]) if future.ok else nullcontext():
            consume_result(future, *arguments, **options)

    return watched


def _watch_worker_job(run_job: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run_job)
    def watched(*arguments: Any, **options: Any) -> Any:
        try:
            return run_job(*arguments, **options)
        except Exception as error:
            # Every search drops its slowest configs by a timeout, and the key holds the limits.
            if not type(error).__name__.endswith("Timeout"):
                _add(machine_errors.describe(error))
            raise

    return watched


def _watch_batch(benchmark_batch: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(benchmark_batch)
    def watched(*arguments: Any, **options: Any) -> Any:
        results.report_progress()
        outcomes = benchmark_batch(*arguments, **options)
        with reports.catch_errors():
            if any(outcome.status == "peer_compilation_fail" for outcome in outcomes):
                _add("some of its configs failed only on another rank")
        return outcomes

    return watched
