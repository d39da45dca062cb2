import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select, update

from tests.support.inside import bump, invalidate, keys, write
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import PreconditionError, SnapshotGoneError, UnavailableError
from tunecache.core.statistics import KeyDimensions
from tunecache.core.tokens import ADMIN, Token
from tunecache.service import retention
from tunecache.service.entries.writes import Write
from tunecache.service.jobs.records import JobFilter
from tunecache.service.jobs.reports import JobReport
from tunecache.service.jobs.retention import purge_jobs
from tunecache.service.migrations import migrate
from tunecache.service.replica import open_replica
from tunecache.service.statistics import misses, query, rollups
from tunecache.service.statistics.rollups import CounterDeltas, TrafficSource
from tunecache.service.sync.changes import ChangesRequest, Cursor
from tunecache.store import tables

pytestmark = pytest.mark.anyio


async def rows(replica, table, *where):
    async with replica.database.connect() as connection:
        return (await connection.execute(select(func.count()).select_from(table).where(*where))).scalar_one()


async def age_invalidations(replica, age):
    async with replica.database.transaction() as connection:
        then, marked = datetime.now(UTC) - age, tables.entries.c.invalidated_at.is_not(None)
        for table in (tables.invalidations, tables.audit):
            await connection.execute(update(table).values(created_at=then))
        await connection.execute(update(tables.entries).where(marked).values(invalidated_at=then))


async def purge(replica):
    while await retention.purge_entries(replica.database) | await retention.purge_records(replica.database):
        pass


async def test_entries_are_purged_seven_days_after_they_were_invalidated_and_no_others(replica):
    await replica.writes.store("other", write(keys(range(5))))
    for algorithm in (1, 2):
        await replica.writes.store("default", write(keys(range(2500)), algorithm, toolchain="t"))
    await bump(replica)
    await replica.writes.store("default", write(keys([0, "marked", "recent"])))
    await invalidate(replica, EntryFilter([keys(["marked"])[0].digest]))
    await age_invalidations(replica, timedelta(days=7, minutes=-1))
    await purge(replica)
    assert await rows(replica, tables.entries) == 2508

    await age_invalidations(replica, timedelta(days=7, minutes=1))
    await invalidate(replica, EntryFilter([keys(["recent"])[0].digest]))
    assert await retention.purge_entries(replica.database)
    assert await rows(replica, tables.entries) == 1508
    await purge(replica)
    left = [await rows(replica, table) for table in (tables.entries, tables.conflicts, tables.toolchain_keys)]
    assert left == [7, 0, 1]
    assert (await rows(replica, tables.inventory), await rows(replica, tables.entry_blocks)) == (2, 12)
    assert len((await replica.reads.lookup("default", keys(range(5)))).hits) == 1
    assert len((await replica.reads.lookup("other", keys(range(5)))).hits) == 5


@pytest.mark.parametrize(
    "purged_early", [False, True], ids=["too old", "purged by a replica whose clock is ahead"]
)
async def test_history_that_may_be_incomplete_matches_everything(replica, purged_early):
    namespace = (await replica.writes.store("default", write(keys("ab")))).namespace
    await replica.snapshots.pin("default", "job", ADMIN)
    await invalidate(replica, EntryFilter([keys("a")[0].digest]))
    await age_invalidations(replica, timedelta(days=7, minutes=1))
    if purged_early:
        await purge(replica)
        await age_invalidations(replica, timedelta(0))
        assert await rows(replica, tables.invalidation_facets) == 0

    receipt = await replica.writes.store("default", write(keys("c"), since_epoch=namespace.epoch))
    request = ChangesRequest(Cursor(namespace.epoch, namespace.sequence), EntryFilter(), 10, removals=True)
    assert (receipt.outcomes[0].status, (await replica.changes.since("default", request)).reset) == (
        "outdated",
        True,
    )
    with pytest.raises(SnapshotGoneError):
        await replica.snapshots.pin("default", "job", ADMIN)
    with pytest.raises(PreconditionError, match="7 days"):
        await replica.undo.undo("default", None, actor="test", reason=None)
    assert (
        await replica.audit.undo_states((await replica.audit.page("default", before=None, limit=9)).events)
        == {}
    )


