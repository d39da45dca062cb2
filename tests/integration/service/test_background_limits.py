"""Background work is bounded for each caller, and one namespace cannot hold up another's."""

from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from tests.support.inside import keys, write
from tunecache.core.errors import RateLimitedError
from tunecache.hlo.similarity import signatures
from tunecache.service import retention
from tunecache.service.explain import indexer
from tunecache.service.migrations import migrate
from tunecache.service.statistics import misses, usage
from tunecache.service.statistics.recorder import TrafficSource
from tunecache.store import tables
from tunecache.store.database import Database
from tunecache.store.queries import similarity

pytestmark = pytest.mark.anyio


@pytest.fixture
async def database(settings):
    """A database with no replica, so that only the test runs background work."""
    await migrate(settings)
    opened = Database(settings.database_url)
    yield opened
    await opened.close()


def report(namespace_name, number):
    counts = [{"kind": "xla", "device": "gpu", "version": 45, "hits": 1, "misses": 0}]
    now = datetime.now(UTC)
    return usage.UsageReport(
        namespace_name, f"job-{number}", False, True, counts, [], namespace_name, {}, now, now
    )


async def scalar(database, query):
    async with database.connect() as connection:
        return (await connection.execute(query)).scalar()


async def test_token_with_too_many_waiting_reports_is_refused_until_they_are_counted(database, monkeypatch):
    monkeypatch.setattr(usage, "_MAX_WAITING_BYTES", 3 * usage._MIN_REPORT_BYTES)
    service = usage.UsageService(database)
    for number in range(3):
        await service.record(report("noisy", number))
    with pytest.raises(RateLimitedError, match="token noisy"):
        await service.record(report("noisy", 3))
    await service.record(report("quiet", 0))
    while await usage.count_pending(database):
        pass
    await service.record(report("noisy", 3))


async def test_report_that_cannot_be_counted_is_skipped(database, caplog):
    service = usage.UsageService(database)
    await service.record(report("broken", 0)._replace(counts=[{}]))
    await service.record(report("quiet", 0))
    while await usage.count_pending(database):
        pass
    reports, statistics = tables.usage_reports.c, tables.statistics.c
    assert await scalar(database, select(func.count()).where(reports.counted_at.is_(None))) == 0
    assert await scalar(database, select(statistics.local).where(statistics.seconds == 0)) == 1
    assert "Skipped 1 usage reports of namespace broken" in caplog.text


async def test_kernel_that_cannot_be_indexed_is_skipped(replica, monkeypatch, caplog):
    monkeypatch.setattr(signatures, "for_indexing", lambda text: 1 / 0)
    for namespace_name in ("first", "second"):
        await replica.writes.store(namespace_name, write(keys("ab")))
    while await indexer.index_batch(replica.database):
        pass
    async with replica.database.connect() as connection:
        assert not await similarity.unindexed_namespaces(connection)
    assert "Skipped a kernel" in caplog.text


async def test_misses_of_absent_namespaces_share_one_limit_and_counts_are_trimmed(replica, monkeypatch):
    monkeypatch.setattr(misses, "_MAX_RECORDS", 5)
    for namespace_name in ("absent-1", "absent-2", "default"):
        wanted = keys("abcd")
        replica.recorder.lookup(
            TrafficSource(namespace_name), wanted, await replica.reads.lookup(namespace_name, wanted)
        )
        await replica.recorder.save()
    assert await scalar(replica.database, select(func.count()).select_from(tables.misses)) == 5 + 4

    monkeypatch.setattr(misses, "MAX_COUNT_ROWS", 6)
    await retention.purge_records(replica.database)
    rows = select(func.count()).where(tables.miss_counts.c.namespace == "default")
    assert await scalar(replica.database, rows) <= 6
