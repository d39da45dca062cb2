"""Records and reads a namespace's history: the changes that ended its epochs.

A change that has no filter counts as matching every entry. That is true of a bump and a restore, of a change
from before migration 0004, and of one that has been purged.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import facets
from tunecache.core.entries import EntryFilter
from tunecache.core.namespaces import HISTORY_KEPT_FOR, Namespace, new_epoch
from tunecache.store.bulk import insert_rows, one_of
from tunecache.store.queries import audit, namespaces
from tunecache.store.tables import invalidation_facets, invalidations

# A migration records `reject` for the entries that fail a new check. That cannot be undone.
Action = Literal["bump", "invalidate", "reject", "replace", "restore", "undo"]

# A replacement or an undo leaves every key with a winner, so it makes no write outdated.
MATCHES_NOTHING = EntryFilter(digests=())

_BATCH_FACETS = 5000
_TIME_FIELDS = ("since", "until")


class RecordedChange(NamedTuple):
    """One change in a namespace's history."""

    sequence: int
    action: Action
    version: int  # This is the namespace's version after the change.
    created_at: datetime
    undone: bool
    purged: bool

    @property
    def is_kept(self) -> bool:
        """Whether every entry that the change removed is still stored."""
        return not self.purged and self.created_at > datetime.now(UTC) - HISTORY_KEPT_FOR


_CHANGE_COLUMNS = [invalidations.c[name] for name in RecordedChange._fields]


async def start_epoch(
    connection: AsyncConnection,
    namespace: Namespace,
    action: Action,
    *,
    actor: str,
    now: datetime,
    reason: str | None = None,
    entries: int | None = None,
    entry_filter: EntryFilter | None = None,
    details: Mapping[str, object] | None = None,
) -> Namespace:
    """Give the locked namespace a new epoch, and record why. A bump also ends its generation.

    A bump and the invalidation of a writer retire all artifacts. So does a restore, since the backup may hold
    some that were retired after it.

    The change and its audit event get the same time, by which one is found from the other.
    """
    change = await namespaces.next_change(connection)
    ended_epoch = namespace.epoch
    namespace = replace(namespace, epoch=new_epoch(), epoch_started_at=now, sequence=namespace.sequence + 1)
    if action == "bump":
        namespace = replace(namespace, generation=change, bumped_at_sequence=namespace.sequence)
    if action in ("bump", "restore") or (entry_filter and entry_filter.writer is not None):
        namespace = replace(namespace, code_epoch=new_epoch())
    await connection.execute(
        insert(invalidations).values(
            namespace_id=namespace.id,
            sequence=namespace.sequence,
            action=action,
            version=namespace.version,
            entries=entries,
            actor=actor,
            reason=reason,
            created_at=now,
            ended_epoch=ended_epoch,
            # The digests are stored as the filter's facets.
            entry_filter=entry_filter and filter_fields(replace(entry_filter, digests=None)),
        )
    )
    facet_rows = (
        {"namespace_id": namespace.id, "facet": facet, "sequence": namespace.sequence}
        for facet in (facets.of_filter(entry_filter) if entry_filter else ())
    )
    await insert_rows(connection, invalidation_facets, facet_rows)
    details = {"version": namespace.version, "entries": entries, **(details or {})}
    event = audit.AuditEvent(
        created_at=now, namespace=namespace.name, action=action, actor=actor, reason=reason, details=details
    )
    await audit.record(connection, event)
    return await namespaces.save(connection, namespace, change)