async def test_outcome_of_a_replacement_is_kept_until_it_expires(replica):
    await replica.writes.store("ns", Write([], "admin", {}, replace=True, idempotency_key="key"))
    await retention.purge_records(replica.database)
    assert await rows(replica, tables.write_receipts) == 1
    async with replica.database.transaction() as connection:
        await connection.execute(update(tables.write_receipts).values(expires_at=datetime.now(UTC)))
    await retention.purge_records(replica.database)
    assert await rows(replica, tables.write_receipts) == 0


async def test_replica_purges_by_itself(settings):
    await migrate(settings)
    async with open_replica(settings) as replica:
        await replica.writes.store("default", write(keys(range(2500))))
        await bump(replica)
        await age_invalidations(replica, timedelta(days=8))
    async with open_replica(settings) as replica, asyncio.timeout(50):
        while await rows(replica, tables.entries):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_old_statistics_lose_detail_and_then_expire_but_totals_stay(replica):
    now, counts = datetime.now(UTC), tables.statistics.c
    for name, ages in (("default", (0, 3, 40, 410)), ("never-made", (410,))):
        deltas = CounterDeltas({(TrafficSource(name), KeyDimensions("xla", "gpu", "45"), "memory"): 1})
        async with replica.database.transaction() as connection:
            await rollups.add(connection, {now - timedelta(days=age): deltas for age in ages})
    await purge(replica)
    assert [
        await rows(replica, tables.statistics, counts.seconds == seconds) for seconds in (60, 3600, 86400, 0)
    ] == [1, 2, 3, 1]
    assert await rows(replica, tables.statistics, counts.memory == 4) == 1


async def test_list_of_misses_is_bounded_and_keeps_the_most_frequent(replica, monkeypatch):
    for requested in (keys("abcde"), keys("bcd"), keys("cd")):
        replica.recorder.lookup(
            TrafficSource("default"), requested, await replica.reads.lookup("default", requested)
        )
    await replica.recorder.save()
    await replica.writes.store("default", write(keys("d")))
    monkeypatch.setattr(misses, "MAX_LISTED", 2)
    await purge(replica)
    listed = await replica.misses.most_missed("default", EntryFilter(), None, skip=0, limit=10)
    assert ([miss.hlo for miss in listed.misses], await rows(replica, tables.misses)) == (
        ["hlo c", "hlo b"],
        2,
    )


async def test_counts_whose_commit_was_not_acknowledged_are_counted_once(replica, monkeypatch):
    add = rollups.add

    async def commit_and_fail(connection, deltas_by_time):
        monkeypatch.undo()
        await add(connection, deltas_by_time)
        await connection.exec_driver_sql("COMMIT")
        raise UnavailableError

    monkeypatch.setattr(rollups, "add", commit_and_fail)
    replica.recorder.add(TrafficSource("default"), KeyDimensions(), "memory", 5)
    with pytest.raises(UnavailableError):
        await replica.recorder.save()
    replica.recorder.add(TrafficSource("default"), KeyDimensions(), "memory", 1)
    await replica.recorder.save()
    result = await replica.statistics.query("default", query.StatsQuery())
    assert result.traffic.total.hits == 6


async def test_jobs_expire_and_a_full_namespace_drops_those_of_its_busiest_token(replica):
    async def record(token, rank, age_days=0):
        description = {"program": "python", "labels": {}, "devices": [], "options": []}
        report = JobReport(
            rank, None, 1, age_days * 86400, True, 0, description, {"misses": 0}, [], datetime.now(UTC)
        )
        return await replica.job_reports.record("default", Token(token, "read", "default"), report)

    async def remaining():
        page = await replica.jobs.page("default", JobFilter(), before=None, limit=10)
        return [job.id for job, _ in page.jobs]

    expired, long_running = await record("quiet", "expired", 40), await record("quiet", "long", 36)
    busy = [await record("busy", str(number)) for number in range(4)]
    async with replica.database.transaction() as connection:
        then = datetime.now(UTC) - timedelta(days=35, minutes=1)
        await connection.execute(
            update(tables.jobs).where(tables.jobs.c.id == expired).values(updated_at=then)
        )
    await purge_jobs(replica.database, replica.settings.model_copy(update={"max_jobs": 3}))
    assert await remaining() == [busy[3], busy[2], long_running]
    assert [await rows(replica, table) for table in (tables.job_ranks, tables.job_facets)] == [3, 3]
    async with replica.database.connect() as connection:
        sizes = [
            await connection.scalar(select(func.sum(table.c.bytes)))
            for table in (tables.jobs, tables.job_totals)
        ]
    assert sizes[0] == sizes[1] > 0
