"""A first sync from shared pages gives the same copy as one from the database."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.follower import apply_change
from tests.support.processes import sql, wait_until
from tests.support.samples import entry, fingerprint_entry, gemm, json_entry
from tests.support.server import Server
from tunecache import Key


def get_page(ns, encoding="gzip", **query):
    return ns.request("GET", "changes", params=query, headers={"Accept-Encoding": encoding})


def sync(ns, encoding="gzip", copy=None, **query):
    """Bring a copy up to date, and return its files and its cursor."""
    files, cursor = copy or ({}, None)
    while True:
        page = get_page(ns, encoding, removals=True, **query, **({"cursor": cursor} if cursor else {})).json()
        files = {} if page["reset"] else files
        for change in page["results"]:
            apply_change(files, change)
        cursor = page["cursor"]
        if not page["more"]:
            return files, cursor


@pytest.mark.parametrize("query", [{}, {"toolchain": "new", "count_other_kinds": True}, {"kind": "inductor"}])
def test_shared_page_holds_the_same_json(embedded, query):
    ns = embedded.namespace()
    ns.write(*map(entry, range(300)), *map(fingerprint_entry, range(9)), toolchain="new")
    ns.write(*(json_entry("inductor", number, tuning_seconds=0.5) for number in range(300)))
    built, reused, plain = (get_page(ns, encoding, **query) for encoding in ("gzip", "gzip", "identity"))
    assert built.json() == reused.json() == plain.json()
    assert reused.num_bytes_downloaded < plain.num_bytes_downloaded / 4
    assert ns.get("stats")["pulled"] == 3 * len(plain.json()["results"])


@pytest.mark.parametrize(
    ("accepted", "is_compressed"),
    [
        ("br, GZIP;q=0.5", True),
        ("deflate,gzip", True),
        ("gzip;q=0", False),
        ("gzip; q=0.0", False),
        ("", False),
    ],
)
def test_only_a_client_that_accepts_gzip_gets_it(embedded, accepted, is_compressed):
    ns = embedded.namespace()
    ns.write(*map(entry, range(300)))
    assert ("content-encoding" in get_page(ns, accepted).headers) == is_compressed


@pytest.mark.parametrize("seed", range(3))
def test_copies_agree_after_every_kind_of_change(embedded, seed):
    ns, rng = embedded.namespace(), random.Random(seed)
    devices = ("a" * 16, "b" * 16)

    def some_entries(count):
        return [
            rng.choice((entry, fingerprint_entry))(
                rng.randrange(400),
                rng.randint(1, 3),
                device=rng.choice(devices),
                version=rng.choice((45, 46)),
            )
            for _ in range(count)
        ]

    def digests(count):
        return [Key(rng.choice(devices), f"hlo {rng.randrange(400)}", 45).digest for _ in range(count)]

    changes = [
        lambda: ns.write(*some_entries(400)),
        lambda: ns.write(*some_entries(5)),
        lambda: ns.write(*some_entries(100), toolchain="new"),
        lambda: ns.write(*({"digest": digest, "result": gemm(9)} for digest in digests(30))),
        lambda: ns.write(*some_entries(20), replace=True),
        lambda: ns.post("invalidate", digests=digests(20)),
        lambda: ns.post("bump"),
        lambda: (ns.post("invalidate", device=devices[0], record_if_empty=True), sync(ns), ns.post("undo")),
    ]
    queries = [{}, {"toolchain": "new", "limit": 150}, {"device": devices[0]}]
    followers = [None] * len(queries)
    ns.write(*some_entries(800))
    for change in rng.sample(changes + changes[:4], 12):
        for query in queries:
            sync(ns, **query)  # This leaves pages from before the change.
        change()
        for index, query in enumerate(queries):
            expected, cursor = sync(ns, "identity", **query)
            followers[index] = sync(ns, copy=followers[index], **query)
            for files, last_cursor in (sync(ns, **query), followers[index]):
                # A copy keeps an entry that it got by digest, even if its key then names another device.
                assert expected.items() <= files.items() and last_cursor == cursor
                assert files == expected or "device" in query


def test_replicas_read_a_page_from_the_database_once(postgres, redis):
    settings = {"database_url": postgres.new_database(), "redis_url": redis.url}
    with Server(**settings) as first, Server(**settings) as second:
        ns = first.namespace()
        epoch = ns.write(*map(entry, range(300)))["epoch"]
        with ThreadPoolExecutor(8) as pool:
            copies = list(pool.map(sync, [ns] * 8))
        wait_until(lambda: redis.client.keys(f"*page*{epoch}*"), "the page to reach Redis")
        # No release changes a result within an epoch, so only a new read could show this.
        sql(settings["database_url"], "UPDATE entries SET result_text = $1", gemm(2))
        assert copies == [sync(ns.on(second))] * 8 and copies[0] != sync(ns, "identity")
        ns.post("invalidate", digests=[Key("gpu", "hlo 0", 45).digest])
        assert sync(ns.on(second)) == sync(ns) == sync(ns, "identity")