def filter_fields(entry_filter: EntryFilter) -> dict[str, object]:
    """Return the conditions of a filter as JSON."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in asdict(entry_filter).items()
        if value or value == ""
    }


def _filter_from_fields(fields: dict[str, Any]) -> EntryFilter:
    times: dict[str, Any] = {
        name: datetime.fromisoformat(fields[name]) for name in _TIME_FIELDS if name in fields
    }
    return EntryFilter(**fields | times)


async def start_of_epoch(
    connection: AsyncConnection, namespace: Namespace, epoch: str, *, skip_undone: bool = False
) -> int | None:
    """Return the sequence number at which an ended epoch began.

    Return None if the epoch is unknown, or if any change since then counts as matching every entry.
    """
    c = invalidations.c
    # Adding 0 stops the database from reading the namespace's whole history through the primary key.
    ended = select(c.sequence).where(c.ended_epoch == epoch, c.namespace_id + 0 == namespace.id)
    end = (await connection.execute(ended)).scalar()
    if end is None:
        return None
    previous = await last_before(connection, namespace, end)
    start = previous.sequence if previous else 0
    return start if await is_narrow_after(connection, namespace, start, skip_undone=skip_undone) else None


async def epochs_before_removals(
    connection: AsyncConnection, namespace: Namespace, epochs: Collection[str]
) -> set[str]:
    """Return the epochs that are this namespace's, and that a bump or an invalidation has followed."""
    c = invalidations.c
    removals = _changes(namespace, c.action.in_(("bump", "invalidate", "reject")), ~c.undone)
    last = await _first(connection, removals.order_by(c.sequence.desc()))
    if last is None:
        return set()
    ended = select(c.ended_epoch).where(
        one_of(connection, c.ended_epoch, list(epochs)),
        c.namespace_id + 0 == namespace.id,
        c.sequence <= last.sequence,
    )
    return set((await connection.execute(ended)).scalars())


async def is_narrow_after(
    connection: AsyncConnection, namespace: Namespace, sequence: int, *, skip_undone: bool = False
) -> bool:
    """Return whether it is known exactly what each change after `sequence` matched and removed."""
    c = invalidations.c
    later = _changes(namespace, c.sequence > sequence).order_by(c.sequence)
    if skip_undone:
        later = later.where(~c.undone)
    oldest = await _first(connection, later)
    if oldest is None:
        return True
    return oldest.is_kept and await _first(connection, later.where(c.entry_filter.is_(None))) is None


async def invalidated_a_writer(connection: AsyncConnection, namespace: Namespace, *, after: int) -> bool:
    """Return whether a change after a sequence number named a writer, even if it has been undone."""
    c = invalidations.c
    query = _changes(namespace, c.sequence > after, c.entry_filter["writer"].as_string().is_not(None))
    return await _first(connection, query) is not None


async def epoch_at(connection: AsyncConnection, namespace: Namespace, sequence: int) -> str:
    """Return the epoch that was current at a sequence number, after which all changes must be narrow."""
    c = invalidations.c
    later = select(c.ended_epoch).where(c.namespace_id == namespace.id, c.sequence > sequence)
    return (await connection.execute(later.order_by(c.sequence).limit(1))).scalar() or namespace.epoch


async def filters_after(
    connection: AsyncConnection, namespace: Namespace, sequence: int, wanted_facets: Sequence[str]
) -> dict[str, list[EntryFilter]]:
    """Return, for each facet, the distinct filters of the changes after `sequence` that are not undone."""
    c = invalidation_facets.c
    stored_filter = select(invalidations.c.entry_filter).where(
        invalidations.c.namespace_id == c.namespace_id,
        invalidations.c.sequence == c.sequence,
        ~invalidations.c.undone,
    )
    query = select(c.facet, stored_filter.scalar_subquery()).distinct()
    query = query.where(c.namespace_id == namespace.id, c.sequence > sequence)
    by_facet = defaultdict(list)
    for start in range(0, len(wanted_facets), _BATCH_FACETS):
        batch = query.where(one_of(connection, c.facet, wanted_facets[start : start + _BATCH_FACETS]))
        for facet, fields in await connection.execute(batch):
            if fields is not None:
                by_facet[facet].append(_filter_from_fields(fields))
    return dict(by_facet)


async def last_before(
    connection: AsyncConnection, namespace: Namespace, sequence: int, *, action: Action | None = None
) -> RecordedChange | None:
    c = invalidations.c
    query = _changes(namespace, c.sequence < sequence).order_by(c.sequence.desc())
    return await _first(connection, query if action is None else query.where(c.action == action))


