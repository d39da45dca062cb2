"""Statements that delete expired data in batches."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, delete, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.namespaces import Namespace
from tunecache.store import tables
from tunecache.store.bulk import has_rows, one_of
from tunecache.store.queries import history, similarity
from tunecache.store.queries.filters import digest_index_conditions, last_bump, of_namespace
from tunecache.store.tables import conflicts, entries, namespaces, toolchain_keys


async def namespaces_to_purge(connection: AsyncConnection, before: datetime) -> set[str]:
    """Return the names of the namespaces that have entries invalidated before this time."""
    c = entries.c
    oldest = select(func.min(c.sequence)).where(c.namespace_id == namespaces.c.id).scalar_subquery()
    marked = select(c.namespace_id).where(c.invalidated_at < before).order_by(c.invalidated_at).limit(1000)
    due = or_(oldest < last_bump(namespaces.c.id, before).scalar_subquery(), namespaces.c.id.in_(marked))
    return set((await connection.execute(select(namespaces.c.name).where(due))).scalars())


async def purge_entries(
    connection: AsyncConnection, namespace: Namespace, before: datetime, limit: int
) -> int:
    """Delete up to `limit` entries of the locked namespace that were invalidated before this time."""
    c = entries.c
    bump = (await connection.execute(last_bump(namespace.id, before))).scalar_one()
    rows = select(c.sequence, c.digest, c.hlo).limit(limit)
    bumped = rows.where(c.namespace_id == namespace.id, c.sequence < bump).order_by(c.sequence)
    marked = rows.where(of_namespace(namespace), c.invalidated_at < before).order_by(c.invalidated_at)
    expired = (await connection.execute(bumped)).all() or (await connection.execute(marked)).all()
    if not expired:
        return 0
    await history.purge(connection, namespace, before)
    sequences = [row.sequence for row in expired]
    for table, column in ((conflicts, conflicts.c.entry_sequence), (entries, c.sequence)):
        await connection.execute(
            delete(table).where(
                table.c.namespace_id == namespace.id,
                column.between(min(sequences), max(sequences)),
                one_of(connection, column, sequences),
            )
        )
    await _delete_toolchain_tags(connection, namespace, [row.digest for row in expired])
    await similarity.progress(connection, namespace, lock=True)
    await similarity.delete_unused(connection, namespace, {row.hlo for row in expired if row.hlo})
    return len(expired)


async def _delete_toolchain_tags(
    connection: AsyncConnection, namespace: Namespace, digests: Sequence[str]
) -> None:
    c = entries.c
    uses = toolchain_keys.c
    same = select(c.sequence).where(c.digest == uses.digest, of_namespace(namespace))
    await connection.execute(
        delete(toolchain_keys).where(
            one_of(connection, uses.digest, digests),
            uses.namespace_id + 0 == namespace.id,
            *(~has_rows(same.where(condition)) for condition in digest_index_conditions()),
        )
    )


class Cutoffs(NamedTuple):
    """The times before which each type of record is deleted."""

    now: datetime
    statistics_bookkeeping: datetime  # This applies to the saved batches, and to the values of each day.
    misses: datetime
    snapshots: datetime
    statistics: Mapping[int, int]  # This maps the seconds that a row covers to a Unix time.
    miss_counts: Mapping[int, int]


def expired_rows(cutoffs: Cutoffs) -> list[tuple[Table, ColumnElement[bool]]]:
    """Return each table with the condition that matches its expired rows."""
    counts = tables.statistics.c
    ended = tables.inventory.c.generation.not_in(select(namespaces.c.generation))
    recent = tables.statistics.alias().c
    recently_counted = select(recent.start).where(recent.namespace == counts.namespace, recent.seconds > 0)
    return [
        (tables.misses, tables.misses.c.last_at < cutoffs.misses),
        *(
            (
                tables.miss_counts,
                (tables.miss_counts.c.seconds == seconds) & (tables.miss_counts.c.start < start),
            )
            for seconds, start in cutoffs.miss_counts.items()
        ),
        (tables.snapshots, tables.snapshots.c.expires_at < cutoffs.snapshots),
        (tables.write_receipts, tables.write_receipts.c.expires_at < cutoffs.now),
        (tables.sign_ins, tables.sign_ins.c.expires_at < cutoffs.now),
        (tables.statistics_batches, tables.statistics_batches.c.saved_at < cutoffs.statistics_bookkeeping),
        (
            tables.statistics_values,
            tables.statistics_values.c.day < int(cutoffs.statistics_bookkeeping.timestamp()) - 86400,
        ),
        *(
            (tables.statistics, (counts.seconds == seconds) & (counts.start < start))
            for seconds, start in cutoffs.statistics.items()
        ),
        # These are the all-time totals of a namespace that was looked up but never created.
        (
            tables.statistics,
            (counts.seconds == 0)
            & counts.namespace.not_in(select(namespaces.c.name))
            & ~has_rows(recently_counted),
        ),
        (
            tables.entry_blocks,
            tables.entry_blocks.c.generation.in_(select(tables.inventory.c.generation).where(ended)),
        ),
        (
            tables.inventory,
            ended
            & ~has_rows(
                select(tables.entry_blocks.c.block).where(
                    tables.entry_blocks.c.generation == tables.inventory.c.generation
                )
            ),
        ),
    ]
