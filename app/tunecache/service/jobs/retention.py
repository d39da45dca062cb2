"""Bounds the job records by age, by number in a namespace, and by size for each token."""

from datetime import UTC, datetime, timedelta

from tunecache.core.errors import QuotaError
from tunecache.core.tokens import Token
from tunecache.service.settings import Settings
from tunecache.store import tables
from tunecache.store.bulk import delete_batch
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import jobs, retention

KEPT_FOR = timedelta(days=35)
MAX_COUNTED_RANKS = 100_000  # The limit applies to each token.

_READ_TOKEN_SHARE = 32  # A read token is often given to code that nobody has reviewed.
_BATCH_JOBS = 500
_EVICTION_BATCHES = (2, 8, 32, 128, 512)  # A report adds little, so deleting a few jobs is usually enough.


async def make_room(database: Database, caller: Token, settings: Settings, *, keep: str) -> None:
    """Delete the token's own oldest jobs until it is within its budget, or else raise QuotaError."""
    budget = settings.max_job_bytes // (1 if caller.has("write") else _READ_TOKEN_SHARE)
    for batch in _EVICTION_BATCHES:
        async with database.connect() as connection:
            if await jobs.bytes_of(connection, caller.name) < budget:
                return
        async with database.transaction() as connection:
            namespace_name = await jobs.largest_namespace_of(connection, caller.name) or ""
            await jobs.delete_oldest(connection, caller.name, namespace_name, batch, keep=keep)
    raise QuotaError(
        f"the jobs of token {caller.name} take more than its limit of {budget:,} bytes, so this report is "
        "not recorded. Raise TUNECACHE_MAX_JOB_BYTES on the server."
    )


async def purge_jobs(database: Database, settings: Settings) -> bool:
    """Delete one batch of expired jobs, and one from each full namespace. Return whether more may remain."""
    async with database.transaction() as connection:
        deleted = [await jobs.delete_expired(connection, datetime.now(UTC) - KEPT_FOR, _BATCH_JOBS)]
        counts = await jobs.counts_by_namespace(connection, over=settings.max_jobs)
    for namespace_name, count in counts.items():
        # The token with the most jobs loses its oldest, so that it cannot push out those of the others.
        async with database.transaction() as connection:
            reporter = await jobs.busiest_reporter_in(connection, namespace_name) or ""
            excess = min(count - settings.max_jobs, _BATCH_JOBS)
            deleted.append(await jobs.delete_oldest(connection, reporter, namespace_name, excess))
    return _BATCH_JOBS in deleted


async def purge_counted_ranks(database: Database) -> bool:
    """Delete a batch of expired totals, and each token's excess. Return whether more may remain."""
    c = tables.counted_ranks.c
    expired = c.updated_at < datetime.now(UTC) - KEPT_FOR
    async with database.transaction() as connection:
        has_more = await delete_batch(connection, tables.counted_ranks, expired)
    async with database.connect(SCAN_SECONDS) as connection:
        reporters = await retention.owners_with_rows(connection, c.reporter, over=MAX_COUNTED_RANKS)
    for reporter in reporters:
        async with database.transaction(SCAN_SECONDS) as connection:
            await retention.keep_newest(connection, c.updated_at, c.reporter == reporter, MAX_COUNTED_RANKS)
    return has_more
