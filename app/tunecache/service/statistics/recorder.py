"""Counts traffic in memory and saves the counts in the background, so that a lookup writes nothing."""

import asyncio
import secrets
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter

from tunecache.core.durations import milliseconds
from tunecache.core.errors import OverloadedError, UnavailableError
from tunecache.core.fair_share import Shares
from tunecache.core.keys import KeyOrDigest, lacks_version, with_default_version
from tunecache.core.limits import MIB
from tunecache.core.namespaces import FIRST_VERSION
from tunecache.core.statistics import KeyDimensions
from tunecache.core.work import in_background
from tunecache.service import devices
from tunecache.service.entries.lookup import Lookup
from tunecache.service.statistics import misses, rollups
from tunecache.service.statistics.miss_reasons import Miss
from tunecache.service.statistics.rollups import CounterDeltas
from tunecache.service.statistics.rollups import TrafficSource as TrafficSource
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import statistics
from tunecache.store.tiers.memory import CachedEntry

# These are the upper bounds of the buckets of the request latency histogram.
LATENCY_BUCKETS_MICROSECONDS = (
    1000,
    5000,
    25_000,
    100_000,
    500_000,
    2_500_000,
    10_000_000,
    60_000_000,
    2**62,
)

# Misses past a token's share of this much memory between two saves are not listed. Those of lookups are also
# counted with the reason "unknown".
_MISS_BUDGET_BYTES = 64 * MIB
_MISS_OVERHEAD_BYTES = 600


@dataclass(slots=True)
class _Batch:
    """The counts since the last save."""

    number: int
    deltas: CounterDeltas = field(default_factory=CounterDeltas)
    missed: misses.MissCounts = field(default_factory=misses.MissCounts)
    # These are misses that jobs have reported. They are counted already, and only wait to be listed.
    wanted: list[misses.CountedMiss] = field(default_factory=list)
    miss_budget: Shares = field(default_factory=lambda: Shares(_MISS_BUDGET_BYTES, ratio=1))
    fast_path_hits: defaultdict[tuple[str, KeyDimensions, float | None], int] = field(
        default_factory=lambda: defaultdict(int)
    )
    fast_path_nanoseconds: int = 0
    # This maps (route, status, bucket) to [requests, total microseconds].
    requests: defaultdict[tuple[str, int, int], list[int]] = field(
        default_factory=lambda: defaultdict(lambda: [0, 0])
    )


