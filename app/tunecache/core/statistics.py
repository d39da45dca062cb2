"""Names the counters that statistics keep, and the reasons that a miss can have."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, get_args

from tunecache.core.keys import Key, KeyOrDigest

Tier = Literal["memory", "redis", "database", "local"]  # `local` is a job's own directory.
Reason = Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"]

TIERS: tuple[Tier, ...] = get_args(Tier)
REASONS: tuple[Reason, ...] = get_args(Reason)
# Every hit is counted under its tier, and every miss under its reason. `unrated_misses` are the misses of
# jobs that could not count their hits, so the hit rate leaves them out.
OTHER_COUNTS = ("unrated_misses", "writes", "conflicts", "refused", "warm_hits", "warm_misses", "pulled")
# `timed_hits` are the hits whose entries say how long they took to tune. Those times are the time saved.
SAVINGS = ("timed_hits", "saved_milliseconds")
# Jobs report the first three counts of artifacts, and the server counts the others as it answers requests.
ARTIFACT_COUNTS = (
    "artifacts_reused",
    "artifacts_shared",
    "compile_saved_milliseconds",
    "artifact_hits",
    "artifact_misses",
    "artifact_bytes_sent",
    "artifact_bytes_received",
    "artifact_evictions",
)
COUNTS = (*TIERS, *REASONS, *OTHER_COUNTS, *SAVINGS, *ARTIFACT_COUNTS)

EXPLANATIONS: Mapping[Reason, str] = {
    "new_hlo": "new kernel",
    "other_device": "known on another device",
    "other_toolchain": "known under another DNN or toolchain version",
    "other_version": "known at another key version",
    "invalidated": "invalidated",
    "unknown": "unknown (digest only)",
}


class KeyDimensions(NamedTuple):
    """The parts of a key by which statistics are grouped. A part that is not known is empty."""

    kind: str = ""
    device: str = ""
    version: str = ""

    @classmethod
    def of(cls, key: KeyOrDigest | None, kind: str = "") -> Self:
        """Return the dimensions of a key. For a digest or None, only the given `kind` is known."""
        return cls(key.kind, key.device, str(key.version)) if isinstance(key, Key) else cls(kind)


@dataclass(frozen=True, slots=True)
class Counts:
    """A set of counters, with the totals that are derived from them."""

    by_name: Counter[str] = field(default_factory=Counter)  # The keys are the names in COUNTS.

    @property
    def hits(self) -> int:
        return sum(self.by_name[tier] for tier in TIERS)

    @property
    def misses(self) -> int:
        return sum(self.by_name[reason] for reason in REASONS)

    @property
    def saved_seconds(self) -> float:
        return self.by_name["saved_milliseconds"] / 1000

    @property
    def compile_saved_seconds(self) -> float:
        return self.by_name["compile_saved_milliseconds"] / 1000

    @property
    def untimed_hits(self) -> int:
        return self.hits - self.by_name["timed_hits"]

    @property
    def hit_rate(self) -> float | None:
        """The share of lookups that hit, or None if there were none.

        The misses of a job that could not count its hits are left out, because they would lower the rate.
        """
        rated = self.hits + self.misses - self.by_name["unrated_misses"]
        return self.hits / rated if rated else None


def format_rate(rate: float) -> str:
    """Format a percentage, with as many digits as it takes to tell almost all, or almost none, from that."""
    digits = 1
    while 0 < rate < 1 and round(100 * rate, digits) in (0, 100) and digits < 8:
        digits += 1
    return f"{rate:.{digits}%}"
