import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.processes import sql, wait_until
from tests.support.samples import entry, gemm
from tests.support.server import Server


def warmed(replicas):
    """Return a namespace whose one entry every replica holds in memory, under a lease."""
    ns = replicas[0].namespace()
    ns.write(entry("a"))
    ns.post("invalidate", version="unused")  # This returns once every replica knows the namespace.
    for replica in replicas:
        assert ns.on(replica).results(entry("a")) == [gemm(1)]
    return ns


def test_32_racing_writers_all_receive_the_same_winners(replicas):
    ns, start = replicas[0].namespace(), threading.Barrier(32)

    def write(writer):
        names = random.Random(writer).sample(range(40), 40)
        start.wait()
        outcomes = {}
        for offset in range(0, 40, 5):
            batch = names[offset : offset + 5]
            results = ns.on(replicas[writer % 2]).write(*(entry(name, writer + 1) for name in batch))[
                "results"
            ]
            outcomes |= dict(zip(batch, results, strict=True))
        return [outcomes[name] for name in range(40)]

    with ThreadPoolExecutor(32) as pool:
        all_outcomes = list(pool.map(write, range(32)))
    winners = ns.results(*map(entry, range(40)))
    for writer, outcomes in enumerate(all_outcomes):
        assert [outcome["result"] for outcome in outcomes] == winners
        assert [outcome["status"] for outcome in outcomes] == [
            "stored" if won == gemm(writer + 1) else "conflict" for won in winners
        ]
    assert len(set(winners)) > 1


CHANGES = {
    "bump": (lambda ns: ns.post("bump"), None),
    "invalidate": (lambda ns: ns.post("invalidate", device="gpu"), None),
    "replace": (lambda ns: ns.write(entry("a", 2), replace=True), gemm(2)),
}


def test_no_lookup_after_a_change_has_returned_sees_the_old_entry(replicas):
    for change, expected in [*CHANGES.values()] * 4:
        ns = warmed(replicas)
        change(ns)
        assert [ns.on(replica).results(entry("a")) for replica in reversed(replicas)] == [[expected]] * 2


@pytest.mark.parametrize("name", CHANGES)
def test_replica_paused_during_a_change_serves_nothing_stale(replicas, name):
    ns, (change, expected) = warmed(replicas), CHANGES[name]
    body = json.dumps({"keys": [{"device": "gpu", "hlo": "hlo a", "version": 45}]})
    request = f"POST {ns.path}/lookup HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    request += f"Content-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", replicas[1].port), timeout=30) as connection:
        with replicas[1].paused():
            change(ns)
            # The request is queued while the replica is paused, so it is served before the replica catches
            # up.
            connection.sendall(f"{request}\r\n\r\n{body}".encode())
        response = json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])
    assert response["results"][0].get("result") == expected


def test_retry_of_a_bump_whose_server_died_waits_too(replicas):
    ns, url = warmed(replicas), replicas[0].settings["database_url"]
    with Server(**replicas[0].settings) as doomed, replicas[1].paused(), ThreadPoolExecutor() as pool:
        pool.submit(ns.on(doomed).post, "bump", if_version=22)
        wait_until(lambda: ns.get()["version"] == 23, "the bump to commit")
        doomed.kill()
        ns.post("bump", 409, if_version=22)
        lagging = "SELECT 1 FROM leases, change_counter WHERE acknowledged < value AND expires_at > now()"
        assert sql(url, lagging) == []


def test_replica_paused_with_the_namespace_locked_does_not_block_the_others(replicas):
    ns, url = warmed(replicas), replicas[0].settings["database_url"]
    sql(
        url,
        "CREATE FUNCTION delay() RETURNS trigger "
        "AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END' LANGUAGE plpgsql",
    )
    sql(url, "CREATE TRIGGER delay BEFORE INSERT ON entries FOR EACH ROW EXECUTE FUNCTION delay()")
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(ns.on(replicas[1]).write, entry("b"), status=503)
        sleeping = (
            "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        )
        wait_until(lambda: sql(url, sleeping), "the write to hold its lock")
        with replicas[1].paused():
            ns.post("bump")
        stalled.result()
    assert ns.on(replicas[1]).results(entry("a"), entry("b")) == [None, None]


def test_replica_that_stops_releases_its_lease(replicas):
    url = replicas[0].settings["database_url"]
    assert len(sql(url, "SELECT 1 FROM leases")) == 2
    replicas[1].stop()
    assert len(sql(url, "SELECT 1 FROM leases")) == 1


def test_servers_that_start_at_once_migrate_once(postgres):
    url = postgres.new_database()
    with ExitStack() as stack:
        servers = [Server(database_url=url) for _ in range(4)]
        for server in servers:
            stack.push(server)
            server.launch()
        for server in servers:
            server.wait_ready(server.is_ready)
        assert len({server.namespace("default").get()["epoch"] for server in servers}) == 1


def test_each_worker_is_a_replica(postgres):
    url = postgres.new_database()
    with Server("--workers", "2", database_url=url) as server:
        wait_until(lambda: len(sql(url, "SELECT 1 FROM leases")) == 2, "both workers' leases")
        server.stop()
    assert sql(url, "SELECT 1 FROM leases") == []
