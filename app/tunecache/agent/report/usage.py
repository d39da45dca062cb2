"""Tracks the keys that a job has reused, tuned or missed, and counts them for its summary and its report."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from tunecache.core.durations import milliseconds
from tunecache.core.entries import Submission
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.jobs import KernelOutcome, UploadOutcome
from tunecache.core.keys import XLA, Key, KeyOrDigest, digest_of, with_default_version

# This is a digest, and whether it hit. A key counts twice only if it misses after its hit was reported.
UseId = tuple[str, bool]

_SHARED = ("stored", "exists", "conflict")


@dataclass(frozen=True, slots=True)
class Use:
    """What a job did with one key."""

    digest: str
    key: KeyOrDigest
    outcome: KernelOutcome
    entry: Submission | None = None  # The job ran with this. For XLA, it may be another variant of the key.
    tuning_seconds: float | None = None  # This is the time that a hit saved, or that tuning took.
    label: str | None = None  # This names a kernel whose key does not.
    classic_hlo: str | None = None
    at: float = field(default_factory=time.monotonic)

    @property
    def kind(self) -> str:
        return self.key.kind if isinstance(self.key, Key) else XLA

    @property
    def name(self) -> str:
        return self.label or (self.key if isinstance(self.key, str) else summarize_hlo(self.key.hlo))


class Usage:
    """What a job has used. Each key counts once, however many processes use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._uses: dict[UseId, Use] = {}
        self._reported: set[UseId] = set()
        self.unnamed_misses = 0  # Frozen compiles have failed for kernels that are not known.
        self.refused_kernels = 0  # Under --frozen, the plugins raised an error in place of tuning these.
        self.unshared_seconds: defaultdict[str, float] = defaultdict(float)
        # A plugin is in one of these sets once a process has imported its framework.
        self.plugins: set[str] = set()
        self.failed_plugins: set[str] = set()
        self.turned_off_plugins: set[str] = set()

    def __contains__(self, digest: str) -> bool:
        return (digest, True) in self._uses or self.has_missed(digest)

    def has_missed(self, digest: str) -> bool:
        return (digest, False) in self._uses

    def uses(self) -> list[Use]:
        with self._lock:
            return list(self._uses.values())

    def to_report(self, is_ready: Callable[[Use], bool]) -> dict[UseId, Use]:
        """Return the uses that are ready or have been before. From now on, none of them is taken back."""
        with self._lock:
            uses = {name: use for name, use in self._uses.items() if name in self._reported or is_ready(use)}
            self._reported.update(uses)
            return uses

    def add_hit(
        self, key: KeyOrDigest, entry: Submission | None, tuning_seconds: float | None = None
    ) -> None:
        digest = digest_of(key)
        with self._lock:
            if digest not in self:
                self._uses[digest, True] = Use(digest, key, "hit", entry, tuning_seconds)

    def add_tuned(self, entry: Submission) -> None:
        """Record a result that the job has found. A later call may supply its key, or the key's winner."""
        digest = digest_of(entry.key)
        seconds = entry.metadata.tuning_seconds if entry.metadata else None
        with self._lock:
            if (earlier := self._uses.get((digest, False))) and earlier.entry:
                self._uses[digest, False] = replace(earlier, key=entry.key, entry=entry)
            else:
                self._add_miss(Use(digest, entry.key, "tuned", entry, seconds))

    def add_discarded(self, key: Key) -> None:
        """Record a key that was tuned without a result to share."""
        with self._lock:
            if not self.has_missed(key.digest):
                self._add_miss(Use(key.digest, key, "tuned"))

    def add_refused_miss(self, key: Key, *, label: str | None = None, classic_hlo: str | None = None) -> None:
        """Record a miss that --frozen kept from being tuned."""
        # A key without a version has no digest, so it gets that of a version which no entry has.
        digest = digest_of(with_default_version(key, 0))
        with self._lock:
            if not self.has_missed(digest):
                self._add_miss(Use(digest, key, "missed", label=label, classic_hlo=classic_hlo))

    def _add_miss(self, use: Use) -> None:
        if (use.digest, True) not in self._reported:
            self._uses.pop((use.digest, True), None)
        self._uses[use.digest, False] = use


def counts(uses: Collection[Use], uploads: Mapping[str, UploadOutcome]) -> dict[str, float]:
    hits = [use for use in uses if use.outcome == "hit"]
    tuned = [use for use in uses if use.outcome == "tuned" and use.entry]
    return {
        "hits": len(hits),
        "misses": len(uses) - len(hits),
        "timed_hits": sum(use.tuning_seconds is not None for use in hits),
        "saved_seconds": _total_seconds(hits),
        "tuning_seconds": _total_seconds(tuned),
        "tuned": len(tuned),
        "shared": sum(uploads.get(use.digest) in _SHARED for use in tuned),
    }


def _total_seconds(uses: Iterable[Use]) -> float:
    return sum(milliseconds(use.tuning_seconds or 0) for use in uses) / 1000
