"""Shares Inductor's choice among the templates of a matmul, convolution or attention under `max-autotune`.

Inductor looks the candidates up twice: as a probe before it compiles them, and again to time them.
"""

import math
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch._inductor import config, ir, select_algorithm
from torch._inductor.codecache import PersistentCache
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from ..common import compat, keys, reports, results, settings_text
from . import choices as inductor_choices
from . import failures, graph_clock, sources
from .choices import Result

NEEDS: compat.Needs = {
    AlgorithmSelectorCache: ["__call__(self, name, choices, input_nodes, layout, ...)"],
    PersistentCache: [
        "lookup(self, choices, op, inputs, benchmark, hint_override)",
        "get_local_cache",
        "update_local_cache",
    ],
    ir.ChoiceCaller: ["hash_key", "self.description", "self.layout", "self.name"],
    select_algorithm: ["ExternKernelCaller", "TritonTemplateCaller"],
    config: ["autotune_multi_device"],
}

Timings = dict[Any, float]  # The keys are Inductor's candidates.
Benchmark = Callable[[list[Any]], Timings]

# Other candidates, such as CUTLASS's, are screened in an earlier round or learn their workspace while timed.
_SHAREABLE = ("ExternKernelCaller", "TritonTemplateCaller", "CppTemplateCaller", "SubgraphChoiceCaller")

_select = AlgorithmSelectorCache.__call__
_lookup = PersistentCache.lookup


@dataclass(frozen=True, slots=True)
class _Selection:
    """A running call of the selector."""

    claims: ExitStack
    needs_all_ranks: bool
    # On a GPU, Inductor compiles the candidates in the background, and times them after the whole graph is
    # lowered. A claim that was held so long would keep other machines waiting for nothing.
    times_at_once: bool


_selection = ContextVar[_Selection | None]("selection", default=None)


class _Search:
    """The candidates for one operation, as they were first offered."""

    def __init__(self, candidates: list[Any], op: str, inputs: str, hint_override: int | None) -> None:
        self.name = f"Inductor's choice of a template for {op}"
        self.ids = {candidate: _candidate_id(candidate) for candidate in candidates}
        self.hint_override = hint_override
        layout = candidates[0].layout
        settings = {"candidates": sorted(self.ids.values()), "hint": hint_override, "output": layout.dtype}
        if getattr(candidates[0], "_benchmark_with_cudagraphs", False):
            settings["cudagraphs"] = True
        self.key = inductor_choices.key(layout.device, f"{op}({inputs})", settings)

    def find(self, claims: ExitStack | None) -> Timings | None:
        if not (result := inductor_choices.find(self.key, claims)):
            return None
        if (timings := self._read(result)) is None and (stored := results.look_up(self.key)):
            reports.warn_unusable_result(stored.digest, self.name)
        return timings

    def share(self, measured: Timings, seconds: float) -> Timings:
        """Upload the timings, and return those to use."""
        result = self.result(measured)
        if reason := failures.describe(self.ids, measured):
            inductor_choices.withhold(self.key, result, self.name, reason)
            return measured
        return self._read(inductor_choices.share(self.key, result, seconds)) or measured

    def result(self, measured: Timings) -> Result:
        """Return the timings as they are stored. A candidate that did not compile has none."""
        timings: dict[str, float | None] = dict.fromkeys(self.ids.values())
        for candidate in sorted(measured, key=measured.__getitem__, reverse=True):
            if math.isfinite(measured[candidate]):
                timings[self.ids[candidate]] = measured[candidate]
        winner = min(measured, key=measured.__getitem__)
        return {"config": {"candidate": self.ids[winner], "name": _name(winner)}, "timings": timings}

    def _read(self, result: Result) -> Timings | None:
        stored = result.get("timings", {})
        if stored.keys() != set(self.ids.values()):
            return None
        return {
            candidate: math.inf if stored[name] is None else stored[name]
            for candidate, name in self.ids.items()
        }


def _candidate_id(candidate: Any) -> str:
    """Return a hash of a candidate's code. Inductor's own differs between like machines."""
    path = getattr(getattr(candidate, "bmreq", None), "module_path", None)
    if not path and keys.ADDRESS in candidate.hash_key():
        raise ValueError(f"the candidate {candidate.name} has a memory address in its hash")
    code = Path(path).read_text(encoding="utf-8") if path else candidate.hash_key()
    return settings_text.digest({"name": _name(candidate), "code": sources.neutral(code)})


