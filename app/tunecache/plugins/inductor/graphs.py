"""Keeps Inductor's graph cache from serving a graph whose choices have been invalidated or replaced.

A compiled graph has its templates and padding built in. It is therefore saved with a list of those choices,
and loaded only while they still hold.
"""

import json
from collections.abc import Iterator
from functools import wraps
from typing import Any

from torch._inductor import config
from torch._inductor.codecache import FxGraphCache

from ..common import compat, connection, reports, results
from ..common.keys import Key
from . import choices as inductor_choices

_candidates = FxGraphCache.iterate_over_candidates
_save = FxGraphCache._save_graph
_finish_loading = FxGraphCache.cache_hit_post_compile


def install() -> None:
    compat.require_parameters(_save, "key", "compiled_graph", "example_inputs", "local", "remote_cache")
    compat.require_parameters(_finish_loading, "graph", "cache_info", "constants")
    FxGraphCache.iterate_over_candidates = staticmethod(_current_candidates)
    FxGraphCache._save_graph = staticmethod(_save_with_choices)
    FxGraphCache.cache_hit_post_compile = staticmethod(_count_choices)


@wraps(_save)
def _save_with_choices(key: str, compiled_graph: Any, *arguments: Any, **options: Any) -> None:
    with reports.catch_errors():
        # These are plain tuples, since a Python without the plugins may unpickle the graph.
        compiled_graph.tunecache_choices = [
            (tuple(used_key), use.result["config"], use.epoch)
            for used_key, use in inductor_choices.take_recent_uses().items()
        ]
    _save(key, compiled_graph, *arguments, **options)


def _current_candidates(*arguments: Any, **options: Any) -> Iterator[Any]:
    for candidate in _candidates(*arguments, **options):
        is_current = True
        with reports.catch_errors():
            is_current = not inductor_choices.is_enabled() or _is_current(candidate[0])
        if is_current:
            yield candidate


def _is_current(graph: Any) -> bool:
    """Return whether to use a cached graph. In an outage, every one is used."""
    if (choices := getattr(graph, "tunecache_choices", None)) is not None:
        is_current = all(_holds(Key(*key), chosen, epoch) for key, chosen, epoch in choices)
    else:  # It was compiled without tunecache.
        is_current = not (config.max_autotune or config.max_autotune_gemm)
    return is_current or not results.is_available()


def _holds(key: Key, chosen: object, epoch: str | None) -> bool:
    if stored := results.look_up(key):
        return bool(json.loads(stored.text)["config"] == chosen)
    # Nothing is invalidated within an epoch, so the choice was never shared, as under a read token.
    job = connection.config()
    return epoch == results.epoch() and not (job.frozen or job.write_lock)


@wraps(_finish_loading)
def _count_choices(graph: Any, *arguments: Any, **options: Any) -> Any:
    with reports.catch_errors():
        for fields, _, _ in getattr(graph, "tunecache_choices", ()):
            if results.look_up(key := Key(*fields)):
                results.count_hit(key)
    return _finish_loading(graph, *arguments, **options)
