"""Shares Inductor's decision whether to pad a matmul, which it makes on a GPU by timing both ways."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from torch._inductor import config
from torch._inductor.fx_passes import pad_mm

from ..common import compat, reports, results
from ..common.keys import Key
from . import choices as inductor_choices
from . import graph_clock

_DECIDE = "_should_pad_bench" if hasattr(pad_mm, "_should_pad_bench") else "_should_pad"  # It was renamed.
NEEDS: compat.Needs = {
    pad_mm: [
        f"{_DECIDE}(match, mat1, ...)",
        "get_cached_should_pad(key)",
        "set_cached_should_pad(key, value)",
        "get_cached_base_mm_benchmark_time(key)",
    ],
    config: ["post_grad_fusion_options", "run_autoheuristic"],
}

_read_decision = pad_mm.get_cached_should_pad
_write_decision = pad_mm.set_cached_should_pad
_read_unpadded_time = pad_mm.get_cached_base_mm_benchmark_time


@dataclass(slots=True)
class _Decision:
    """A decision that Inductor is making."""

    operand: Any
    claims: ExitStack
    missed_key: Key | None = None
    missed_at: float = 0.0
    shared: bool | None = None  # This is the winner, once the decision has been uploaded.


_decision = ContextVar[_Decision | None]("decision", default=None)


def install() -> None:
    setattr(pad_mm, _DECIDE, _wrap_decision(getattr(pad_mm, _DECIDE)))
    pad_mm.get_cached_should_pad = _find
    pad_mm.set_cached_should_pad = _share
    pad_mm.get_cached_base_mm_benchmark_time = _find_unpadded_time


def _wrap_decision(decide: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(decide)
    def run(match: Any, mat1: Any, *arguments: Any, **options: Any) -> bool:
        if not inductor_choices.is_enabled():
            return decide(match, mat1, *arguments, **options)
        with ExitStack() as claims, graph_clock.left_out():
            decision = _Decision(mat1, claims)
            claims.callback(_decision.reset, _decision.set(decision))
            own = decide(match, mat1, *arguments, **options)
        return own if decision.shared is None else decision.shared

    return run


def _find(key: str) -> Any:
    if decision := _decision.get():
        with reports.catch_errors():
            settings = {
                "margin": config.post_grad_fusion_options.get("shape_padding_multiplier"),
                "heuristic": config.run_autoheuristic("pad_mm"),
            }
            full_key = inductor_choices.key(decision.operand.device, f"pad_mm{key}", settings)
            if result := inductor_choices.find(full_key, decision.claims):
                should_pad = result["config"]["pad"]
                inductor_choices.record_hit(full_key)
                with suppress(Exception):  # A damaged or read-only file must not undo the hit.
                    if _read_decision(key) != should_pad:
                        _write_decision(key, should_pad)
                return should_pad
            decision.missed_key = full_key
            decision.missed_at = time.monotonic()
            # Inductor's own file survives a bump, so it is read only in an outage.
            own = None if results.is_available() else _read_decision(key)
            if own is not None:
                inductor_choices.record_use_in_outage(full_key, {"config": {"pad": own}})
            return own
    return _read_decision(key)


def _find_unpadded_time(key: str) -> Any:
    """Have the unpadded matmul timed again for a decision that is shared, since an old time may be stale."""
    decision = _decision.get()
    return None if decision and decision.missed_key else _read_unpadded_time(key)


def _share(key: str, value: bool) -> None:
    if (decision := _decision.get()) and decision.missed_key:
        with reports.catch_errors():
            seconds = time.monotonic() - decision.missed_at
            winner = inductor_choices.share(decision.missed_key, {"config": {"pad": bool(value)}}, seconds)
            value = decision.shared = winner["config"]["pad"]
    _write_decision(key, value)