def _name(candidate: Any) -> str:
    """Return a candidate's name and parameters, without the number that Inductor counts them by."""
    return " ".join([re.sub(r"_\d+$", "", candidate.name), candidate.description]).strip()


def install() -> None:
    AlgorithmSelectorCache.__call__ = _select_with_claims
    PersistentCache.lookup = _shared_lookup


@wraps(_select)
def _select_with_claims(
    selector: Any, name: str, choices: Any, input_nodes: Any, layout: Any, *arguments: Any, **options: Any
) -> Any:
    with ExitStack() as claims, graph_clock.left_out():
        with reports.catch_errors():
            selection = _Selection(
                claims,
                needs_all_ranks=bool(options.get("is_collective")),
                times_at_once=layout.device.type == "cpu" or not options.get("return_multi_template"),
            )
            claims.callback(_selection.reset, _selection.set(selection))
        return _select(selector, name, choices, input_nodes, layout, *arguments, **options)


@wraps(_lookup)
def _shared_lookup(
    self: Any,
    choices: list[Any],
    op: str,
    inputs: str,
    benchmark: Benchmark | None,
    hint_override: int | None = None,
) -> Any:
    def look_up_locally(cache: Any, benchmark: Benchmark | None) -> Any:
        return _lookup(cache, choices, op, inputs, benchmark, hint_override)

    search = timings = None
    with ExitStack() as claims, graph_clock.left_out():
        with reports.catch_errors():
            if found := _search_of(choices, op, inputs, hint_override):
                selection = _selection.get()
                probe_claims = selection.claims if selection and selection.times_at_once else None
                timings = found.find(claims if benchmark else probe_claims)
                search = found
        if search is None:
            inductor_choices.this_thread.has_unshared_choice = True
            name = f"Inductor's choice of a template for {op}"
            return look_up_locally(self, benchmark and reports.unshared_tuning(name)(benchmark))
        if timings is None:
            # Inductor's own file survives a bump, so it is read only in an outage.
            with reports.catch_errors():
                if not results.is_available() and len(local := look_up_locally(self, None)) == len(choices):
                    inductor_choices.record_use_in_outage(search.key, search.result(local))
                    return local
            if benchmark is None:
                return {}
            started = time.monotonic()
            timings = benchmark(choices)
            with reports.catch_errors():
                timings = search.share(timings, time.monotonic() - started)
        elif benchmark:
            with reports.catch_errors():
                inductor_choices.record_hit(search.key)
    timings = {candidate: timings.get(candidate, math.inf) for candidate in choices}
    if benchmark:
        with suppress(Exception):  # A damaged or read-only file must not undo the hit.
            if look_up_locally(self, None) != timings:
                look_up_locally(_without_entry(self, op, inputs, hint_override), lambda _: timings)
    return timings


def _search_of(choices: list[Any], op: str, inputs: str, hint_override: int | None) -> _Search | None:
    """Return the search that these candidates belong to, or None if it cannot be shared."""
    selection = _selection.get()
    if (
        not (choices and inductor_choices.is_enabled())
        or (selection and selection.needs_all_ranks)
        or getattr(config, "pipeline_max_autotune_gemm", False)  # This times them without a lookup.
        or (config.autotune_multi_device and " + " in keys.visible_devices())  # Any model may time them.
        or not all(map(_is_shareable, choices))
    ):
        return None
    # Inductor drops the candidates that did not compile. The key must still be the one that was probed.
    search: _Search | None = getattr(choices[0], "tunecache_search", None)
    if (
        search is None
        or search.hint_override != hint_override
        or not all(getattr(candidate, "failed", False) for candidate in search.ids.keys() ^ set(choices))
    ):
        search = _Search(choices, op, inputs, hint_override)
        for candidate in choices:
            candidate.tunecache_search = search
    return search


def _is_shareable(candidate: Any) -> bool:
    # A candidate whose inputs need preparing, as on a CPU, comes in a wrapper.
    return type(getattr(candidate, "_wrapped", candidate)).__name__ in _SHAREABLE


def _without_entry(cache: Any, op: str, inputs: str, hint_override: int | None) -> Any:
    """Return a view of Inductor's own file that lacks one entry, so that a lookup writes that entry."""
    entries = cache.get_local_cache()
    entries.get(op, {}).pop(inputs if hint_override is None else f"{inputs}_{hint_override}", None)
    return SimpleNamespace(get_local_cache=lambda: entries, update_local_cache=cache.update_local_cache)
