"""Keeps Inductor's graph caches from serving a graph whose choices have been invalidated or replaced.

A compiled graph has its templates, padding and fusions built in. It is therefore saved with a list of those
choices. Once one of them no longer holds, the graph is hidden from the callers that can compile it again.
Others, such as `CompiledArtifact.load`, still get it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import compile_fx, config, utils
from torch._inductor.codecache import FxGraphCache
from torch._inductor.output_code import CompiledFxGraph

from ..common import compat, connection, reports, results
from ..common.keys import Key
from . import choices as inductor_choices

# With any of these, Inductor decides something by timing as it compiles.
_TIMED_SETTINGS = (
    "max_autotune",
    "max_autotune_gemm",
    "benchmark_fusion",
    "benchmark_combo_kernel",
    "coordinate_descent_tuning",
)
_CANDIDATES = "iterate_over_candidates(local, remote_cache, key)"
NEEDS: compat.Needs = {
    compile_fx: ["_compile_fx_inner", "fx_codegen_and_compile"],
    FxGraphCache: [_CANDIDATES, "cache_hit_post_compile(graph, ...)", "get_remote_cache"],
    AOTAutogradCache: [_CANDIDATES, "try_load"],
    autograd_cache.CompiledForward: ["self.fx_graph_cache_info", "self.fx_graph_guard_expr"],
    CompiledFxGraph: ["self.guards_expr"],
    utils: ["should_use_remote_fx_graph_cache"],
    config: _TIMED_SETTINGS,
}

_load_or_compile = compile_fx._compile_fx_inner
_compile = compile_fx.fx_codegen_and_compile
_graphs = FxGraphCache.iterate_over_candidates
_finish_loading = FxGraphCache.cache_hit_post_compile
# An entry of AOTAutograd's cache holds or names a forward and a backward graph.
_entries = AOTAutogradCache.iterate_over_candidates
_try_entry = AOTAutogradCache.try_load

_can_compile = ContextVar("can_compile", default=False)


def install() -> None:
    compile_fx._compile_fx_inner = _compiling()(_load_or_compile)
    compile_fx.fx_codegen_and_compile = _compile_with_choices
    FxGraphCache.iterate_over_candidates = staticmethod(_current_graphs)
    FxGraphCache.cache_hit_post_compile = staticmethod(_count_choices)
    AOTAutogradCache.iterate_over_candidates = staticmethod(_current_entries)
    AOTAutogradCache.try_load = staticmethod(_compiling()(_try_entry))


@contextmanager
def _compiling() -> Iterator[None]:
    token = _can_compile.set(True)
    try:
        yield
    finally:
        _can_compile.reset(token)
        # Padding is decided before this block begins. A graph may also be compiled within another.
        if not _can_compile.get():
            inductor_choices.this_thread.uses.clear()


@wraps(_compile)
def _compile_with_choices(*arguments: Any, **options: Any) -> Any:
    graph = _compile(*arguments, **options)
    # Inductor's key for a graph leaves out the setting that turns sharing off.
    if isinstance(graph, CompiledFxGraph) and inductor_choices.is_enabled():
        # These are plain tuples, since a Python without the plugins may unpickle the graph.
        uses = inductor_choices.this_thread.uses
        graph.tunecache_choices = [(tuple(key), *use) for key, use in uses.items()]
    return graph


@wraps(_graphs)
def _current_graphs(*arguments: Any, **options: Any) -> Iterator[Any]:
    outdated = []
    for candidate in _graphs(*arguments, **options):
        if _is_current(candidate[0]):
            yield candidate
        elif not _can_compile.get():
            outdated.append(candidate)
    yield from outdated


@wraps(_entries)
def _current_entries(*arguments: Any, **options: Any) -> Iterator[Any]:
    """Hide an entry together with its graph. `CompiledArtifact.save` fails if it has seen two entries."""
    for candidate in _entries(*arguments, **options):
        is_outdated = False
        with reports.catch_errors():
            parts = filter(None, (candidate[0].compiled_fw, candidate[0].compiled_bw))
            is_outdated = _can_compile.get() and not all(map(_has_current_graph, parts))
        if not is_outdated:
            yield candidate


def _has_current_graph(part: Any) -> bool:
    if not hasattr(part, "fx_graph_cache_info"):  # Under `bundled_autograd_cache`, it holds the graph.
        return _is_current(part.result)
    remote_cache = FxGraphCache.get_remote_cache() if utils.should_use_remote_fx_graph_cache() else None
    return any(
        _is_current(graph)
        for graph, *_ in _graphs(True, remote_cache, part.fx_graph_cache_info[0])
        if not graph.guards_expr or graph.guards_expr == part.fx_graph_guard_expr
    )


def _is_current(graph: Any) -> bool:
    """Return whether to use a cached graph. In an outage, every one is used."""
    with reports.catch_errors():
        if inductor_choices.is_enabled():
            if (choices := getattr(graph, "tunecache_choices", None)) is not None:
                is_current = all(_holds(Key(*key), digest, epoch) for key, digest, epoch in choices)
            else:  # It was compiled without tunecache.
                is_current = not any(getattr(config, name) for name in _TIMED_SETTINGS)
            return is_current or not results.is_available()
    return True


def _holds(key: Key, digest: str, epoch: str | None) -> bool:
    if (stored := _stored_digest(key)) is not None:
        return stored == digest
    # Nothing is invalidated within an epoch, so the choice was never shared, as under a read token.
    job = connection.config()
    return epoch is not None and epoch == results.epoch() and not (job.warm or job.check_option)


def _stored_digest(key: Key) -> str | None:
    stored = results.look_up(key)
    return inductor_choices.digest(json.loads(stored.text)) if stored else None


@wraps(_finish_loading)
def _count_choices(graph: Any, *arguments: Any, **options: Any) -> Any:
    with reports.catch_errors():
        for fields, digest, _ in getattr(graph, "tunecache_choices", ()):
            if _stored_digest(key := Key(*fields)) == digest:
                results.count_hit(key)
        if not _can_compile.get() and not _is_current(graph):
            reports.warn(
                "a saved graph has choices built in that the cache does not hold. "
                "To use the current ones, compile and save it again."
            )
    return _finish_loading(graph, *arguments, **options)
