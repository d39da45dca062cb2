"""Keeps PyTorch's graph caches from serving a graph that a bump or an invalidation has retired.

A compiled graph has its templates, padding and fusions built in. It is therefore saved with a list of those
choices, and with the stamp of its job. So is an entry of AOTAutograd's cache, which holds or names a forward
and a backward graph. Once a mark no longer holds, the graph or entry is hidden from the callers that can
compile it again. Others, such as `CompiledArtifact.load`, still get it.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce, wraps
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import compile_fx, config
from torch._inductor.codecache import FxGraphCache
from torch._inductor.output_code import CompiledFxGraph
from torch.compiler._cache import CacheArtifactManager

from ..common import artifacts, compat, connection, reports, results
from ..common.keys import Key
from ..protocol.interruptions import reraise_if_from_signal_handler
from . import choices as inductor_choices

Function = Callable[..., Any]

# With any of these, Inductor decides something by timing as it compiles.
_TIMED_SETTINGS = (
    "max_autotune",
    "max_autotune_gemm",
    "benchmark_fusion",
    "benchmark_combo_kernel",
    "coordinate_descent_tuning",
)
# With any of these attributes of `torch`, a compile waits for the same compile on the other ranks.
_COLLECTIVE_SETTINGS = (
    "_functorch.config._sync_cache_decision_cross_ranks",
    "_functorch.config._sync_decision_cross_ranks",
    "_inductor.config.distributed_max_autotune_gemm",
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config.aten_distributed_optimizations.spmd_check",
    "_inductor.config_comms.runtime_estimations_align_across_all_distributed_ranks",
)
_CANDIDATES = "iterate_over_candidates(local, remote_cache, key)"
NEEDS: compat.Needs = {
    compile_fx: ["_compile_fx_inner", "fx_codegen_and_compile"],
    FxGraphCache: [_CANDIDATES, "cache_hit_post_compile(graph, ...)", "load_with_key"],
    AOTAutogradCache: [_CANDIDATES, "make_entry(compiled_fw_func, compiled_bw_func, ...)", "try_load"],
    CacheArtifactManager: ["_new_cache_artifacts"],
    config: _TIMED_SETTINGS,
}


@dataclass(slots=True)
class _Load:
    """A running lookup in one of the caches. A candidate is a graph or an entry, and its pickled content."""

    taken: tuple[Any, bytes] | None = None
    failed: list[bytes] = field(default_factory=list)


_can_compile = ContextVar("can_compile", default=False)
_load = ContextVar[_Load | None]("load", default=None)


def install() -> None:
    """Wrap whatever is there, so that shared graphs are checked as PyTorch's own are."""
    compile_fx._compile_fx_inner = _compiling()(_adding_choices(compile_fx._compile_fx_inner))
    compile_fx.fx_codegen_and_compile = _marking_graph(compile_fx.fx_codegen_and_compile)
    for cache in (FxGraphCache, AOTAutogradCache):
        cache.iterate_over_candidates = staticmethod(_hiding_outdated(cache.iterate_over_candidates))
    FxGraphCache.load_with_key = staticmethod(_skipping_failures(FxGraphCache.load_with_key))
    FxGraphCache.cache_hit_post_compile = staticmethod(
        _checking_saved_graph(FxGraphCache.cache_hit_post_compile)
    )
    AOTAutogradCache.try_load = staticmethod(_compiling()(_skipping_failures(AOTAutogradCache.try_load)))
    AOTAutogradCache.make_entry = staticmethod(_marking_entry(AOTAutogradCache.make_entry))


def is_hit(outcome: Any) -> bool:
    """Return whether `load_with_key` or `try_load` has loaded something."""
    return (outcome[0] if isinstance(outcome, tuple) else outcome) is not None


def is_rank() -> bool:
    distributed = torch.distributed
    return bool(
        distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
    )


def compiles_with_other_ranks() -> bool:
    """Return whether the ranks would hang if some of them loaded a graph that the others compile."""
    return is_rank() and any(
        reduce(lambda owner, name: getattr(owner, name, None), setting.split("."), torch)
        for setting in _COLLECTIVE_SETTINGS
    )


@contextmanager
def _compiling() -> Iterator[None]:
    token = _can_compile.set(True)
    try:
        yield
    finally:
        _can_compile.reset(token)
        # Padding is decided before this block begins. A graph may also be compiled within another.
        if not _can_compile.get():
            inductor_choices.this_thread.clear()


# The marks are plain values, since a Python without the plugins may unpickle them.


def _marking_graph(compile_graph: Function) -> Function:
    @wraps(compile_graph)
    def run(*arguments: Any, **options: Any) -> Any:
        stamp = artifacts.status().stamp
        graph = compile_graph(*arguments, **options)
        # Inductor's key for a graph leaves out the setting that turns sharing off.
        if isinstance(graph, CompiledFxGraph) and inductor_choices.is_enabled():
            if config.cpp_wrapper and "cuda" in graph.device_types:
                with reports.catch_errors():  # This wrapper has the config of each kernel built in.
                    inductor_choices.limit_to_epoch(torch.device("cuda"), "configs_of_cpp_wrapper")
            graph.tunecache_choices = _choices_of_this_thread()
            graph.tunecache_stamp = stamp
        return graph

    return run


