"""Sums up a job for its summary and its record, so that the two agree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tunecache.agent.usage import Use
from tunecache.core.durations import milliseconds
from tunecache.core.jobs import MAX_DEVICES
from tunecache.core.keys import XLA, XLA_FINGERPRINT, Key


@dataclass(slots=True)
class CompileTimes:
    """The time of JAX's compiles. XLA does not say how much of it went to tuning."""

    tuning_compiles: int = 0
    tuning_compile_seconds: float = 0.0
    other_compiles: int = 0
    other_compile_seconds: float = 0.0

    def add(self, seconds: float, *, has_tuned: bool) -> None:
        if has_tuned:
            self.tuning_compiles += 1
            self.tuning_compile_seconds = round(self.tuning_compile_seconds + seconds, 3)
        else:
            self.other_compiles += 1
            self.other_compile_seconds = round(self.other_compile_seconds + seconds, 3)


def of_uses(uses: Mapping[str, Use]) -> dict[str, float]:
    hits = [use for use in uses.values() if use.outcome == "hit"]
    tuned = [use for use in uses.values() if use.outcome == "tuned"]
    return {
        "hits": len(hits),
        "misses": len(uses) - len(hits),
        "timed_hits": sum(use.tuning_seconds is not None for use in hits),
        "saved_seconds": _total_seconds(hits),
        "tuning_seconds": _total_seconds(tuned),
    }


def _total_seconds(uses: Iterable[Use]) -> float:
    return sum(milliseconds(use.tuning_seconds or 0) for use in uses) / 1000


def devices(uses: Mapping[str, Use], from_jax: Iterable[str]) -> list[str]:
    """Return the job's devices. The JAX plugin's names are better than those in XLA's keys."""
    names = list(from_jax)
    skipped_kinds = (XLA, XLA_FINGERPRINT) if names else ()
    keys = (use.key for use in uses.values() if isinstance(use.key, Key))
    names += [key.device for key in keys if key.kind not in skipped_kinds]
    return list(dict.fromkeys(names))[:MAX_DEVICES]
