"""Queries on the keys that missed, and on the related entries that explain why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Subquery,
    case,
    cast,
    delete,
    false,
    func,
    or_,
    select,
    union_all,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.keys import Key, parse_version
from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.store import sizes
from tunecache.store.bulk import has_rows, increment_rows, insert_statement, is_postgres, one_of
from tunecache.store.queries.filters import digest_index_conditions, of_namespace
from tunecache.store.tables import entries, miss_counts, misses, namespaces

_BATCH_RECORDS = 500  # Encoding a larger batch would block the event loop.

_MAX_RELATED_ENTRIES = 50_000  # The limit applies to one batch of keys.
_COUNTERS = ("times", "tuning_milliseconds")


class RelatedEntry(NamedTuple):
    """An entry, valid or not, with the hlo or the digest of a key that missed."""

    digest: str
    group: KeyDimensions
    sequence: int
    created_at: datetime
    invalidated_at: datetime | None


class MissRecord(NamedTuple):
    """One row of the `misses` table, which says how often and why a key missed."""

    namespace: str
    digest: str
    kind: str | None
    device: str | None
    hlo: str | None
    version: str | None
    reason: Reason
    nearest: Mapping[str, str] | None  # This identifies the entry that explains the reason.
    times: int
    first_at: datetime
    last_at: datetime
    tuning_milliseconds: int  # Jobs have reported this much time for tuning the key after it missed.
    stamped: bool


class MissBucket(NamedTuple):
    """The primary key of a row of the `miss_counts` table."""

    namespace: str
    label: str
    seconds: int
    start: int
    digest: str


_RELATED_COLUMNS = [
    entries.c[name] for name in ("digest", "kind", "device", "version", *RelatedEntry._fields[2:])
]


def _related_entry(row: Sequence[Any]) -> RelatedEntry:
    digest, kind, device, version, sequence, created_at, invalidated_at, *_ = row
    group = KeyDimensions(kind, device or "", version or "")
    return RelatedEntry(
        digest, group, sequence=sequence, created_at=created_at, invalidated_at=invalidated_at
    )


async def with_hlo(
    connection: AsyncConnection, namespace: Namespace, hlos: Sequence[str]
) -> defaultdict[str, list[RelatedEntry]]:
    related = defaultdict(list)
    if hlos:
        query = select(*_RELATED_COLUMNS, entries.c.hlo).where(
            one_of(connection, entries.c.hlo, hlos), of_namespace(namespace)
        )
        # Without the sort, Postgres would scan the table in the hope of reaching the limit early.
        query = query.order_by(entries.c.created_at.desc()).limit(_MAX_RELATED_ENTRIES)
        for row in await connection.execute(query):
            related[row.hlo].append(_related_entry(row))
    return related


async def with_digest(
    connection: AsyncConnection, namespace: Namespace, digests: Sequence[str]
) -> tuple[defaultdict[str, list[RelatedEntry]], dict[str, Key]]:
    """Return the entries, valid or not, for each digest, and the keys that those entries reveal."""
    c = entries.c
    query = select(*_RELATED_COLUMNS, c.hlo).where(
        one_of(connection, c.digest, digests), of_namespace(namespace)
    )
    related = defaultdict(list)
    keys = {}
    for row in await connection.execute(
        union_all(*(query.where(condition) for condition in digest_index_conditions()))
    ):
        related[row.digest].append(_related_entry(row))
        if row.device is not None:
            keys[row.digest] = Key(row.device, row.hlo, parse_version(row.version), row.kind)
    return related, keys


async def add(connection: AsyncConnection, records: Iterable[MissRecord]) -> None:
    # Sorted, so that overlapping batches lock rows in the same order.
    remaining = iter(sorted(records, key=attrgetter("namespace", "digest")))
    while rows := [record._asdict() for record in islice(remaining, _BATCH_RECORDS)]:
        statement, parameters = insert_statement(connection, misses, rows)
        old = misses.c
        new = statement.excluded
        later = new.last_at >= old.last_at
        # A miss by digest must not overwrite the reason that an earlier miss by key provided.
        use_new_reason = (later & (new.reason != "unknown")) | (old.reason == "unknown")
        # The key was written and invalidated in between, so the earlier misses no longer count.
        restart_count = later & (new.reason == "invalidated") & new.nearest.is_distinct_from(old.nearest)
        changes: dict[str, ColumnElement[Any]] = {
            **{name: case((restart_count, new[name]), else_=old[name] + new[name]) for name in _COUNTERS},
            "stamped": old.stamped & new.stamped,
            "first_at": case(
                (restart_count | (new.first_at < old.first_at), new.first_at), else_=old.first_at
            ),
            "last_at": case((later, new.last_at), else_=old.last_at),
            **{name: case((use_new_reason, new[name]), else_=old[name]) for name in ("reason", "nearest")},
            **{name: func.coalesce(old[name], new[name]) for name in ("kind", "device", "hlo", "version")},
        }
        upsert = statement.on_conflict_do_update(index_elements=misses.primary_key.columns, set_=changes)
        await connection.execute(upsert, parameters)


async def add_counts(connection: AsyncConnection, counts: Mapping[MissBucket, Sequence[int]]) -> None:
    await increment_rows(connection, miss_counts, counts)


async def key_of(connection: AsyncConnection, namespace_name: str, digest: str) -> Key | None:
    """Return the key that a recorded miss has for this digest, if any."""
    c = misses.c
    query = select(c.device, c.hlo, c.version, c.kind).where(
        c.namespace == namespace_name, c.digest == digest, c.hlo.is_not(None)
    )
    row = (await connection.execute(query)).first()
    return Key(row.device, row.hlo, parse_version(row.version), row.kind) if row else None


def _most_wanted_first(times: ColumnElement[Any], cost: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    return [cost.desc(), times.desc(), misses.c.last_at.desc(), misses.c.digest]


def _is_obsolete(namespace: Namespace) -> ColumnElement[bool]:
    """Match the misses that were written since, and those whose lookups now ask for another version."""
    return (misses.c.stamped & (misses.c.version != str(namespace.version))) | _was_written(namespace)


def _was_written(namespace: Namespace) -> ColumnElement[bool]:
    """Match the misses whose key has a valid entry, or has been written since it last missed."""
    c = entries.c
    same_digest = select(c.sequence).where(c.digest == misses.c.digest, of_namespace(namespace))
    valid = (c.generation + 0 == namespace.generation) & c.invalidated_at.is_(None)
    satisfies_miss = valid | (c.created_at > misses.c.last_at)
    return or_(
        *(has_rows(same_digest.where(condition, satisfies_miss)) for condition in digest_index_conditions())
    )


async def most_missed(
    connection: AsyncConnection,
    namespace_name: str,
    namespace: Namespace | None,
    entry_filter: EntryFilter,
    reason: Reason | None,
    *,
    bucket_seconds: int,
    skip: int,
    limit: int,
) -> list[MissRecord]:
    """Return the misses with their counts for the filter's label and window, the most wanted first."""
    c = misses.c
    query = select(misses).where(c.namespace == namespace_name)
    counters: list[ColumnElement[Any]] = [c[name] for name in _COUNTERS]
    if entry_filter.since is not None or entry_filter.labels:
        in_window = _counts_in_window(namespace_name, entry_filter, bucket_seconds)
        query = query.join(in_window, in_window.c.digest == c.digest)
        # A record's own totals are exact if all of its misses are in the window.
        is_whole = c.first_at >= entry_filter.since if not entry_filter.labels else false()
        counters = [
            case((is_whole | (in_window.c[name] > c[name]), c[name]), else_=in_window.c[name])
            for name in _COUNTERS
        ]
    for column, values in (
        (c.digest, entry_filter.digests),
        (c.device, entry_filter.devices),
        *((c[part], [value]) for part in ("version", "kind") if (value := getattr(entry_filter, part))),
        (c.reason, reason and [reason]),
    ):
        query = query.where(column.in_(values)) if values else query
    if entry_filter.since is not None:
        query = query.where(c.last_at >= entry_filter.since)
    if namespace:
        query = query.where(~_is_obsolete(namespace))
    query = query.add_columns(*counters).order_by(*_most_wanted_first(*counters))
    return [
        MissRecord(*fields)._replace(times=times, tuning_milliseconds=cost)
        for *fields, times, cost in await connection.execute(query.offset(skip).limit(limit))
    ]


