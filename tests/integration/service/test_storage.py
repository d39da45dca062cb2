"""Tests of what cannot be seen over HTTP: SQL statements, query plans, tables and the passing of time."""

import asyncio
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Engine, event, exc, update

from tests.support.inside import bump, invalidate, keys, write
from tests.support.processes import sql, wait_until
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import PreconditionError
from tunecache.service.entries.writes import Write
from tunecache.service.migrations import migrate
from tunecache.service.replica import open_replica
from tunecache.service.settings import Settings
from tunecache.service.sync.exports import ExportOptions
from tunecache.store import tables

pytestmark = pytest.mark.anyio

# A change renews the lease too, and either it or the background task may be the one that reads what is new.
_RENEWAL_WORDS = ("leases", "JOIN namespaces", "FROM tokens")


@contextmanager
def statements():
    """Record the SQL statements that are sent, other than those of the background tasks."""
    seen, background = [], asyncio.all_tasks() - {asyncio.current_task()}

    def record(connection, cursor, statement, *_):
        if asyncio.current_task() not in background and not any(word in statement for word in _RENEWAL_WORDS):
            seen.append(statement)

    event.listen(Engine, "before_cursor_execute", record)
    try:
        yield seen
    finally:
        event.remove(Engine, "before_cursor_execute", record)


async def test_one_key_and_a_thousand_cost_the_same_number_of_statements(replica):
    async def cost(keys):
        with statements() as seen:
            await replica.writes.store("default", write([key.digest for key in keys]))
            await replica.writes.store("default", write(keys, 2, toolchain="t"))
            await replica.writes.store("default", write(keys, 3, replace=True))
            assert len((await replica.reads.lookup("default", keys)).hits) == len(keys)
        return len(seen)

    assert await cost(keys(["one"])) == await cost(keys(range(1000))) > 0


async def test_repeated_hit_asks_the_database_nothing_and_a_bump_touches_no_entry(replica):
    await replica.writes.store("default", write(keys("ab")))
    await replica.reads.lookup("default", keys("ab"))
    with statements() as seen:
        assert len((await replica.reads.lookup("default", keys("ab"))).hits) == 2
        assert seen == []
        await bump(replica)
    assert seen
    assert not [
        statement for statement in seen if "FROM entries" in statement or "UPDATE entries" in statement
    ]


async def test_concurrent_writes_share_a_commit(replica):
    with statements() as seen:
        receipts = await asyncio.gather(
            *(replica.writes.store("default", write([key])) for key in keys(range(50)))
        )
    assert [receipt.outcomes[0].status for receipt in receipts] == ["stored"] * 50
    assert sum("INSERT INTO entries" in statement for statement in seen) == 1


async def test_write_that_the_database_rejects_does_not_fail_the_rest_of_its_group(replica):
    broken = Write(write(keys("b")).submissions, None, {})
    batch = [write(keys("a")), broken, write(keys("c"), if_epoch="stale"), write(keys("d"))]
    results = await asyncio.gather(
        *(replica.writes.store("new", pending_write) for pending_write in batch), return_exceptions=True
    )
    assert [type(outcome) for outcome in results[1:3]] == [exc.IntegrityError, PreconditionError]
    assert set((await replica.reads.lookup("new", keys("abcd"))).hits) == {key.digest for key in keys("ad")}


async def test_invalidated_entries_stay_exportable_for_seven_days(replica):
    async def exportable_after(age):
        async with replica.database.transaction() as connection:
            then = datetime.now(UTC) - age
            await connection.execute(update(tables.invalidations).values(created_at=then))
            marked = tables.entries.c.invalidated_at.is_not(None)
            await connection.execute(update(tables.entries).where(marked).values(invalidated_at=then))
        options = ExportOptions("binary", EntryFilter(), invalidated_since=datetime(2000, 1, 1, tzinfo=UTC))
        async with replica.exports.open("default", options) as opened:
            return opened.entries

    await replica.writes.store("default", write(keys("ab")))
    await invalidate(replica, EntryFilter([keys("a")[0].digest]))
    await bump(replica)
    assert await exportable_after(timedelta(days=7, minutes=-1)) == 2
    assert await exportable_after(timedelta(days=7, minutes=1)) == 0


async def test_migrations_build_the_tables_that_the_code_describes(replica):
    async with replica.database.connect() as connection:
        assert not await connection.run_sync(
            lambda sync: compare_metadata(MigrationContext.configure(sync), tables.metadata)
        )


async def test_database_of_a_later_release_is_left_alone(settings):
    await migrate(settings)
    async with open_replica(settings) as replica, replica.database.transaction() as connection:
        await connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(PreconditionError, match="migration 9999"):
        await migrate(settings)


def test_lookup_in_a_generation_that_statistics_do_not_know_reads_only_its_rows(postgres):
    settings = Settings(database_url=postgres.new_database())

    async def with_replica(use):
        await migrate(settings)
        async with open_replica(settings) as replica:
            await use(replica)

    async def bump_and_refill(replica):
        await bump(replica)
        await replica.writes.store("default", write(keys(range(5000))))

    def rows_read():
        others = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        wait_until(lambda: not sql(settings.database_url, others), "the backends to report and exit")
        counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'entries'"
        return sql(settings.database_url, counts)[0][0]

    asyncio.run(with_replica(bump_and_refill))
    sql(settings.database_url, "ANALYZE entries")
    asyncio.run(with_replica(bump_and_refill))
    # Otherwise the indexer's reads would be counted.
    sql(settings.database_url, "UPDATE signed_up_to SET sequence = 1000000")
    before = rows_read()
    asyncio.run(with_replica(lambda replica: replica.reads.lookup("default", keys(range(10)))))
    assert 10 <= rows_read() - before <= 30
