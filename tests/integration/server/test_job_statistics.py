"""The statistics come from the reports of jobs, and agree with their records."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.jobs import counts_of, kernel, report_job, report_kernels
from tests.support.processes import wait_until
from tests.support.samples import entry, fingerprint_entry, json_entry
from tests.support.server import Server


def totals(ns, **query):
    stats = ns.get("stats", **query)
    return stats["hits"], stats["misses"], stats["saved_seconds"]


def split(ns, by):
    groups = ns.get("stats", group_by=by)["groups"]
    return {group["group"][by]: (group["hits"], group["misses"], group["saved_seconds"]) for group in groups}


def reasons(ns):
    return {reason: count for reason, count in ns.get("stats")["reasons"].items() if count}


def wanted(ns):
    return {miss["hlo"]: miss["count"] for miss in ns.get("misses")["misses"]}


def test_increase_goes_to_the_last_kernels_and_the_rest_has_no_device(ns):
    running = {"rank_id": "rank", "ended": False}
    first = [kernel(entry("a", device="old"), tuning_seconds=1), kernel(entry("b", device="old"), "tuned")]
    second = [kernel(entry("c", device="new"), tuning_seconds=2), kernel(entry("d", device="new"), "missed")]
    report_job(ns, **running, kernels=first, counts=counts_of(first))
    report_job(ns, **running, number=2, kernels=first + second, counts=counts_of(first + second))
    assert split(ns, "device") == {"old": (1, 1, 1), "new": (1, 1, 2)}
    report_job(ns, **running, number=3, counts={"hits": 5, "misses": 3, "timed_hits": 3, "saved_seconds": 7})
    assert split(ns, "device") == {"old": (1, 1, 1), "new": (1, 1, 2), None: (3, 1, 4)}
    assert (reasons(ns), wanted(ns)) == ({"new_hlo": 2, "unknown": 1}, {"hlo b": 1, "hlo d": 1})


def test_totals_that_go_down_stay_in_the_record_and_the_statistics(ns):
    for number, (hits, misses) in enumerate([(5, 0), (4, 1), (5, 1)], start=1):
        counts = {"hits": hits, "misses": misses}
        job = report_job(ns, rank_id="rank", number=number, ended=False, counts=counts)
        recorded = ns.get(f"jobs/{job}")["counts"]
        assert (recorded["hits"], recorded["misses"], 0) == totals(ns) == (5, misses, 0)


def test_record_and_statistics_give_the_same_reasons(ns):
    ns.write(entry("moved", device="other"), entry("stored"), fingerprint_entry(1, device="0" * 16))
    versionless = kernel(fingerprint_entry(1), "missed") | {"version": None}
    named_later = kernel(entry("named later"), "tuned")
    missed = [
        kernel(entry("moved"), "tuned"),
        kernel(entry("new"), "tuned"),
        kernel(entry("stored", version=60), "tuned", in_outage=True),
        kernel(entry("forged"), "tuned", digest="f" * 43),
        versionless,
        named_later | {"device": None, "version": None, "hlo": None},
    ]
    job = report_kernels(ns, missed, rank_id="rank", ended=False)
    report_job(ns, rank_id="rank", number=2, kernels=[named_later], counts=counts_of(missed))
    recorded = Counter(listed["reason"] for listed in ns.get(f"jobs/{job}")["kernels"])
    assert reasons(ns) == recorded == {"other_device": 2, "new_hlo": 2, "unknown": 2}
    assert [split(ns, "version")[version] for version in (45, 60, None)] == [(0, 3, 0), (0, 1, 0), (0, 2, 0)]
    assert wanted(ns) == {"hlo moved": 1, "hlo new": 1, None: 1}


def test_warming_job_is_counted_apart_and_lists_no_misses(ns):
    kernels = [kernel(entry("a"), tuning_seconds=1), kernel(entry("b"), "tuned")]
    counts = counts_of(kernels) | {"misses": 3, "ranks_with_unknown_hits": 1}
    report_job(ns, options=["warm"], kernels=kernels, counts=counts)
    stats = ns.get("stats")
    assert (stats["warming"], stats["unrated_misses"]) == ({"hits": 1, "misses": 3}, 0)
    assert (totals(ns), wanted(ns)) == ((0, 0, 0), {})


def test_compile_time_saved_is_summed_over_ranks_and_kept_apart_from_tuning(ns):
    counts = {
        "artifacts_reused": 3,
        "artifacts_built": 2,
        "artifacts_shared": 1,
        "artifact_bytes_downloaded": 2**20,
        "artifact_bytes_uploaded": 1024,
        "compile_saved_seconds": 30.25,
        "compile_seconds": 4,
        "artifact_load_seconds": 0.25,
    }
    rank = {"group": "job", "labels": {"team": "a"}, "ended": False}
    report_job(ns, **rank, rank_id="first", counts=counts)
    # Neither a repeated total nor one that goes down changes the statistics.
    report_job(ns, **rank, rank_id="first", number=2, counts=counts | {"artifacts_reused": 1})
    job = report_job(ns, **rank, rank_id="second", counts=counts)
    report_job(ns, options=["warm"], counts=counts)
    assert ns.get(f"jobs/{job}")["counts"].items() >= {(name, 2 * count) for name, count in counts.items()}

    names = ("artifacts_reused", "artifacts_shared", "compile_saved_seconds", "saved_seconds")
    stats, (team,) = ns.get("stats", group_by="kind"), ns.get("stats", group_by="label:team")["groups"]
    assert ([stats[name] for name in names], stats["groups"]) == ([6, 3, 60.5, 0], [])
    assert [team[name] for name in names] == [6, 2, 60.5, 0]

    assert "saved      1 min 0 s of compiling\nartifacts  6 reused, 3 shared\n" in ns.cli("stats").stdout
    assert "1 min 0 s" in ns.cli("jobs").stdout
    assert ns.cli("jobs", job).stdout.splitlines()[-3:] == [
        "saved      1 min 0 s of compiling",
        "artifacts  6 reused in 0.50 s (2.0 MiB downloaded)",
        "artifacts  4 built in 8.0 s (2 shared, 2.0 KiB uploaded)",
    ]
    overview, page = (
        ns.server.http.get(f"{path}?namespace={ns.name}").text for path in ("/", f"/jobs/{job}")
    )
    assert 'id="compile-saved" title="60.5 seconds"' in overview and "reused 6 artifacts" in overview
    assert 'id="compile-saved">1 min 0 s<' in page and "<dd>2.0 MiB</dd>" in page


def test_only_xla_and_unlisted_misses_are_unrated_if_hits_are_unknown(ns):
    missed = [entry("a"), fingerprint_entry(1), json_entry("triton", "b")]
    kernels = [kernel(json_entry("triton", "a")), *(kernel(key, "tuned") for key in missed)]
    report_job(ns, kernels=kernels, counts={"hits": 1, "misses": 4, "ranks_with_unknown_hits": 1})
    stats = ns.get("stats")
    assert (stats["misses"], stats["unrated_misses"], stats["hit_rate"]) == (4, 3, 0.5)


def test_frozen_job_that_misses_is_counted_under_a_label_of_its_own(ns):
    report_job(ns, options=["frozen"], labels={"team": "a"}, counts={"hits": 1})
    report_job(ns, labels={"team": "a"}, counts={"misses": 8})
    report_job(ns, options=["frozen"], labels={"team": "a"}, counts={"hits": 2, "misses": 4})
    assert (totals(ns, label="frozen=failed"), totals(ns, label="team=a")) == ((2, 4, 0), (3, 12, 0))


def test_each_kernel_is_counted_at_the_time_of_its_lookup(ns):
    report_kernels(ns, [kernel(entry("ancient"), age_seconds=400 * 86400)])
    report_kernels(ns, [kernel(entry("earlier"), age_seconds=3 * 3600), kernel(entry("now"))])
    for minutes, hits in ((5, 1), (175, 1), (185, 2), (31 * 1440, 3)):
        since = datetime.now(UTC) - timedelta(minutes=minutes)
        assert ns.get("stats", since=since.isoformat())["hits"] == hits, minutes


@pytest.mark.parametrize(
    "counts",
    [
        {"hits": 10**6 + 1},
        {"hits": 1, "timed_hits": 2},
        {"hits": 1, "saved_seconds": 1},
        {"artifacts_shared": 10**6 + 1},
        {"compile_saved_seconds": 1},
        {"artifacts_reused": 1000, "compile_saved_seconds": 366 * 86400},
    ],
)
def test_impossible_counts_are_refused(embedded, counts):
    report_job(embedded.namespace(), counts=counts, status=422)


def test_reports_that_reach_two_replicas_at_once_are_counted_once(postgres):
    settings = {"database_url": postgres.new_database(), "admin_token": "secret"}
    missed = [kernel(entry(number), "tuned", tuning_seconds=1) for number in range(20)]
    with Server(**settings) as first, Server(**settings) as second, ThreadPoolExecutor(8) as pool:
        replicas = [server.namespace("default") for server in (first, second)]

        def send(attempt):
            rank = attempt // 4
            ns = replicas[attempt % 2]
            ns.results(entry(rank, device="looked up"))  # The recorder then adds to the same rows.
            return report_kernels(ns, missed, rank_id=f"rank-{rank}", group=f"job-{rank % 3}")

        job_ids = set(pool.map(send, range(4 * 30)))
        ns = replicas[0]
        assert totals(ns, device="gpu") == (0, 30 * 20, 0)
        assert sum(ns.get(f"jobs/{job}")["counts"]["misses"] for job in job_ids) == 30 * 20

        def listed():
            misses = ns.get("misses", device="gpu")["misses"]
            return [(miss["count"], miss["tuning_seconds"]) for miss in misses]

        wait_until(lambda: listed() == [(30, 30)] * 20, "the misses of both replicas")
