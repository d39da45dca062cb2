"""Deletes expired data, in batches small enough not to block requests. It never deletes a valid entry."""

import logging
from datetime import UTC, datetime, timedelta

from tunecache.core.namespaces import HISTORY_KEPT_FOR
from tunecache.service.namespaces import require_namespace
from tunecache.service.periodic import in_turns
from tunecache.service.statistics import misses, rollups
from tunecache.service.sync import snapshots
from tunecache.store import tables
from tunecache.store.bulk import delete_batch
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import namespaces, retention
from tunecache.store.queries.misses import keep_most_missed, keep_newest_counts, namespaces_with_rows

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
    now = datetime.now(UTC)
    cutoffs = retention.Cutoffs(
        now,
        statistics_bookkeeping=now - timedelta(seconds=rollups.KEPT_SECONDS[rollups.HOUR]),
        misses=now - misses.KEPT_FOR,
        snapshots=now - snapshots.REMEMBERED_AFTER_EXPIRY,
        statistics={
            seconds: int(now.timestamp()) - kept - seconds for seconds, kept in rollups.KEPT_SECONDS.items()
        },
        miss_counts={
            seconds: int(now.timestamp()) - kept - seconds
            for seconds, kept in misses.COUNTS_KEPT_SECONDS.items()
        },
    )
    for table, expired in retention.expired_rows(cutoffs):
        async with database.transaction() as connection:
            has_more |= await delete_batch(connection, table, expired)
    return await _trim_misses(database) | has_more


async def _trim_misses(database: Database) -> bool:
    async def trim_keys(namespace_name: str) -> None:
        async with database.transaction() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            await keep_most_missed(connection, namespace_name, namespace, misses.MAX_LISTED)

    async def trim_counts(namespace_name: str) -> None:
        async with database.transaction(SCAN_SECONDS) as connection:
            await keep_newest_counts(connection, namespace_name, misses.MAX_COUNT_ROWS)

    async with database.connect(SCAN_SECONDS) as connection:
        many_keys = await namespaces_with_rows(connection, tables.misses, over=misses.MAX_LISTED)
        many_counts = await namespaces_with_rows(connection, tables.miss_counts, over=misses.MAX_COUNT_ROWS)
    return await in_turns(many_keys, trim_keys) | await in_turns(many_counts, trim_counts)
