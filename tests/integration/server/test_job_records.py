"""The routes and the command that record, list, show and compare jobs."""

import secrets
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.jobs import job_ids, kernel, report_job, report_kernels
from tests.support.processes import wait_until
from tests.support.samples import H100, H100_FINGERPRINT, entry, gemm
from tests.support.server import Server

A100 = "NVIDIA A100-SXM4-80GB, 108 multiprocessors"


def test_record_keeps_the_reason_that_each_miss_had_at_the_time(ns):
    ns.write(entry("moved", device="other gpu"), entry("gone"), entry("old", version=44))
    ns.post("invalidate", digests=[kernel(entry("gone"))["digest"]])
    missed = [kernel(entry(name), "tuned", upload="waiting") for name in ("moved", "gone", "old", "new")]
    running = {"rank_id": "rank", "ended": False}
    job = report_job(ns, **running, kernels=missed, counts={"misses": 4})
    ns.post("bump")
    report_job(ns, **running, number=2, kernels=[missed[0] | {"upload": "outdated"}], counts={"misses": 4})
    record = ns.get(f"jobs/{job}")
    assert (record["status"], record["counts"]["misses"]) == ("running", 4)
    assert [(listed["name"], listed["reason"], listed["upload"]) for listed in record["kernels"]] == [
        ("hlo moved", "other_device", "outdated"),
        ("hlo gone", "invalidated", "waiting"),
        ("hlo old", "other_version", "waiting"),
        ("hlo new", "new_hlo", "waiting"),
    ]
    text = ns.cli("jobs", f"http://host/jobs/{job}?namespace={ns.name}").stdout
    assert "hlo moved: known on another device" in text and "was stored for other gpu, not gpu" in text


def test_late_or_repeated_report_changes_nothing(ns):
    job = report_job(ns, rank_id="rank", number=2, ended=False, counts={"hits": 2})
    for number in (1, 2):
        report_job(ns, rank_id="rank", number=number, counts={"hits": 9})
    assert ns.get(f"jobs/{job}")["counts"]["hits"] == 2
    report_job(ns, rank_id="rank", number=3, exit_status=7, counts={"hits": 3})
    report_job(ns, rank_id="rank", number=4, ended=False, counts={"hits": 9})
    record = ns.get(f"jobs/{job}")
    assert (record["status"], record["exit_status"], record["counts"]["hits"]) == ("failed", 7, 3)


def test_filters_and_pages(ns):
    h100 = report_job(ns, devices=[H100], labels={"team": "a"}, age_seconds=7200)
    fingerprint = report_job(
        ns, devices=[H100_FINGERPRINT], labels={"team": "b"}, exit_status=1, age_seconds=90
    )
    a100 = report_job(ns, devices=[A100], labels={"team": "a"}, ended=False, age_seconds=60)
    notebook = report_job(ns, exit_status=None)
    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    for query, expected in (
        ({}, [notebook, a100, fingerprint, h100]),
        ({"device": "h100"}, [fingerprint, h100]),
        ({"device": H100}, [fingerprint, h100]),
        ({"device": "A100-80GB"}, [a100]),
        ({"device": "A100-40GB"}, []),
        ({"label": "team=a"}, [a100, h100]),
        ({"label": "team=a", "device": "H100"}, [h100]),
        ({"status": "failed"}, [fingerprint]),
        ({"status": "running"}, [a100]),
        ({"status": "succeeded"}, [h100]),
        ({"status": "ended"}, [notebook]),
        ({"status": "lost"}, []),
        ({"since": an_hour_ago}, [notebook, a100, fingerprint]),
        ({"until": an_hour_ago}, [h100]),
    ):
        assert job_ids(ns, **query) == expected, query
    first = ns.get("jobs", limit=3)
    assert (len(first["jobs"]), job_ids(ns, limit=3, cursor=first["next_cursor"])) == (3, [h100])
    listed = ns.cli_json("jobs", "--device", "H100", "--status", "failed", "--since", "1h")["jobs"]
    assert [job["id"] for job in listed] == [fingerprint]
    assert ns.cli("jobs").stdout.count("NVIDIA H100 80GB HBM3") == 2
    ns.server.namespace().get(f"jobs/{h100}", status=404)