async def last_removal(connection: AsyncConnection, namespace: Namespace) -> RecordedChange | None:
    """Return the last bump or invalidation that is not known to have removed nothing."""
    c = invalidations.c
    removes = c.action.in_(("bump", "invalidate")) & (c.entries.is_(None) | (c.entries > 0))
    return await _first(connection, _changes(namespace, removes).order_by(c.sequence.desc()))


async def last_that_removed_everything(
    connection: AsyncConnection, namespace: Namespace, after: int
) -> RecordedChange | None:
    """Return the last bump or unfiltered invalidation after a sequence number that has not been undone."""
    c = invalidations.c
    query = _changes(namespace, c.sequence > after, c.entry_filter.is_(None), ~c.undone)
    query = query.where(c.action.in_(("bump", "invalidate")))
    return await _first(connection, query.order_by(c.sequence.desc()))


async def last_standing_invalidation(
    connection: AsyncConnection, namespace: Namespace
) -> RecordedChange | None:
    c = invalidations.c
    query = _changes(namespace, c.action == "invalidate", ~c.undone)
    return await _first(connection, query.order_by(c.sequence.desc()))


async def made_at(
    connection: AsyncConnection, namespace: Namespace, times: Collection[datetime]
) -> dict[datetime, RecordedChange]:
    """Return the changes that were made at these times, which are those of their audit events."""
    rows = await connection.execute(_changes(namespace, invalidations.c.created_at.in_(times)))
    return {row.created_at: RecordedChange._make(row) for row in rows}


async def mark_undone(connection: AsyncConnection, namespace: Namespace, sequence: int) -> None:
    c = invalidations.c
    await connection.execute(
        update(invalidations)
        .where(c.namespace_id == namespace.id, c.sequence == sequence)
        .values(undone=True)
    )


async def purge(connection: AsyncConnection, namespace: Namespace, before: datetime) -> None:
    """Forget the filters of the changes before a time. Call this before deleting what they removed."""
    c = invalidations.c
    expired = (c.namespace_id == namespace.id, c.created_at < before, ~c.purged)
    last = (await connection.execute(select(func.max(c.sequence)).where(*expired))).scalar()
    if last is None:
        return
    await connection.execute(
        update(invalidations)
        .where(c.namespace_id == namespace.id, c.sequence <= last, ~c.purged)
        .values(purged=True, entry_filter=None)
    )
    await connection.execute(
        delete(invalidation_facets).where(
            invalidation_facets.c.namespace_id == namespace.id, invalidation_facets.c.sequence <= last
        )
    )


async def between(
    connection: AsyncConnection, namespace: Namespace, since: datetime, until: datetime, limit: int
) -> list[tuple[datetime, str, int]]:
    """Return (time, action, version) for the last `limit` changes in the period, oldest first.

    If there are more, the bumps are kept before any other change.
    """
    c = invalidations.c
    query = _changes(namespace, c.created_at >= since, c.created_at < until)
    rows = await connection.execute(query.order_by(c.action != "bump", c.sequence.desc()).limit(limit))
    return [(row.created_at, row.action, row.version) for row in sorted(rows, key=lambda row: row.sequence)]


async def last_version_changes(
    connection: AsyncConnection, namespace: Namespace, limit: int
) -> list[RecordedChange]:
    """Return the last `limit` bumps and undos, oldest first. Only these can change the version."""
    c = invalidations.c
    query = _changes(namespace, c.action.in_(("bump", "undo"))).order_by(c.sequence.desc())
    return [RecordedChange._make(row) for row in await connection.execute(query.limit(limit))][::-1]


async def first_bump_after(
    connection: AsyncConnection, namespace: Namespace, sequence: int
) -> RecordedChange | None:
    c = invalidations.c
    query = _changes(namespace, c.sequence > sequence, c.action == "bump")
    return await _first(connection, query.order_by(c.sequence))


def _changes(namespace: Namespace, *conditions: ColumnElement[bool]) -> Select[Any]:
    return select(*_CHANGE_COLUMNS).where(invalidations.c.namespace_id == namespace.id, *conditions)


async def _first(connection: AsyncConnection, query: Select[Any]) -> RecordedChange | None:
    row = (await connection.execute(query.limit(1))).first()
    return RecordedChange._make(row) if row else None