def _adding_choices(load_or_compile: Function) -> Function:
    """Tell the entry of a cached graph about the padding of its backward graph, which is decided by now."""

    @wraps(load_or_compile)
    def run(*arguments: Any, **options: Any) -> Any:
        graph = load_or_compile(*arguments, **options)
        if hasattr(graph, "tunecache_choices"):
            graph.tunecache_choices = list({*graph.tunecache_choices, *_choices_of_this_thread()})
        return graph

    return run


def _choices_of_this_thread() -> list[tuple[Any, ...]]:
    return [(tuple(key), *use) for key, use in inductor_choices.this_thread.uses.items()]


def _marking_entry(make_entry: Function) -> Function:
    @wraps(make_entry)
    def run(compiled_fw_func: Any, compiled_bw_func: Any, *arguments: Any, **options: Any) -> Any:
        entry = make_entry(compiled_fw_func, compiled_bw_func, *arguments, **options)
        # AOTAutograd's wrappers copy the attributes of the graphs.
        graphs = [graph for graph in (compiled_fw_func, compiled_bw_func) if graph is not None]
        if all(hasattr(graph, "tunecache_choices") for graph in graphs):
            entry.tunecache_choices = list({choice for graph in graphs for choice in graph.tunecache_choices})
            entry.tunecache_stamp = getattr(compiled_fw_func, "tunecache_stamp", "")
        return entry

    return run


def _hiding_outdated(candidates: Function) -> Function:
    @wraps(candidates)
    def run(*arguments: Any, **options: Any) -> Iterator[Any]:
        load, outdated = _load.get() or _Load(), []
        for candidate in candidates(*arguments, **options):
            cached, content = candidate[:2]
            if content in load.failed:
                continue
            if _has_current_stamp(cached) and has_current_choices(cached):
                load.taken = cached, content
                yield candidate
                load.taken = None  # PyTorch asks for the next one only if the guards of this one fail.
            elif not _can_compile.get():
                outdated.append(candidate)
        yield from outdated

    return run


def _skipping_failures(look_up: Function) -> Function:
    """Look again without a candidate that does not load, so that the miss is compiled and saved as usual."""

    @wraps(look_up)
    def run(*arguments: Any, **options: Any) -> Any:
        if not _can_compile.get():
            return look_up(*arguments, **options)
        is_final = compiles_with_other_ranks()  # The ranks may vote in each lookup.
        token = _load.set(load := _Load())
        try:
            while True:
                try:
                    outcome = look_up(*arguments, **options)
                    if load.taken and is_hit(outcome):
                        _count_choices(load.taken[0])
                        return outcome
                    if load.taken is None or is_final:
                        return outcome
                except Exception as error:
                    reraise_if_from_signal_handler(error)
                    if load.taken is None or is_final:
                        raise
                (_, content), load.taken = load.taken, None
                load.failed.append(content)
                # `CompiledArtifact.save` would write it to its file, and fails if it has seen two entries.
                for records in CacheArtifactManager._new_cache_artifacts.values():
                    records[:] = [record for record in records if record.content != content]
        finally:
            _load.reset(token)

    return run


def _has_current_stamp(cached: Any) -> bool:
    with reports.catch_errors():
        if hasattr(cached, "tunecache_choices") and inductor_choices.is_enabled():
            stamp = getattr(cached, "tunecache_stamp", "")
            return artifacts.status().is_current(stamp) or compiles_with_other_ranks()
    return True


def has_current_choices(cached: Any) -> bool:
    """Return whether the choices in a graph or an entry still hold. In an outage, all of them do."""
    with reports.catch_errors():
        if inductor_choices.is_enabled():
            if (choices := getattr(cached, "tunecache_choices", None)) is not None:
                is_current = all(_holds(Key(*key), digest, epoch) for key, digest, epoch in choices)
            else:  # It was compiled without tunecache.
                is_current = not any(getattr(config, name) for name in _TIMED_SETTINGS)
            return is_current or not results.is_available()
    return True


def _holds(key: Key, digest: str, epoch: str | None) -> bool:
    if stored := results.look_up(key):
        return _is_result(stored, digest)
    # Nothing is invalidated within an epoch, so the choice was never shared, as under a read token.
    job = connection.config()
    return epoch is not None and epoch == results.epoch() and not (job.warm or job.check_option)


def _is_result(stored: results.Stored, digest: str) -> bool:
    return inductor_choices.digest(json.loads(stored.text)) == digest


def stored_choices(cached: Any) -> list[tuple[Key, str]]:
    """Return the key and the result of each choice in a graph or an entry that the cache still holds."""
    return [
        (Key(*key), stored.text)
        for key, digest, _ in getattr(cached, "tunecache_choices", ())
        if (stored := results.look_up(Key(*key))) and _is_result(stored, digest)
    ]


def _count_choices(cached: Any) -> None:
    with reports.catch_errors():
        for key, _ in stored_choices(cached):
            results.count_hit(key)


def _checking_saved_graph(finish_loading: Function) -> Function:
    @wraps(finish_loading)
    def run(graph: Any, *arguments: Any, **options: Any) -> Any:
        if not _can_compile.get():
            _count_choices(graph)
            if not has_current_choices(graph):
                reports.warn(
                    "a saved graph has choices built in that the cache does not hold. "
                    "To use the current ones, compile and save it again."
                )
        return finish_loading(graph, *arguments, **options)

    return run
