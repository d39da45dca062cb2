"""Records the keys that missed, and lists those that are the best to warm next."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.durations import milliseconds
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import MIB
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.service import threads
from tunecache.service.devices import device_names
from tunecache.service.statistics import miss_reasons
from tunecache.service.statistics.miss_reasons import Miss, MissCause
from tunecache.service.statistics.rollups import HOUR, MINUTE, CounterDeltas, TrafficSource
from tunecache.store.database import Database
from tunecache.store.queries import entries, misses, namespaces, similarity
from tunecache.store.queries.misses import MissBucket
from tunecache.store.queries.misses import MissRecord as MissRecord

KEPT_FOR = timedelta(days=7)
MAX_LISTED = 10_000  # The limit applies to each namespace.
# A key's misses are also counted by the minute and by the hour, and those counts are kept for this long.
COUNTS_KEPT_SECONDS = {MINUTE: 2 * HOUR, HOUR: int(KEPT_FOR.total_seconds())}

MAX_COUNT_ROWS = 1_000_000  # Past this, a namespace's oldest counts are deleted.

_MAX_HLO_LENGTH = 1 << 16  # A key with a longer hlo is recorded without it.
# Any reader can cause misses, so a namespace's records are bounded between two purges too. Past the limit on
# text, a key is recorded by its digest.
_MAX_RECORDS = 2 * MAX_LISTED
_MAX_TEXT_BYTES = 32 * MIB
_MAX_LABEL_ROWS_PER_SAVE = 20_000

# This counts how often each source had each miss.
MissCounts = Counter[tuple[TrafficSource, Miss]]


class CountedMiss(NamedTuple):
    """A key's misses at one time, with the labels of the traffic that had them."""

    record: MissRecord
    labels: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class MissPage:
    """One page of misses: first those that cost the most tuning time, and then the most frequent."""

    namespace_exists: bool
    misses: list[MissRecord]
    device_names: Mapping[str, str]
    has_more: bool
    still_valid: set[str]  # These are the digests of the nearest entries that are valid now.
    classic_hlos: Mapping[str, str]  # This maps a fingerprint to its HLO text, if that is known.


