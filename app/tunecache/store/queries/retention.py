"""Statements that delete expired data in batches."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, delete, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.namespaces import Namespace
from tunecache.store import tables
from tunecache.store.bulk import delete_batch, has_rows, one_of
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


def orphaned_rows() -> list[tuple[Table, ColumnElement[bool]]]:
    """Return each table that has rows which nothing refers to any more, with the condition for those."""
    counts, inventory, blocks = tables.statistics.c, tables.inventory.c, tables.entry_blocks.c
    recent = tables.statistics.alias().c
    recently_counted = select(recent.start).where(recent.namespace == counts.namespace, recent.seconds > 0)
    # These are the all-time totals of a namespace that was looked up but never created.
    never_created = (counts.seconds == 0) & counts.namespace.not_in(select(namespaces.c.name))
    ended = inventory.generation.not_in(select(namespaces.c.generation))
    has_blocks = has_rows(select(blocks.block).where(blocks.generation == inventory.generation))
    return [
        (tables.statistics, never_created & ~has_rows(recently_counted)),
        (tables.entry_blocks, blocks.generation.in_(select(inventory.generation).where(ended))),
        (tables.inventory, ended & ~has_blocks),
    ]


async def owners_with_rows(connection: AsyncConnection, owner: Column[Any], *, over: int) -> Sequence[str]:
    """Return the namespaces or tokens, as the column `owner` names them, that have too many rows."""
    return (
        (await connection.execute(select(owner).group_by(owner).having(func.count() > over))).scalars().all()
    )


async def keep_newest(
    connection: AsyncConnection, time: Column[Any], owned: ColumnElement[bool], limit: int
) -> None:
    """Delete the `owned` rows that come after the `limit` newest, by the column `time`."""
    times = select(time).where(owned).order_by(time.desc())
    cutoff = (await connection.execute(times.offset(limit).limit(1))).scalar()
    while cutoff is not None and await delete_batch(connection, time.table, owned, time <= cutoff):
        pass
