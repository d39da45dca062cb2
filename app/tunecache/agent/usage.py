"""Tracks the keys that a job has reused, tuned or missed."""

import secrets
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from tunecache.agent.usage_reports import Group, Report, UsedKey, group_of
from tunecache.core.entries import Submission
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.jobs import KernelOutcome
from tunecache.core.keys import Key, KeyOrDigest, digest_of, with_default_version


@dataclass(frozen=True, slots=True)
class Use:
    """What a job did with one key."""

    key: KeyOrDigest
    outcome: KernelOutcome
    entry: Submission | None = None  # The job ran with this. For XLA, it may be another variant of the key.
    tuning_seconds: float | None = None  # This is the time that a hit saved, or that tuning took.
    label: str | None = None  # This names a kernel whose key does not.
    classic_hlo: str | None = None
    at: float = field(default_factory=time.monotonic)

    @property
    def name(self) -> str:
        return self.label or (self.key if isinstance(self.key, str) else summarize_hlo(self.key.hlo))


class Usage:
    """The keys that a job has used. Each counts once, however many processes use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._uses: dict[str, Use] = {}
        self.reused: set[str] = set()
        self.tuned: set[str] = set()
        self.unnamed_misses = 0
        self._unreported_hits: dict[str, UsedKey] = {}
        self._unreported_misses: list[UsedKey] = []
        self._unreported_unnamed_misses = Counter[Group]()
        self._period_started_at = time.monotonic()

    @property
    def has_news(self) -> bool:
        return bool(self._unreported_hits or self._unreported_misses or self._unreported_unnamed_misses)

    def uses(self) -> dict[str, Use]:
        """Return a copy of the uses so far, by digest."""
        with self._lock:
            return dict(self._uses)

    def add_hit(
        self, key: KeyOrDigest, entry: Submission | None, tuning_seconds: float | None = None
    ) -> None:
        digest = digest_of(key)
        with self._lock:
            if digest not in self._uses:
                self._uses[digest] = Use(key, "hit", entry, tuning_seconds)
                self.reused.add(digest)
                self._unreported_hits[digest] = UsedKey(key, tuning_seconds)

    def add_tuned(self, entry: Submission, tuning_seconds: float | None = None) -> None:
        """Record a result that the job has found. A later call may supply its key, or the key's winner."""
        digest = digest_of(entry.key)
        with self._lock:
            if digest in self.tuned:
                self._uses[digest] = replace(self._uses[digest], key=entry.key, entry=entry)
                return
            self._forget_hit(digest)
            self._uses[digest] = Use(entry.key, "tuned", entry, tuning_seconds)
            self.tuned.add(digest)
            self._unreported_misses.append(UsedKey(entry.key, tuning_seconds))

    def add_discarded(self, key: Key) -> None:
        """Record a key that was tuned without a result to share."""
        with self._lock:
            self._forget_hit(key.digest)
            if key.digest not in self.tuned:
                self._uses[key.digest] = Use(key, "tuned")

    def add_refused_miss(self, key: Key, *, label: str | None = None, classic_hlo: str | None = None) -> None:
        """Record a miss that --frozen kept from being tuned."""
        # A key without a version has no digest, so it gets that of a version which no entry has.
        digest = digest_of(with_default_version(key, 0))
        with self._lock:
            if digest in self._uses and self._uses[digest].outcome != "hit":
                return
            self._forget_hit(digest)
            self._uses[digest] = Use(key, "missed", label=label, classic_hlo=classic_hlo)
            if key.version is None:
                self._unreported_unnamed_misses[group_of(key)] += 1
            else:
                self._unreported_misses.append(UsedKey(key, None))

    def add_unnamed_miss(self, group: Group) -> None:
        """Record a frozen compile that has failed for a kernel that is not known."""
        with self._lock:
            self.unnamed_misses += 1
            self._unreported_unnamed_misses[group] += 1

    def _forget_hit(self, digest: str) -> None:
        self.reused.discard(digest)
        self._unreported_hits.pop(digest, None)

    def take_report(self, *, hits_known: bool, list_missed: bool) -> Report:
        """Return what has happened since the last report."""
        with self._lock:
            report = Report(
                id=secrets.token_hex(16),
                started_at=self._period_started_at,
                hits=list(self._unreported_hits.values()),
                misses=self._unreported_misses,
                unnamed_misses=self._unreported_unnamed_misses,
                hits_known=hits_known,
                list_missed=list_missed,
            )
            self._unreported_hits = {}
            self._unreported_misses = []
            self._unreported_unnamed_misses = Counter()
            self._period_started_at = time.monotonic()
        return report
