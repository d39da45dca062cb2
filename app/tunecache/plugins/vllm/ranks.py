"""Has the ranks that run the same layers all load their bundles, or else all compile.

This uses the group's key-value store, since a collective call would hang if one rank had no plugin.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from torch.distributed import distributed_c10d
from vllm.distributed import parallel_state

from ..common import compat, reports

NEEDS: compat.Needs = {
    distributed_c10d: ["_get_process_group_store"],
    parallel_state: ["get_tp_group", "get_world_group", "model_parallel_is_initialized"],
}

_TIMEOUT = timedelta(seconds=60)


@dataclass(slots=True)
class _History:
    """The earlier votes of one group."""

    votes: Counter[str] = field(default_factory=Counter)
    has_timed_out: bool = False


_histories = WeakKeyDictionary[Any, _History]()


def all_have_loaded(model: Any, *, has_loaded: bool) -> bool:
    """Vote, and return the verdict. The first one that a rank publishes binds all."""
    group = _group(model.vllm_config.parallel_config)
    if group is None or group.world_size == 1:
        return has_loaded
    history, name = _histories.setdefault(group.cpu_group, _History()), type(model).__qualname__
    history.votes[name] += 1
    ballot = f"tunecache/vllm/{name}/{history.votes[name]}"
    verdict = f"{ballot}/verdict"
    store = distributed_c10d._get_process_group_store(group.cpu_group)
    if has_loaded and not history.has_timed_out:
        if store.add(f"{ballot}/loaded", 1) == group.world_size:
            store.compare_set(verdict, "", "load")
        try:
            store.wait([verdict], _TIMEOUT)
        except RuntimeError:
            history.has_timed_out = True
            reports.warn(
                "vLLM compiles its model, since a rank does not answer. "
                "Turn the vllm and inductor plugins on in every rank."
            )
    return bool(store.compare_set(verdict, "", "compile") == b"load")


def _group(parallel: Any) -> Any:
    if not parallel_state.model_parallel_is_initialized():
        return None
    # Pipeline stages compile different models, and elastic ranks join a server that has long been running.
    if parallel.pipeline_parallel_size > 1 or parallel.enable_elastic_ep:
        return parallel_state.get_tp_group()
    return parallel_state.get_world_group()
