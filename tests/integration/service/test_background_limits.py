"""Background work is bounded for each caller, and one namespace cannot hold up another's."""

import pytest
from sqlalchemy import func, select

from tests.support.inside import keys, write
from tunecache.hlo.similarity import signatures
from tunecache.service import retention
from tunecache.service.explain import indexer
from tunecache.service.statistics import misses
from tunecache.service.statistics.recorder import TrafficSource
from tunecache.store import tables
from tunecache.store.queries import similarity

pytestmark = pytest.mark.anyio


async def scalar(database, query):
    async with database.connect() as connection:
        return (await connection.execute(query)).scalar()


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
