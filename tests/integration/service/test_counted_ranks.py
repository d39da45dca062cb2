"""Each rank's totals are counted exactly once, whatever becomes of its reports and its record."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, select, update

from tests.support.jobs import counts_of, kernel
from tests.support.samples import entry
from tunecache.api.routes.job_reports import JobCounts, JobDescription, JobKernelIn
from tunecache.core.errors import QuotaError
from tunecache.core.tokens import ADMIN, ANONYMOUS
from tunecache.service.jobs import reports, retention
from tunecache.service.jobs.reports import JobReport
from tunecache.service.statistics import query, recorder
from tunecache.store import tables
from tunecache.store.queries import jobs

pytestmark = pytest.mark.anyio


def report(rank_id, number, so_far, listed=(), group=None):
    """Return the report of a rank that has looked up the kernels `so_far`."""
    now = datetime.now(UTC)
    return JobReport(
        rank_id=rank_id,
        group=group,
        number=number,
        age_seconds=0,
        ended=False,
        exit_status=None,
        description=JobDescription(labels={"rank": rank_id}).validated_fields(),
        counts=JobCounts(**counts_of(so_far)).validated_fields(),
        kernels=[JobKernelIn(**fields).to_kernel(now) for fields in listed],
        received_at=now,
    )


def random_reports(rng, rank_id):
    """Return a rank's reports, in order. Some list older kernels again, and some have only their totals."""
    so_far, sent = [], []
    for number in range(1, rng.randint(2, 6)):
        first_listed = rng.randint(0, len(so_far))
        for _ in range(rng.randint(0, 4)):
            key = entry(len(so_far), device=rng.choice(("a", "b")))
            seconds = rng.choice((None, rng.randint(0, 5000) / 1000))
            so_far.append(kernel(key, rng.choice(("hit", "tuned")), tuning_seconds=seconds))
        listed = so_far[first_listed:] if rng.random() < 0.8 else []
        sent.append(report(rank_id, number, so_far, listed, group="job"))
    return sent


def of_counts(counts):
    return Counter(
        hits=counts["hits"],
        misses=counts["misses"],
        timed_hits=counts["timed_hits"],
        milliseconds=round(counts["saved_seconds"] * 1000),
    )


async def statistics(replica, namespace_name="default"):
    total = (await replica.statistics.query(namespace_name, query.StatsQuery())).traffic.total
    counts = {"hits": total.hits, "misses": total.misses, "saved_seconds": total.saved_seconds}
    return of_counts(counts | {"timed_hits": total.by_name["timed_hits"]})


async def evict_records(replica, namespace_name="default"):
    async with replica.database.transaction() as connection:
        await jobs.delete_oldest(connection, ADMIN.name, namespace_name, 100)


async def refuse(*arguments, **options):
    raise QuotaError("there is no room.")


async def test_statistics_equal_the_totals_despite_retries_reordering_and_lost_records(replica, monkeypatch):
    monkeypatch.setattr(reports, "MAX_RANKS", 2)
    refusals = 0
    for seed in range(15):
        rng, namespace_name = random.Random(seed), f"seed-{seed}"
        by_rank = [random_reports(rng, f"rank-{number}") for number in range(3)]
        arrivals = [sent for of_rank in by_rank for sent in of_rank for _ in range(rng.randint(1, 3))]
        rng.shuffle(arrivals)
        highest = {of_rank[0].rank_id: Counter() for of_rank in by_rank}
        for sent in arrivals:
            if rng.random() < 0.15:
                await evict_records(replica, namespace_name)
            highest[sent.rank_id] |= of_counts(sent.counts)
            with monkeypatch.context() as patch:
                if rng.random() < 0.2:
                    patch.setattr(retention, "make_room", refuse)
                try:
                    job_id = await replica.job_reports.record(namespace_name, ADMIN, sent)
                except QuotaError:
                    refusals += 1
                    job_id = None
            assert await statistics(replica, namespace_name) == sum(highest.values(), Counter()), seed
            if job_id and of_counts(sent.counts) == highest[sent.rank_id]:
                ranks = {
                    rank.id: rank for rank, _ in (await replica.jobs.record(namespace_name, job_id)).ranks
                }
                assert of_counts(ranks[sent.rank_id].counts) == highest[sent.rank_id], seed
    assert refusals


async def test_record_that_is_made_again_shows_the_totals_that_were_counted(replica):
    hits = [kernel(entry(name)) for name in "abc"]
    await replica.job_reports.record("default", ADMIN, report("rank", 2, hits))
    await evict_records(replica)
    job_id = await replica.job_reports.record("default", ADMIN, report("rank", 1, hits[:1]))
    record = await replica.jobs.record("default", job_id)
    assert record.job.counts["hits"] == (await statistics(replica))["hits"] == 3


async def test_report_without_news_touches_neither_the_statistics_nor_the_counted_totals(replica):
    hits = [kernel(entry("a"))]
    await replica.job_reports.record("default", ADMIN, report("busy", 1, hits, hits))
    statements, own_task = [], asyncio.current_task()
    async with replica.database.transaction() as connection:
        engine = connection.sync_engine

    @event.listens_for(engine, "before_cursor_execute")
    def record(connection, cursor, statement, *_):
        if asyncio.current_task() is own_task:  # The background tasks use the same tables.
            statements.append(statement)

    for sent in (report("busy", 2, hits), report("idle", 1, [])):
        await replica.job_reports.record("default", ADMIN, sent)
    assert any("job_ranks" in statement for statement in statements)
    assert not any("statistics" in statement or "counted_ranks" in statement for statement in statements)


async def test_counted_totals_expire_and_are_bounded_for_each_token(replica, monkeypatch):
    monkeypatch.setattr(retention, "MAX_COUNTED_RANKS", 2)
    hits = [kernel(entry("a"))]
    for caller, rank_ids in ((ANONYMOUS, ["expired", "quiet"]), (ADMIN, ["1", "2", "3", "4"])):
        for rank_id in rank_ids:
            await replica.job_reports.record("default", caller, report(rank_id, 1, hits))
    c = tables.counted_ranks.c
    long_ago = datetime.now(UTC) - retention.KEPT_FOR - timedelta(minutes=1)
    async with replica.database.transaction() as connection:
        await connection.execute(
            update(c.rank_id.table).where(c.rank_id == "expired").values(updated_at=long_ago)
        )
    await retention.purge_counted_ranks(replica.database)
    async with replica.database.connect() as connection:
        assert set((await connection.execute(select(c.rank_id))).scalars()) == {"quiet", "3", "4"}
    # The record still knows what has been counted.
    await replica.job_reports.record("default", ADMIN, report("1", 2, hits * 2))
    assert (await statistics(replica))["hits"] == 7


async def test_misses_past_the_memory_budget_are_counted_but_not_listed(replica, monkeypatch):
    monkeypatch.setattr(recorder, "_MISS_BUDGET_BYTES", 7 * recorder._MISS_OVERHEAD_BYTES)
    replica.recorder.request("any", 200, 1)
    await replica.recorder.save()  # This starts a batch with the smaller budget.
    missed = [kernel(entry(number), "tuned") for number in range(10)]
    await replica.job_reports.record("default", ADMIN, report("rank", 1, missed, missed))
    await replica.recorder.save()
    async with replica.database.connect() as connection:
        listed = (await connection.execute(select(tables.misses.c.digest))).all()
    assert ((await statistics(replica))["misses"], len(listed)) == (10, 3)