class StatsRecorder:
    """Collects this process's counts in batches, and saves each batch exactly once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._replica_id = secrets.token_hex(8)
        self._batch = _Batch(1)
        self._unsaved: tuple[datetime, _Batch] | None = None
        self._save_lock = asyncio.Lock()

    def add(self, source: TrafficSource, group: KeyDimensions, counter: str, count: int = 1) -> None:
        self._batch.deltas[source, group, counter] += count

    def fast_path_hit(self, namespace_name: str, entry: CachedEntry, nanoseconds: int) -> None:
        """Count a GET that was served from memory. It is the hottest request, so `save` does the rest."""
        batch = self._batch
        batch.fast_path_hits[namespace_name, entry.group, entry.tuning_seconds] += 1
        batch.fast_path_nanoseconds += nanoseconds

    def _expand_fast_path_hits(self) -> None:
        batch = self._batch
        for (namespace_name, group, seconds), count in batch.fast_path_hits.items():
            self.add(TrafficSource(namespace_name), group, "memory", count)
            self._add_saving(TrafficSource(namespace_name), group, seconds, count)
        if batch.fast_path_hits:
            totals = batch.requests["get_entry", 200, LATENCY_BUCKETS_MICROSECONDS[0]]
            totals[0] += sum(batch.fast_path_hits.values())
            totals[1] += batch.fast_path_nanoseconds // 1000

    def _add_saving(
        self, source: TrafficSource, group: KeyDimensions, tuning_seconds: float | None, hits: int = 1
    ) -> None:
        if tuning_seconds is not None:
            self.add(source, group, "timed_hits", hits)
            self.add(source, group, "saved_milliseconds", hits * milliseconds(tuning_seconds))

    def pull(self, namespace_name: str, entries: int) -> None:
        """Count entries that were sent in bulk, by an export or as changes."""
        if entries:
            self.add(TrafficSource(namespace_name), KeyDimensions(), "pulled", entries)

    def artifacts(self, namespace_name: str, **counts: int) -> None:
        """Add to the counters in `ARTIFACT_COUNTS`."""
        for counter, count in counts.items():
            if count:
                self.add(TrafficSource(namespace_name), KeyDimensions(), counter, count)

    def request(self, route: str, status: int, microseconds: int) -> None:
        """Count an HTTP request in the latency histogram."""
        totals = self._batch.requests[
            route,
            status,
            LATENCY_BUCKETS_MICROSECONDS[bisect_left(LATENCY_BUCKETS_MICROSECONDS, microseconds)],
        ]
        totals[0] += 1
        totals[1] += microseconds

    def lookup(
        self,
        source: TrafficSource,
        keys: Sequence[KeyOrDigest],
        lookup: Lookup,
        *,
        warm: bool = False,
        pending: Collection[str] = (),
    ) -> None:
        """Count a lookup's hits and misses. A `pending` key is counted when the caller asks for it again."""
        version = lookup.namespace.version if lookup.namespace else FIRST_VERSION
        if len(lookup.hits) == len(keys) and not warm and self._count_hits_of_one_tier(source, lookup):
            return
        counts = Counter[tuple[KeyDimensions, str]]()
        now = datetime.now(UTC)
        for requested, digest in zip(keys, lookup.digests, strict=True):
            if entry := lookup.hits.get(digest):
                group = entry.group
                if not group.device:
                    # The entry is known only by digest, but the requested key may give its device.
                    group = KeyDimensions.of(with_default_version(requested, version), group.kind)
                counts[group, "warm_hits" if warm else lookup.tiers.get(digest, "memory")] += 1
                if not warm:
                    self._add_saving(source, group, entry.tuning_seconds)
            elif digest not in pending:
                versioned = with_default_version(requested, version)
                key = None if isinstance(versioned, str) else versioned
                if warm:
                    counts[KeyDimensions.of(key), "warm_misses"] += 1
                elif not self._queue_miss(source, Miss(digest, key, lacks_version(requested), now)):
                    counts[KeyDimensions.of(key), "unknown"] += 1
        self._batch.deltas.update(
            {(source, group, counter): count for (group, counter), count in counts.items()}
        )

    def _count_hits_of_one_tier(self, source: TrafficSource, lookup: Lookup) -> bool:
        """Count the common case with no Python code for each key, or return False if this is not it."""
        tiers = set(lookup.tiers.values()) or {"memory"}
        if len(tiers) > 1 or len(lookup.tiers) not in (0, len(lookup.hits)):
            return False
        (tier,) = tiers
        groups = Counter(map(itemgetter(0), lookup.hits.values()))
        if not all(group.device for group in groups):
            return False
        self._batch.deltas.update({(source, group, tier): count for group, count in groups.items()})
        if set(map(itemgetter(2), lookup.hits.values())) != {None}:
            for (group, seconds), hits in Counter(map(itemgetter(0, 2), lookup.hits.values())).items():
                self._add_saving(source, group, seconds, hits)
        return True

    def _queue_miss(self, source: TrafficSource, miss: Miss) -> bool:
        """Keep a miss for classification at the next save. Return False if the memory budget is spent."""
        size = _MISS_OVERHEAD_BYTES + (len(miss.key.hlo) if miss.key else 0)
        if has_room := self._batch.miss_budget.take(source.caller, size):
            self._batch.missed[source, miss] += 1
        return has_room

    def add_wanted(self, source: TrafficSource, counted: Sequence[misses.CountedMiss]) -> None:
        """Keep a job's misses for the list of the most wanted keys, as far as the memory budget allows."""
        for miss in counted:
            if self._batch.miss_budget.take(source.caller, _MISS_OVERHEAD_BYTES + len(miss.record.hlo or "")):
                self._batch.wanted.append(miss)

    async def save(self) -> None:
        """Bring the stored statistics up to date before they are read."""
        with in_background(), suppress(OverloadedError):  # Counts that are a little late will do.
            await self.save_traffic()

    async def save_traffic(self) -> None:
        """Save what this process has counted so far."""
        async with self._save_lock:
            if self._unsaved:
                await self._save(*self._unsaved)
            self._expand_fast_path_hits()
            if (batch := self._batch).deltas or batch.missed or batch.wanted or batch.requests:
                self._batch = _Batch(batch.number + 1)
                await self._save(datetime.now(UTC), batch)

    async def _save(self, time: datetime, batch: _Batch) -> None:
        """Save one batch. After an outage it is retried, and its number stops it from being counted twice."""
        self._unsaved = None
        try:
            deltas = CounterDeltas()
            records: list[misses.CountedMiss] = []
            if batch.missed:
                async with self._database.connect(SCAN_SECONDS) as connection:
                    deltas, records = await misses.summarize(connection, batch.missed)
            async with self._database.transaction() as connection:
                if await statistics.is_new_batch(connection, self._replica_id, batch.number, time):
                    await misses.save(connection, records + batch.wanted)
                    await devices.record_models(connection, batch.deltas)
                    await statistics.add_requests(connection, batch.requests)
                    # This comes last, because the reports of jobs wait for the rows that it locks.
                    await rollups.add(connection, {time: batch.deltas + deltas})
        except UnavailableError:
            self._unsaved = time, batch
            raise