def _counts_in_window(namespace_name: str, entry_filter: EntryFilter, bucket_seconds: int) -> Subquery:
    c = miss_counts.c
    since = int(entry_filter.since.timestamp()) if entry_filter.since else 0
    label = "".join(f"{name}={value}" for name, value in entry_filter.labels.items())
    query = select(c.digest, *(cast(func.sum(c[name]), BigInteger).label(name) for name in _COUNTERS)).where(
        c.namespace == namespace_name,
        c.label == label,
        c.seconds == bucket_seconds,
        c.start > since - bucket_seconds,
    )
    return query.group_by(c.digest).subquery()


async def recorded_digests(
    connection: AsyncConnection, namespace_name: str, digests: Sequence[str]
) -> dict[str, bool]:
    """Return those of the digests that have a record, each with whether the record has the key's text."""
    c = misses.c
    query = select(c.digest, c.hlo.is_not(None)).where(
        c.namespace == namespace_name, one_of(connection, c.digest, digests)
    )
    return {digest: bool(has_text) for digest, has_text in await connection.execute(query)}


async def space_used(connection: AsyncConnection, namespace_name: str | None) -> tuple[int, int]:
    """Count the records and the bytes of their keys. None means all the namespaces that do not exist."""
    c = misses.c
    condition = (
        c.namespace == namespace_name if namespace_name else c.namespace.not_in(select(namespaces.c.name))
    )
    text_bytes = func.sum(sizes.bytes_of(is_postgres(connection), c.hlo))
    count, size = (await connection.execute(select(func.count(), text_bytes).where(condition))).one()
    return count, int(size or 0)


async def keep_most_missed(
    connection: AsyncConnection, namespace_name: str, namespace: Namespace | None, limit: int
) -> None:
    """Delete the misses of keys that were written since, and then all but the `limit` most wanted."""
    recorded = select(misses.c.digest).where(misses.c.namespace == namespace_name)
    written = [recorded.where(_is_obsolete(namespace))] if namespace else []
    order = _most_wanted_first(misses.c.times, misses.c.tuning_milliseconds)
    for obsolete in (*written, recorded.order_by(*order).offset(limit)):
        digests = (await connection.execute(obsolete)).scalars().all()
        # Locked rows are skipped, so that this can neither wait nor deadlock.
        unlocked = recorded.where(one_of(connection, misses.c.digest, digests)).with_for_update(
            skip_locked=True
        )
        await connection.execute(
            delete(misses).where(misses.c.namespace == namespace_name, misses.c.digest.in_(unlocked))
        )
