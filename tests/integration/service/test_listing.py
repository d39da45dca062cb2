"""Pages are found through summary tables, and must hold exactly what a scan of the entries finds."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from tests.support.inside import bump, invalidate, write
from tunecache.core.entries import EntryFilter
from tunecache.core.keys import Key
from tunecache.core.statistics import KeyDimensions
from tunecache.service.entries.listing import PageRequest
from tunecache.store import tables
from tunecache.store.queries import filters

pytestmark = pytest.mark.anyio

DEVICES, VERSIONS, WRITERS, LABELS = ["a", "b b", "ü"], ["1", "2"], ["x", "y"], ["", "1", 'q"=\\']


def random_filter(rng, times):
    def maybe(values):
        return rng.choice(values) if rng.random() < 0.3 else None

    return EntryFilter(
        devices=rng.sample(DEVICES, rng.choice([0, 0, 1, 2])),
        version=maybe(VERSIONS),
        kind=maybe(["xla", "xla", "xla-fingerprint"]),
        writer=maybe(WRITERS),
        labels={name: value for name in ("job", "a.b") if (value := maybe(LABELS)) is not None},
        since=maybe(times),
        until=maybe(times),
    )


async def change_at_random(replica, rng, times):
    for step in range(60):
        device, version = rng.choice(DEVICES), int(rng.choice(VERSIONS))
        keys = [Key(device, str(rng.randrange(3000)), version) for _ in range(rng.choice([1, 30, 400]))]
        keys = [key.digest if rng.random() < 0.1 else key for key in keys]
        labels = {name: rng.choice(LABELS) for name in ("job", "a.b") if rng.random() < 0.7}
        change = write(keys, rng.randint(1, 2), rng.choice(WRITERS), labels, replace=step % 9 == 0)
        await replica.writes.store("default" if step % 7 else "other", change)
        times.append(datetime.now(UTC))
        if step == 8:
            await bump(replica)
        elif step % 20 == 19:
            await invalidate(replica, EntryFilter(writer=rng.choice(WRITERS), devices=[device]))


@pytest.mark.cluster
async def test_pages_and_counts_agree_with_a_scan(replica):
    rng, times, nonempty_results = random.Random(4), [], 0
    await change_at_random(replica, rng, times)
    namespace, c = await replica.listing.namespace("default"), tables.entries.c

    async def scan(entry_filter):
        async with replica.database.connect() as connection:
            query = select(tables.entries).where(filters.valid(connection, namespace, entry_filter))
            return (await connection.execute(query.order_by(c.sequence))).all()

    groups = Counter(
        KeyDimensions(row.kind, row.device or "", row.version or "") for row in await scan(EntryFilter())
    )
    assert (await replica.listing.inventory("default")).entries == groups
    for _ in range(80):
        entry_filter, newest_first = random_filter(rng, times), rng.random() < 0.5
        expected = [row.digest for row in await scan(entry_filter)][:: -1 if newest_first else 1]
        listed, after, limit = [], None, rng.choice([64, 256, 1000])
        while True:
            page = await replica.listing.page(
                "default", PageRequest(entry_filter, limit, after, newest_first)
            )
            listed += [entry.digest for entry, _ in page.entries]
            if (after := page.next_after) is None:
                break
            assert len(page.entries) == limit
        assert listed == expected, entry_filter
        nonempty_results += bool(expected)
    assert nonempty_results > 30
