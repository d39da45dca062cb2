"""Stores and counts usage reports.

A job reads its own local cache of the entries, so only the job itself can say what hit and what missed.
"""

import logging
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.durations import milliseconds
from tunecache.core.errors import RateLimitedError, UnavailableError
from tunecache.core.keys import Key, digest_of
from tunecache.core.limits import MIB
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import registry
from tunecache.service import threads
from tunecache.service.periodic import in_turns
from tunecache.service.statistics import misses, rollups
from tunecache.service.statistics.miss_reasons import Miss
from tunecache.service.statistics.rollups import CounterDeltas, TrafficSource
from tunecache.store import outages
from tunecache.store.database import Database
from tunecache.store.queries import usage
from tunecache.store.queries.usage import UsageReport as UsageReport

KEPT_FOR = timedelta(days=35)

# One transaction counts this many reports, or fewer if they have this many bytes.
_BATCH_REPORTS = 50
_BATCH_BYTES = 256 << 10
_COUNTING_SECONDS = 0.5
# A token may have this much waiting to be counted, where each report counts as at least the smaller size.
_MAX_WAITING_BYTES = 32 * MIB
_MIN_REPORT_BYTES = 4 << 10
# A job reports a bare digest only for the kind whose entries can be known by digest alone.
_KIND_OF_BARE_DIGEST = next(kind.name for kind in registry.KINDS if kind.digest_only)

log = logging.getLogger(__name__)


class UsageService:
    """Accepts the usage reports of jobs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def record(self, report: UsageReport) -> None:
        """Store a report once, however often it is sent. `count_pending` later adds it to the statistics."""
        size = max(len(to_json([report.counts, report.missed])), _MIN_REPORT_BYTES)
        async with self._database.transaction() as connection:
            if await usage.uncounted_bytes(connection, report.reporter) >= _MAX_WAITING_BYTES:
                error = RateLimitedError(
                    f"token {report.reporter} has its limit of {_MAX_WAITING_BYTES // MIB} MiB of usage "
                    "reports waiting to be counted. Try again shortly."
                )
                error.retry_seconds = 10
                raise error
            await usage.insert_once(connection, report, size)


async def count_pending(database: Database) -> bool:
    """Add waiting reports to the statistics for a short time, and return whether more may be waiting."""
    until = time.monotonic() + _COUNTING_SECONDS
    while time.monotonic() < until:
        async with database.connect() as connection:
            namespace_names = await usage.namespaces_with_uncounted(connection)
        if not await in_turns(namespace_names, partial(_count_batch, database)):
            return False
    return True


async def _count_batch(database: Database, namespace_name: str) -> bool:
    async with database.transaction() as connection:
        reports, has_more = await usage.take_uncounted(
            connection, namespace_name, _BATCH_REPORTS, _BATCH_BYTES, datetime.now(UTC)
        )
        try:
            async with connection.begin_nested():
                await _count(connection, reports)
        except Exception as error:
            if isinstance(error, UnavailableError) or outages.is_outage(error):
                raise
            log.exception("Skipped %d usage reports of namespace %s.", len(reports), namespace_name)
    return has_more


async def _count(connection: AsyncConnection, reports: list[UsageReport]) -> None:
    deltas_by_time = defaultdict[datetime, CounterDeltas](CounterDeltas)
    records: list[misses.CountedMiss] = []
    for report in reports:
        began_at = report.began_at or report.created_at
        deltas, missed = await threads.run(_split, report, began_at)
        by_reason, report_records = await misses.summarize(connection, missed)
        deltas_by_time[began_at].update(deltas + by_reason)
        records += report_records
    await rollups.add(connection, deltas_by_time)
    await misses.save(connection, records)


def _split(report: UsageReport, began_at: datetime) -> tuple[CounterDeltas, misses.MissCounts]:
    """Split a report into aggregate counts and individually reported misses."""
    source = TrafficSource(report.namespace, tuple(report.labels.items()), report.reporter)
    deltas = CounterDeltas()
    unlisted = Counter[KeyDimensions]()  # This counts the misses whose keys the report does not list.
    for count in report.counts:
        group = KeyDimensions(count["kind"], count["device"] or "", str(count["version"] or ""))
        if report.hits_known:
            deltas[source, group, "warm_hits" if report.warm else "local"] += count["hits"]
        if report.hits_known and not report.warm:
            deltas[source, group, "timed_hits"] += count.get("timed_hits", 0)
            deltas[source, group, "saved_milliseconds"] += milliseconds(count.get("saved_seconds", 0))
        if report.warm:
            deltas[source, group, "warm_misses"] += count["misses"]
        else:
            unlisted[group] += count["misses"]
            deltas[source, group, "unrated_misses"] += 0 if report.hits_known else count["misses"]
    missed = misses.MissCounts()
    # The times are kept apart from the keys, since a replica of the first release may count this report.
    times = {digest: seconds for count in report.counts for digest, seconds in count.get("tuned", {}).items()}
    for listed in report.missed or ():
        key = None if isinstance(listed, str) else Key(**listed)
        group = KeyDimensions.of(key, _KIND_OF_BARE_DIGEST)
        if unlisted[group]:
            unlisted[group] -= 1
            digest = digest_of(key or str(listed))
            miss = Miss(
                digest, key, used_default_version=False, at=began_at, tuning_seconds=times.get(digest)
            )
            missed[source, group, miss] += 1
    deltas.update({(source, group, "unknown"): count for group, count in unlisted.items()})
    return deltas, missed