def test_comparison_pairs_kernels_across_devices(ns):
    first = report_job(
        ns,
        devices=[H100],
        kernels=[kernel(entry(name), config=gemm(1)) for name in ("same", "differs", "missed", "first")],
    )
    second = report_job(
        ns,
        devices=[A100],
        kernels=[
            kernel(entry("same", device="other", version=60), config=gemm(1)),
            kernel(entry("differs", device="other", version=60), config=gemm(2)),
            kernel(entry("missed", device="other", version=60), "missed"),
            kernel(entry("second", device="other", version=60), config=gemm(1)),
        ],
    )
    comparison = ns.cli_json("jobs", first, second)
    assert comparison["setup"] == [
        {"name": "devices", "first": "NVIDIA H100 80GB HBM3, DNN 9.10.0", "second": A100},
        {"name": "xla version", "first": "45", "second": "60"},
    ]
    (pair,) = comparison["different_configs"]
    assert (pair["first"]["config"], pair["second"]["config"]) == (gemm(1), gemm(2))
    assert [pair["second"]["name"] for pair in comparison["different_outcomes"]] == ["hlo missed"]
    alone = [comparison[side][0]["name"] for side in ("only_in_first", "only_in_second")]
    assert (alone, comparison["same"]) == (["hlo first", "hlo second"], 1)
    assert f"second: {gemm(2)}" in ns.cli("jobs", first, second).stdout


@pytest.fixture(scope="module")
def limited(new_storage):
    settings = {"admin_token": "secret", "max_job_bytes": 32 * 100_000, "job_lost_seconds": 1}
    with Server(**new_storage() | settings) as server:
        yield server


def test_job_is_lost_once_its_last_rank_is_silent(limited):
    ns = limited.namespace()
    job = report_job(ns, group="a")
    report_job(ns, group="a", ended=False)
    wait_until(lambda: job_ids(ns, status="lost") == [job], "the job to be lost")
    assert [rank["status"] for rank in ns.get(f"jobs/{job}")["ranks"]] == ["lost", "succeeded"]


def test_token_cannot_reach_another_tokens_job(limited):
    ns = limited.namespace()
    same = {"rank_id": "rank", "group": "group", "ended": False}
    owner, other = limited.new_token("write"), limited.new_token("read")
    job = report_job(ns, token=owner, **same, counts={"hits": 1})
    assert report_job(ns, token=other, **same, number=2, counts={"hits": 9}) != job
    limited.http.post(f"/v1/tokens/{owner['name']}/revoke").raise_for_status()
    assert report_job(ns, token=limited.new_token("read", name=owner["name"]), **same, number=3) != job
    record = ns.get(f"jobs/{job}")
    assert (record["counts"]["hits"], record["rank_count"]) == (1, 1)


def test_read_token_displaces_only_its_own_jobs(limited):
    ns, reader = limited.namespace(), limited.new_token("read")
    kept = report_job(ns, token=limited.new_token("read"))

    def large():  # These are about 20 KB after compression.
        return [kernel(entry(number), config=secrets.token_hex(500)) for number in range(35)]

    own = [report_job(ns, token=reader, kernels=large()) for _ in range(20)]
    listed = job_ids(ns)
    assert listed[-1] == kept and listed[:-1] == own[::-1][: len(listed) - 1] and 2 <= len(listed) - 1 <= 6
    # One job cannot outgrow the limit through its ranks either.
    statuses = [report_kernels(ns, large(), token=reader, group="one", status=None) for _ in range(8)]
    assert statuses[0] and statuses[-1] is None
    assert ns.get("stats")["hits"] == 8 * 35  # The reports whose records were refused are counted too.


def test_record_keeps_a_bounded_number_of_kernels(embedded):
    ns = embedded.namespace()
    for number in range(1, 8):
        outcome = "missed" if number > 5 else "hit"
        kernels = [kernel(entry(f"{number} {index}"), outcome) for index in range(1000)]
        job = report_job(ns, rank_id="rank", number=number, ended=False, kernels=kernels)
    outcomes = [listed["outcome"] for listed in ns.get(f"jobs/{job}")["kernels"]]
    assert (outcomes.count("missed"), outcomes.count("hit")) == (1000, 4000)
    report_job(ns, kernels=[*kernels, kernels[0]], status=422)
    report_job(ns, program="a\0b", status=422)
