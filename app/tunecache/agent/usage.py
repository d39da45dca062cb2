"""Counts what a job reused and tuned, and reports it to the server, which cannot see local hits."""

import json
import secrets
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tunecache.client.api import ApiClient, Batch, Fields
from tunecache.client.entries import key_fields
from tunecache.core.errors import ConnectionClosedError, GatewayError, TooLargeError
from tunecache.core.keys import XLA, Key, KeyOrDigest, digest_of
from tunecache.core.limits import MIB

_MAX_MISSED = 1000
_MAX_MISSED_BYTES = 2 * MIB
_MAX_AGE_SECONDS = 30 * 24 * 3600

# These are a kind, a device and a version. The last two are None if they are not known.
Group = tuple[str, str | None, int | str | None]


@dataclass(frozen=True, slots=True)
class Report:
    """The usage of one period. The server counts each id once, so a report may be sent again."""

    id: str
    started_at: float  # This is a monotonic time, since the wall clock may be corrected during a job.
    hits: Counter[Group]
    misses: Counter[Group]
    missed_keys: Sequence[KeyOrDigest]
    hits_known: bool


class Usage:
    """The keys that a job has used. Each counts once, however many processes use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.reused: set[str] = set()
        self.tuned: set[str] = set()
        self._discarded: set[str] = set()
        self._unreported_hits: dict[str, KeyOrDigest] = {}
        self._unreported_misses: list[KeyOrDigest] = []
        self._unnamed_misses = Counter[Group]()
        self._period_started_at = time.monotonic()

    @property
    def has_news(self) -> bool:
        return bool(self._unreported_hits or self._unreported_misses or self._unnamed_misses)

    def add_hit(self, key: KeyOrDigest) -> None:
        digest = digest_of(key)
        with self._lock:
            if not (digest in self.reused or digest in self.tuned or digest in self._discarded):
                self.reused.add(digest)
                self._unreported_hits[digest] = key

    def add_tuned(self, key: KeyOrDigest) -> None:
        digest = digest_of(key)
        with self._lock:
            self._forget_hit(digest)
            if digest not in self.tuned:
                self.tuned.add(digest)
                self._unreported_misses.append(key)

    def add_discarded(self, key: Key) -> None:
        """Record a key that was tuned without a result to share."""
        with self._lock:
            self._forget_hit(key.digest)
            self._discarded.add(key.digest)

    def add_refused_miss(self, miss: Key | Group) -> None:
        """Record a miss that --frozen kept from being tuned. XLA does not name the key."""
        with self._lock:
            if isinstance(miss, Key):
                self._unreported_misses.append(miss)
            else:
                self._unnamed_misses[miss] += 1

    def _forget_hit(self, digest: str) -> None:
        self.reused.discard(digest)
        self._unreported_hits.pop(digest, None)

    def take_report(self, *, hits_known: bool, list_missed: bool) -> Report:
        """Return what has happened since the last report."""
        with self._lock:
            report = Report(
                id=secrets.token_hex(16),
                started_at=self._period_started_at,
                hits=Counter(map(_group, self._unreported_hits.values())),
                misses=Counter(map(_group, self._unreported_misses)) + self._unnamed_misses,
                missed_keys=self._unreported_misses if list_missed else (),
                hits_known=hits_known,
            )
            self._unreported_hits = {}
            self._unreported_misses = []
            self._unnamed_misses = Counter()
            self._period_started_at = time.monotonic()
        return report


def send(api: ApiClient, report: Report, *, labels: Mapping[str, str], warm: bool) -> None:
    body = {
        "id": report.id,
        "warm": warm,
        "hits_known": report.hits_known,
        "counts": [
            {
                **dict(zip(("kind", "device", "version"), group, strict=True)),
                "hits": report.hits[group],
                "misses": report.misses[group],
            }
            for group in report.hits + report.misses
        ],
        "age_seconds": min(time.monotonic() - report.started_at, _MAX_AGE_SECONDS),
        "labels": labels,
    }
    missed = _keys_to_list(report.missed_keys)
    # The server counts each report id once, so a report that is too large cannot be split. It lists fewer
    # keys instead, and keeps its full counts.
    while True:
        request = Batch(json.dumps({**body, "missed": missed}).encode(), 0, len(missed))
        try:
            api.report_usage(request)
            return
        except (TooLargeError, GatewayError, ConnectionClosedError) as error:
            if not missed or (isinstance(error, GatewayError) and error.status != 413):
                raise
            if isinstance(error, ConnectionClosedError) and not request.is_worth_splitting:
                raise
            missed = missed[: len(missed) // 2]


def _group(key: KeyOrDigest) -> Group:
    return (key.kind, key.device, key.version) if isinstance(key, Key) else (XLA, None, None)


def _keys_to_list(keys: Sequence[KeyOrDigest]) -> list[Fields]:
    """Return as many missed keys as fit in a report. The server uses them to tell why they missed."""
    listed = list(map(key_fields, keys[:_MAX_MISSED]))
    sizes = accumulate(len(json.dumps(key)) for key in listed)
    return [key for key, size in zip(listed, sizes, strict=True) if size <= _MAX_MISSED_BYTES]
