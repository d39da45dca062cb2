"""A database that an earlier release wrote keeps all of its data after migration."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from alembic import command
from sqlalchemy import JSON, DateTime, LargeBinary, MetaData

from tests.support.inside import invalidate, keys, write
from tests.support.samples import FIXTURES, gemm
from tests.support.server import Server
from tunecache.agent.report import artifact_usage
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import PreconditionError, SnapshotGoneError
from tunecache.core.keys import Key
from tunecache.core.tokens import ADMIN
from tunecache.service.entries.listing import PageRequest
from tunecache.service.migrations import migrate
from tunecache.service.replica import open_replica
from tunecache.service.statistics import query
from tunecache.service.sync.changes import ChangesRequest, Cursor
from tunecache.store.database import Database
from tunecache.store.tables import job_ranks, jobs

pytestmark = pytest.mark.anyio


def load(connection, tables):
    """Insert saved rows. Their times are moved up to the present, in order, so that nothing is purged."""
    times = [row["created_at"] for rows in tables.values() for row in rows if "created_at" in row]
    age = datetime.now() - datetime.fromisoformat(max(times))

    def move(saved):
        return (datetime.fromisoformat(saved) + age).astimezone(UTC)

    def value(column, saved):
        readers = {JSON: json.loads, LargeBinary: bytes.fromhex, DateTime: move}
        read = next((read for type, read in readers.items() if isinstance(column.type, type)), None)
        return read(saved) if read and saved is not None else saved

    (metadata := MetaData()).reflect(connection)
    for name, rows in tables.items():
        table = metadata.tables[name]
        if name == "audit":  # The database must assign these ids, or its next one would be taken.
            rows = [{column: saved for column, saved in row.items() if column != "id"} for row in rows]
        connection.execute(table.delete())
        connection.execute(
            table.insert(), [{c: value(table.c[c], saved) for c, saved in row.items()} for row in rows]
        )


async def create_old_database(settings, monkeypatch, revision):
    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, revision))
        await migrate(settings)
    database = Database(settings.database_url)
    async with database.transaction() as connection:
        await connection.run_sync(load, json.loads((FIXTURES / f"database-{revision}.json").read_text()))
    await database.close()


async def test_first_release_keeps_its_entries_history_and_usage(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0001")
    await migrate(settings)
    async with open_replica(settings) as replica:

        async def listed(namespace_name="default", has_conflicts=False, **filters):
            request = PageRequest(EntryFilter(**filters), 100, has_conflicts=has_conflicts)
            return (await replica.listing.page(namespace_name, request, with_conflicts=True)).entries

        lookup = await replica.reads.lookup("default", keys(["bumped", "kept", "invalidated"]))
        assert [digest in lookup.hits for digest in lookup.digests] == [False, True, False]
        assert [
            len(await listed(**query)) for query in ({}, {"labels": {"team": "a"}}, {"devices": ["gpu"]})
        ] == [3, 3, 1]
        assert len(await listed("other", writer="admin")) == 1
        assert [conflicts[0].result.text for _, conflicts in await listed(has_conflicts=True)] == [gemm(2)]
        events, _ = await replica.audit.page("default", before=None, limit=10)
        assert [(event.action, event.reason, event.details) for event in events.values()] == [
            ("invalidate", None, {"version": 23, "entries": 1}),
            ("bump", "a new driver", {"version": 23, "entries": None}),
        ]
        await replica.recorder.save()
        total = (await replica.statistics.query("default", query.StatsQuery())).traffic.total
        assert (total.hits, total.misses) == (3, 1)
        await replica.writes.store("default", write(keys(["new"])))
        assert sum((await replica.listing.inventory("default")).entries.values()) == 4


async def test_changes_from_before_the_history_match_everything_and_can_be_undone(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0003")
    await migrate(settings)
    snapshots = json.loads((FIXTURES / "database-0003.json").read_text())["snapshots"]
    epochs = {snapshot["name"]: snapshot["epoch"] for snapshot in snapshots}
    wanted = [Key("gpu", "hlo bumped", None), Key("old gpu", "hlo invalidated", 45), *keys(["kept"])]
    async with open_replica(settings) as replica:

        async def hits():
            lookup = await replica.reads.lookup("default", wanted)
            return [digest in lookup.hits for digest in lookup.digests]

        async def status_of_write_since(name):
            receipt = await replica.writes.store("default", write(keys([name]), since_epoch=epochs[name]))
            return receipt.outcomes[0].status

        assert await hits() == [False, False, True]
        await invalidate(replica, EntryFilter(devices=["unrelated"]), record_if_empty=True)
        assert [await status_of_write_since(name) for name in ("earlier", "current")] == [
            "outdated",
            "stored",
        ]
        for name, is_reset in (("earlier", True), ("current", False)):
            request = ChangesRequest(Cursor(epochs[name], 1), EntryFilter(), 10, removals=True)
            assert (await replica.changes.since("default", request)).reset is is_reset
        await replica.snapshots.pin("default", "current", ADMIN)
        with pytest.raises(SnapshotGoneError):
            await replica.snapshots.pin("default", "earlier", ADMIN)

        events, _ = await replica.audit.page("default", before=None, limit=10)
        bump_id = min(events)
        with pytest.raises(PreconditionError, match="Undo that one first"):
            await replica.undo.preview("default", bump_id)
        for audit_id in (bump_id + 1, bump_id):
            assert (
                await replica.undo.undo("default", audit_id, actor="test", reason=None)
            ).restored.total() == 1
        assert await hits() == [True, True, True]


async def test_usage_reports_that_were_never_counted_are_in_the_statistics(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0005")
    await migrate(settings)
    async with open_replica(settings) as replica:

        async def counts(**filters):
            stats_query = query.StatsQuery(entry_filter=EntryFilter(**filters))
            return +(await replica.statistics.query("default", stats_query)).traffic.total.by_name

        rated = {"local": 3, "unknown": 2, "timed_hits": 2, "saved_milliseconds": 1500}
        warm = {"warm_hits": 3, "warm_misses": 2}
        assert await counts() == rated | warm | {"unknown": 6, "unrated_misses": 4}
        assert await counts(labels={"team": "a"}) == rated
        assert await counts(devices=["gpu"]) == rated | warm


async def test_miss_that_had_no_counts_by_time_is_listed_in_its_window(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0005")
    await migrate(settings)
    async with open_replica(settings) as replica:
        for hours in (1, 24):
            window = EntryFilter(since=datetime.now(UTC) - timedelta(hours=hours))
            page = await replica.misses.most_missed("default", window, None, skip=0, limit=10)
            assert [(miss.hlo, miss.times) for miss in page.misses] == [("missed", 2)]


async def test_untimed_triton_results_are_invalidated_and_cannot_come_back(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0005")
    await migrate(settings)
    default, sound = json.loads((FIXTURES / "database-0005.json").read_text())["namespaces"]
    untimed = [Key("gpu", hlo, "3.9.0", "triton") for hlo in ("untimed", "nan")]
    async with open_replica(settings) as replica:

        async def listed():
            """Return the number of conflicting results of each valid entry."""
            page = await replica.listing.page("default", PageRequest(EntryFilter(), 100), with_conflicts=True)
            return {entry.key.hlo: len(conflicts) for entry, conflicts in page.entries}

        assert await listed() == {"kept": 1}
        assert sum((await replica.listing.inventory("default")).entries.values()) == 1
        assert (await replica.reads.lookup("sound", [])).namespace.epoch == sound["epoch"]

        cursor = Cursor(default["epoch"], default["sequence"])
        request = ChangesRequest(cursor, EntryFilter(kind="triton"), 10, removals=True)
        changes = await replica.changes.since("default", request)
        assert not changes.reset and changes.cursor.epoch != default["epoch"]
        assert [removal.digest for removal in changes.changes] == [key.digest for key in untimed]
        receipt = await replica.writes.store("default", write(keys(["new"]), since_epoch=default["epoch"]))
        assert receipt.outcomes[0].status == "stored"

        events, _ = await replica.audit.page("default", before=None, limit=10)
        rejection_id, invalidation_id, bump_id = events
        assert events[rejection_id].details == {"version": 23, "entries": 2, "conflicts": 1}
        with pytest.raises(PreconditionError, match="has the action 'reject'"):
            await replica.undo.preview("default", rejection_id)
        for audit_id in (invalidation_id, bump_id):
            await replica.undo.undo("default", audit_id, actor="test", reason=None)
        assert (await listed()).keys() == {"kept", "hlo new", "invalidated", "bumped"}


async def test_rejected_results_are_exported_and_explained_on_the_dashboard(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0005")
    with Server(database_url=settings.database_url, admin_token="secret") as server:
        content, _ = server.namespace("default").export(format="jsonl", invalidated=True)
        assert {"untimed", "nan"} <= {json.loads(line)["hlo"] for line in content.splitlines()}
        for path in ("/audit", f"/entries/{Key('gpu', 'untimed', '3.9.0', 'triton').digest}"):
            assert "Invalidated 2 entries, and deleted 1 conflicting config" in server.http.get(path).text
        assert "Invalidation, " in server.http.get("/").text


async def test_earlier_job_records_gain_the_counts_of_artifacts(settings, monkeypatch):
    await create_old_database(settings, monkeypatch, "0005")
    now = datetime.now(UTC)
    shared = {"started_at": now, "updated_at": now, "description": {}, "counts": {"hits": 2}, "bytes": 0}
    job = {"id": "job", "namespace": "default", "reporter": "admin", "ranks": 1, "running_ranks": 0}
    rank = {"job_id": "job", "id": "rank", "number": 1, "ended": True, "misses": 0}
    database = Database(settings.database_url)
    async with database.transaction() as connection:
        await connection.execute(jobs.insert().values(shared | job))
        await connection.execute(job_ranks.insert().values(shared | rank))
    await database.close()
    await migrate(settings)
    async with open_replica(settings) as replica:
        record = await replica.jobs.record("default", "job")
    expected = {"hits": 2} | dict.fromkeys(artifact_usage.COUNTS, 0)
    assert [record.job.counts, *(rank.counts for rank, _ in record.ranks)] == [expected, expected]