class MissService:
    """Lists the recorded misses."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def most_missed(
        self, namespace_name: str, entry_filter: EntryFilter, reason: Reason | None, *, skip: int, limit: int
    ) -> MissPage:
        """Return the most wanted keys that have not been written since they missed."""
        if len(entry_filter.labels) > 1:
            raise InvalidInputError("each label is counted on its own, so give only one.")
        since = entry_filter.since
        is_recent = since and (datetime.now(UTC) - since).total_seconds() < COUNTS_KEPT_SECONDS[MINUTE]
        async with self._database.connect() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            records = await misses.most_missed(
                connection,
                namespace_name,
                namespace,
                entry_filter,
                reason,
                bucket_seconds=MINUTE if is_recent and not entry_filter.labels else HOUR,
                skip=skip,
                limit=limit + 1,
            )
            nearest = [record.nearest for record in records if record.nearest]
            devices = {record.device for record in records} | {entry["device"] for entry in nearest}
            still_valid: set[str] = set()
            classic_hlos = {}
            if namespace:
                digests = [entry["digest"] for entry in nearest]
                still_valid.update((await entries.find_results(connection, namespace_name, digests))[1])
                hlos = [record.hlo for record in records if record.hlo]
                classic_hlos = await similarity.texts_of_fingerprints(connection, namespace, hlos)
            return MissPage(
                namespace_exists=namespace is not None,
                misses=records[:limit],
                device_names=await device_names(connection, namespace_name, devices),
                has_more=len(records) > limit,
                still_valid=still_valid,
                classic_hlos=classic_hlos,
            )


async def summarize(
    connection: AsyncConnection, missed: MissCounts
) -> tuple[CounterDeltas, list[CountedMiss]]:
    """Classify the misses, and return their counts by reason and the records to pass to `save`."""
    by_namespace = defaultdict[str, dict[Miss, None]](dict)
    for source, miss in missed:
        by_namespace[source.namespace][miss] = None
    causes: dict[str, dict[Miss, MissCause]] = {}
    for namespace_name, distinct in by_namespace.items():
        namespace_causes = await miss_reasons.find_causes(connection, namespace_name, list(distinct))
        causes[namespace_name] = dict(zip(distinct, namespace_causes, strict=True))
    return await threads.run(_count_by_cause, missed, causes)


def _count_by_cause(
    missed: MissCounts, causes: Mapping[str, Mapping[Miss, MissCause]]
) -> tuple[CounterDeltas, list[CountedMiss]]:
    deltas = CounterDeltas()
    records = []
    for (source, miss), times in missed.items():
        cause = causes[source.namespace][miss]
        deltas[source, _group(cause), cause.reason] += times
        records.append(CountedMiss(to_record(source.namespace, miss, cause, times), source.labels))
    return deltas, records


async def save(connection: AsyncConnection, counted: Sequence[CountedMiss]) -> None:
    """Merge the records of each key, and add them to the stored misses."""
    if not counted:
        return
    kept = []
    for namespace_name, records in (await threads.run(_merge, counted)).items():
        kept += await _within_limits(connection, namespace_name, records)
    await misses.add(connection, kept)
    counts = await threads.run(_counts_by_bucket, counted, {record[:2] for record in kept})
    await misses.add_counts(connection, counts)


def _merge(counted: Sequence[CountedMiss]) -> dict[str, list[MissRecord]]:
    """Return one record for each key, by namespace, with the most wanted first."""
    merged: dict[tuple[str, str], MissRecord] = {}
    for record in sorted((miss.record for miss in counted), key=lambda record: record.last_at):
        identity = (record.namespace, record.digest)
        earlier = merged.get(identity)
        # If the key was written and invalidated in between, the earlier misses no longer count.
        if earlier and not (record.reason == "invalidated" and record.nearest != earlier.nearest):
            more_informative = earlier if record.reason == "unknown" else record
            record = more_informative._replace(
                times=earlier.times + record.times,
                tuning_milliseconds=earlier.tuning_milliseconds + record.tuning_milliseconds,
                stamped=earlier.stamped and record.stamped,
                first_at=earlier.first_at,
                last_at=record.last_at,
            )
        merged[identity] = record
    by_namespace = defaultdict(list)
    for record in sorted(merged.values(), key=lambda record: (-record.tuning_milliseconds, -record.times)):
        by_namespace[record.namespace].append(record)
    return {namespace_name: records[:MAX_LISTED] for namespace_name, records in by_namespace.items()}


async def _within_limits(
    connection: AsyncConnection, namespace_name: str, records: list[MissRecord]
) -> list[MissRecord]:
    """Leave out the new records, and the new texts, that the namespace has no room for."""
    has_text = await misses.recorded_digests(
        connection, namespace_name, [record.digest for record in records]
    )
    exists = await namespaces.find(connection, namespace_name) is not None
    count, text_bytes = await misses.space_used(connection, namespace_name if exists else None)
    kept = []
    for record in records:
        if record.digest not in has_text:
            if count >= _MAX_RECORDS:
                continue
            count += 1
        if has_text.get(record.digest) or text_bytes + len(record.hlo or "") > _MAX_TEXT_BYTES:
            kept.append(record._replace(hlo=None))  # This keeps a text that is stored.
        else:
            text_bytes += len(record.hlo or "")
            kept.append(record)
    return kept


def _counts_by_bucket(
    counted: Sequence[CountedMiss], kept: set[tuple[str, str]]
) -> dict[MissBucket, list[int]]:
    counts = defaultdict[MissBucket, list[int]](lambda: [0, 0])
    for record, labels in counted:
        if (record.namespace, record.digest) not in kept:
            continue
        time = int(record.last_at.timestamp())
        by_label = [(f"{name}={value}", HOUR) for name, value in labels]
        has_room = len(counts) < 2 * len(kept) + _MAX_LABEL_ROWS_PER_SAVE
        for label, seconds in (("", MINUTE), ("", HOUR), *(by_label if has_room else ())):
            totals = counts[
                MissBucket(record.namespace, label, seconds, time - time % seconds, record.digest)
            ]
            totals[0] += record.times
            totals[1] += record.tuning_milliseconds
    return counts


def _group(cause: MissCause) -> KeyDimensions:
    return cause.nearest.group if cause.nearest and not cause.key else KeyDimensions.of(cause.key)


def to_record(namespace_name: str, miss: Miss, cause: MissCause, times: int = 1) -> MissRecord:
    group = _group(cause)
    return MissRecord(
        namespace=namespace_name,
        digest=miss.digest,
        kind=group.kind or None,
        device=group.device or None,
        hlo=cause.key.hlo if cause.key and len(cause.key.hlo) <= _MAX_HLO_LENGTH else None,
        version=group.version or None,
        reason=cause.reason,
        nearest=cause.nearest_fields,
        times=times,
        first_at=miss.at,
        last_at=miss.at,
        tuning_milliseconds=times * milliseconds(miss.tuning_seconds or 0),
        stamped=miss.used_default_version,
    )
