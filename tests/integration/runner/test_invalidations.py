"""What a job shares, and what a machine downloads, when entries are invalidated around it."""

import json
import shlex

import pytest

from tests.support.machine import pretend_xla
from tests.support.samples import (
    CLASSIC,
    FINGERPRINT,
    H100,
    OLDER_FINGERPRINT,
    cache_files,
    entry,
    gemm,
)


def job_during(ns, *requests, fixture=FINGERPRINT):
    """Return a command that sends these (route, body) requests, and then tunes a fixture's entries."""
    commands = (
        f"curl -sSf -o /dev/null -d {shlex.quote(json.dumps(body))} {ns.server.url}{ns.path}/{route}"
        for route, body in requests
    )
    return pretend_xla(fixture, "--first", " && ".join(commands))


def test_job_shares_everything_across_an_unrelated_invalidation_and_a_promotion(ns, machine):
    ns.write(entry("a", device="old"), entry("b"), entry("b", 2))
    (conflict,) = ns.get("conflicts")["conflicts"]
    promotion = {"digest": conflict["entry"]["digest"], "id": conflict["rivals"][0]["id"]}
    completed = machine.run(*job_during(ns, ("invalidate", {"device": "old"}), ("promote", promotion)))
    assert completed.lines == ["tunecache: 0 reused, 20 tuned and shared"]
    assert (len(ns.get("entries")["entries"]), ns.results(entry("b"))) == (21, [gemm(2)])


@pytest.mark.parametrize("conditions", [{"device": H100}, {"labels": {"team": "a"}}], ids=["device", "label"])
def test_job_shares_nothing_across_an_invalidation_that_matches_it(ns, machine, conditions):
    ns.write(entry("a", device=H100), labels={"team": "a"})
    completed = machine.run("--label", "team=a", *job_during(ns, ("invalidate", conditions)))
    assert "20 tuned but not shared" in completed.stderr
    assert (machine.look().found, ns.get("entries")["entries"], machine.waiting()) == ({}, [], 0)


def test_job_shares_the_results_that_an_invalidation_does_not_match(ns, machine):
    ns.write()
    digest = min(cache_files(CLASSIC / "dir")).removesuffix(".textproto")
    invalidation = ("invalidate", {"digests": [digest], "record_if_empty": True})
    completed = machine.run(*job_during(ns, invalidation, fixture=CLASSIC))
    assert "58 tuned, 57 of them shared, since" in completed.stderr
    assert (len(machine.look().found), machine.waiting()) == (57, 0)


def test_results_of_an_outage_survive_an_unrelated_invalidation(ns, machine, gateway):
    ns.write(entry("a", device="old"))
    machine.look(*gateway.options)
    gateway.down = True
    machine.run("--timeout", 0.5, *gateway.options, *pretend_xla(FINGERPRINT), patient=False)
    gateway.down = False
    ns.post("invalidate", device="old")
    assert len(machine.look(*gateway.options).found) == 20


def test_machine_downloads_only_the_next_best_variant_of_a_removed_file(ns, machine):
    ns.cli("push", OLDER_FINGERPRINT / "cache.pb", CLASSIC)
    ns.cli("push", FINGERPRINT / "cache.pb")
    before = machine.look().found
    newest = ns.get("entries", kind="xla-fingerprint")["entries"][20]
    classic = ns.get("entries", kind="xla")["entries"][0]
    pulled = ns.get("stats")["pulled"]
    ns.post("invalidate", digests=[newest["digest"], classic["digest"]])
    path = f"{newest['device']}/{newest['hlo']}.pb"
    del before[f"{classic['digest']}.textproto"]
    assert machine.look().found == before | {path: cache_files(OLDER_FINGERPRINT / "dir")[path]}
    assert ns.get("stats")["pulled"] - pulled == 1


def test_late_rank_keeps_the_snapshot_and_shares_after_an_unrelated_change(ns, machine, other_machine):
    ns.write(entry("a"))
    first = machine.look("--snapshot", "job")
    ns.write(entry("b", device=H100))
    ns.post("invalidate", device=H100)
    assert other_machine.look("--snapshot", "job").found == first.found
    late = machine.run("--snapshot", "job", *pretend_xla(FINGERPRINT))
    assert (late.found, "20 tuned and shared" in late.stderr) == (first.found, True)
    ns.post("invalidate", device="gpu")
    assert "new snapshot name" in machine.look("--snapshot", "job", status=125).stderr
