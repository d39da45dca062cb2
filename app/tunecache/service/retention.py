"""Deletes expired data, in batches small enough not to block requests. It never deletes a valid entry."""

import logging
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, Table

from tunecache.core.namespaces import HISTORY_KEPT_FOR
from tunecache.service.namespaces import require_namespace
from tunecache.service.periodic import in_turns
from tunecache.service.statistics import misses, rollups
from tunecache.service.sync import snapshots
from tunecache.store import tables
from tunecache.store.bulk import delete_batch
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import namespaces, retention
from tunecache.store.queries.misses import keep_most_missed

_BATCH_ENTRIES = 1000

log = logging.getLogger(__name__)


async def purge_entries(database: Database) -> bool:
    """Delete one batch of invalidated entries from each namespace, and return whether more may remain."""
    before = datetime.now(UTC) - HISTORY_KEPT_FOR
    async with database.connect() as connection:
        namespace_names = await retention.namespaces_to_purge(connection, before)

    async def purge(namespace_name: str) -> bool:
        async with database.transaction() as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            count = await retention.purge_entries(connection, namespace, before, _BATCH_ENTRIES)
        log.debug("Purged %d invalidated entries of namespace %s.", count, namespace_name)
        return True

    return await in_turns(namespace_names, purge)


async def purge_records(database: Database) -> bool:
    """Delete one batch from each of the other tables, and return whether more may remain."""
    has_more = False
    for table, expired in (*_expired_rows(datetime.now(UTC)), *retention.orphaned_rows()):
        async with database.transaction() as connection:
            has_more |= await delete_batch(connection, table, expired)
    return await _trim_misses(database) | has_more


def _expired_rows(now: datetime) -> list[tuple[Table, ColumnElement[bool]]]:
    """Return each table whose rows expire, with the condition that matches the expired ones."""
    bookkeeping = now - timedelta(seconds=rollups.KEPT_SECONDS[rollups.HOUR])
    cutoffs = (
        (tables.misses.c.last_at, now - misses.KEPT_FOR),
        (tables.snapshots.c.expires_at, now - snapshots.REMEMBERED_AFTER_EXPIRY),
        (tables.write_receipts.c.expires_at, now),
        (tables.sign_ins.c.expires_at, now),
        (tables.statistics_batches.c.saved_at, bookkeeping),
        (tables.statistics_values.c.day, int(bookkeeping.timestamp()) - rollups.DAY),
    )
    expired = [(column.table, column < cutoff) for column, cutoff in cutoffs]
    for table, kept_seconds in (
        (tables.statistics, rollups.KEPT_SECONDS),
        (tables.miss_counts, misses.COUNTS_KEPT_SECONDS),
    ):
        for seconds, kept in kept_seconds.items():
            start = int(now.timestamp()) - kept - seconds
            expired.append((table, (table.c.seconds == seconds) & (table.c.start < start)))
    return expired


async def _trim_misses(database: Database) -> bool:
    keys, counts = tables.misses.c, tables.miss_counts.c

    async def trim_keys(namespace_name: str) -> None:
        async with database.transaction() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            await keep_most_missed(connection, namespace_name, namespace, misses.MAX_LISTED)

    async def trim_counts(namespace_name: str) -> None:
        async with database.transaction(SCAN_SECONDS) as connection:
            owned = counts.namespace == namespace_name
            await retention.keep_newest(connection, counts.start, owned, misses.MAX_COUNT_ROWS)

    async with database.connect(SCAN_SECONDS) as connection:
        many_keys = await retention.owners_with_rows(connection, keys.namespace, over=misses.MAX_LISTED)
        many_counts = await retention.owners_with_rows(
            connection, counts.namespace, over=misses.MAX_COUNT_ROWS
        )
    return await in_turns(many_keys, trim_keys) | await in_turns(many_counts, trim_counts)
