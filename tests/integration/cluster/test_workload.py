"""Runs one scripted workload on two replicas, and checks that every view of the statistics agrees."""

import re

from tests.support.jobs import kernel, report_job, report_kernels
from tests.support.processes import wait_until
from tests.support.samples import H100, entry, fingerprint_entry
from tests.support.server import Server

NEWER_DNN = H100.replace("9.10.0", "9.12.0")
TOTALS = {"hits": 17, "misses": 15, "hit_rate": 17 / 32, "writes": 5, "conflicts": 1}
TIERS = {"database": 2, "redis": 2, "memory": 3, "local": 10}
REASONS = {
    "new_hlo": 4,
    "other_device": 2,
    "other_toolchain": 2,
    "other_version": 2,
    "invalidated": 2,
    "unknown": 3,
}


def key(name, **fields):
    return {"device": H100, "hlo": f"hlo {name}", "version": 45, **fields}


def run_workload(first, second, redis):
    a, b = first.namespace("default"), second.namespace("default")
    written = a.write(
        *(entry(name, device=H100) for name in "abcd"), fingerprint_entry(1), labels={"team": "x"}
    )
    digests = [outcome["digest"] for outcome in written["results"]]
    assert b.statuses(entry("a", 2, device=H100), entry("b", device=H100)) == ["conflict", "exists"]
    epoch = a.post("invalidate", digests=[digests[2]])["epoch"]

    a.results(key("a"), key("b"))
    wait_until(lambda: len(redis.client.keys(f"*{epoch}*")) == 2, "Redis to fill")
    b.results(key("a"), key("b"))
    b.post("lookup", keys=[key("a"), key("a"), {"digest": digests[1]}], labels={"team": "x"})

    for ns in (a, b, a):
        ns.results(key("new"))
    b.results(key("a", device="other gpu"), fingerprint_entry(1, device="0" * 16))
    a.results(key("a", device=NEWER_DNN), fingerprint_entry(1, version="newer"), key("b", version=60))
    b.results(key("c"), {"digest": digests[2]}, {"digest": "a" * 43})
    a.get(f"entries/{'b' * 43}", 404)

    kernels = [kernel(key(number, version=60)) for number in range(10)]
    kernels += [kernel(key(name, version=60), "tuned") for name in ("d", "fresh")]
    kernels.append(kernel(key("unreachable", version=60), "tuned", in_outage=True))
    for ns in (a, b):
        report_kernels(ns, kernels, rank_id="rank", labels={"team": "y"})
    report_job(a, options=["warm"], counts={"hits": 6, "misses": 100})
    b.post("lookup", keys=[key("a"), key("cold")], warm=True)
    a.export()
    b.get("changes")


def check(server):
    ns = server.namespace("default")
    stats = ns.get("stats")
    assert {name: stats[name] for name in TOTALS} == TOTALS
    assert (stats["tiers"], stats["reasons"]) == (TIERS, REASONS)
    assert (stats["warming"], stats["pulled"]) == ({"hits": 7, "misses": 101}, 8)
    for name in ("hits", "misses", "writes", "conflicts"):
        assert sum(point[name] for point in stats["series"]) == TOTALS[name]

    def split(by):
        return {
            group["group"][by]: (group["hits"], group["misses"])
            for group in ns.get("stats", group_by=by)["groups"]
        }

    assert split("kind") == {"xla": (17, 11), "xla-fingerprint": (0, 2), None: (0, 2)}
    assert (split("version")[60], split("device")[NEWER_DNN]) == ((10, 4), (0, 1))
    assert split("label:team") == {"x": (3, 0), "y": (10, 3)}
    missed = ns.get("misses")["misses"]
    assert [(miss["hlo"], miss["count"], miss["reason"]) for miss in missed[:2]] == [
        ("hlo new", 3, "new_hlo"),
        ("hlo c", 2, "invalidated"),
    ]
    assert sum(miss["count"] for miss in missed) == 14  # One of the job's three misses was in an outage.

    from_cli = ns.cli_json("stats")
    assert {name: from_cli[name] for name in TOTALS} | from_cli["reasons"] == TOTALS | REASONS
    text = ns.cli("stats").stdout
    for line in (
        "hit rate   53.1%",
        "hits       17 (",
        "misses     15",
        "4 new kernel",
        "2 known on another device",
    ):
        assert line in text
    assert "stored for DNN version: 9.10.0, not DNN version: 9.12.0" in ns.cli("misses").stdout

    page = server.http.get("/").text
    shown = dict(re.findall(r'<dd id="([\w-]+)">([^<]*)', page))
    assert shown == {
        "hit-rate": "53.1%",
        "hits": "17",
        "misses": "15",
        "writes": "5",
        "conflicts": "1",
        "entries": "4",
    }
    shares = re.findall(r'data-(?:reason|tier)="(\w+)".*?<b>(\d+)', page, re.S)
    assert {name: int(count) for name, count in shares} == TIERS | REASONS

    assert {tier: server.metric("hits_total", tier=tier) for tier in TIERS} == TIERS
    assert {reason: server.metric("misses_total", reason=reason) for reason in REASONS} == REASONS
    assert [server.metric(name) for name in ("writes_total", "conflicts_total", "entries")] == [5, 1, 4]
    assert server.metric("requests_total", route="lookup") == 10


def test_every_view_has_the_same_counts_also_after_a_restart(postgres, redis):
    settings = {"database_url": postgres.new_database(), "redis_url": redis.url, "admin_token": "secret"}
    with Server(**settings) as first, Server(**settings) as second:
        run_workload(first, second, redis)
        # Only `first` is queried, so the counts of `second` must be saved in the background.
        wait_until(lambda: first.metric("requests_total", route="list_changes"), "the counts to be saved")
        wait_until(lambda: first.metric("hits_total") == 17, "the report to be counted")
        check(first)
        for server in (first, second):
            server.stop()
        check(second.start())


def test_stopping_saves_the_last_counts(new_storage):
    with Server(**new_storage()) as server:
        ns = server.namespace("default")
        ns.results(entry("a"))
        server.stop()
        server.start()
        assert ns.get("stats")["misses"] == 1
