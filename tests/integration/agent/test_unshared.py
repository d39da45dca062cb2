"""A job that cannot share is no slower than without tunecache, and shares again as soon as it can."""

import json

import pytest

from tests.support.machine import Machine, job_id, tune_kernels
from tests.support.plugin_steps import PROGRAM, entry, run_standalone, start_standalone, stored
from tests.support.processes import wait_until
from tests.support.samples import entry as xla_entry
from tests.support.server import Server


@pytest.fixture
def ns(guarded):
    (ns := guarded.namespace()).write()
    return ns


def test_read_token_keeps_its_results_until_they_are_invalidated_or_the_fleet_has_a_winner(ns, machine):
    reader = {"TUNECACHE_TOKEN": ns.server.new_token("read")["token"]}

    def found(*options):
        return machine.run(*options, *PROGRAM, "get:a", "get:b", "get:c", env=reader).stdout.split()

    machine.run(*PROGRAM, "put:a:8", "put:b:8", "put:c:8", env=reader)
    assert (found(), found("--snapshot", "job"), stored(ns)) == (["8"] * 3, ["None"] * 3, {})
    assert machine.run(*PROGRAM, "get:a").stdout == "None\n"
    machine.run(*PROGRAM, "invalidate:b")
    ns.write(entry("c", 16))
    assert found() == ["8", "None", "16"]
    ns.post("bump")
    assert (found(), stored(ns)) == (["None"] * 3, {})


def test_read_token_keeps_xlas_results_too(ns, machine):
    reader = {"TUNECACHE_TOKEN": ns.server.new_token("read")["token"]}
    summaries = [machine.run(*tune_kernels("a"), env=reader).lines[-1] for _ in range(2)]
    assert summaries == ["tunecache: 0 reused, 1 tuned", "tunecache: 1 reused, 0 tuned"]
    ns.post("bump")
    assert machine.look(env=reader).found == {}


@pytest.mark.parametrize("obstacle", ["invalidated", "quota"])
def test_job_that_cannot_share_takes_no_claim_and_says_so_at_once(tmp_path, obstacle):
    with Server(quotas=f"full={1 if obstacle == 'quota' else 100}") as server:
        (ns := server.namespace("full")).write(xla_entry("a"))
        bump = ["bump"] if obstacle == "invalidated" else []
        with start_standalone(ns, "get:b", *bump, "claim:a:8:wait", dir=tmp_path) as job:
            assert [job.stdout.readline() for _ in range(2)] == ["None\n", "waiting\n"]
            assert obstacle in job.stderr.readline()
            key = {name: value for name, value in entry("a").items() if name != "result"}
            answer = ns.post("lookup", keys=[key], claim_seconds=5, claim_id="0" * 32)["results"][0]
            assert answer["status"] != "pending"
            job.communicate("\n")


def test_process_shares_again_after_a_bump_is_undone(ns):
    with start_standalone(ns, "get:a", "bump", "put:a:8", "wait", "put:b:8", "spawned:put:c:8") as job:
        assert [job.stdout.readline() for _ in range(2)] == ["None\n", "waiting\n"]
        ns.cli("undo", "--yes")
        job.communicate("\n")
    assert stored(ns) == {"b": 8, "c": 8}


def test_new_token_takes_over_the_waiting_results_and_nothing_is_counted_twice(ns):
    old, new = (ns.server.new_token("write") for _ in range(2))
    steps = ["enable", "put:a:8", "wait", "put:b:8", f"token:{new['token']}", "put:c:8"]
    with start_standalone(ns, *steps, token=old["token"]) as job:
        job.stdout.readline()
        wait_until(lambda: ns.get("stats")["misses"] == 1, "the first report")
        ns.cli("token", "revoke", old["name"], "--yes")
        job.communicate("\n")
    writers = {stored["hlo"]: stored["writer"] for stored in ns.get("entries")["entries"]}
    assert (writers, ns.get("stats")["misses"]) == ({"a": old["name"], "b": new["name"], "c": new["name"]}, 3)


def test_refused_token_gets_nothing_from_the_machine(ns, machine):
    token = ns.server.new_token("read")
    reader = {"TUNECACHE_TOKEN": token["token"]}
    ns.write(entry("a"))
    assert machine.run(*PROGRAM, "get:a", "put:b:8", env=reader).stdout == "64\n"
    ns.cli("token", "revoke", token["name"], "--yes")
    assert machine.run(*PROGRAM, "get:a", "get:b", env=reader).stdout == "None\nNone\n"


def test_results_of_a_job_with_a_token_but_no_url_wait_for_one_with_both(ns, tmp_path):
    assert "no URL" in run_standalone(ns, "put:a:8", url=None, dir=tmp_path)[1][0]
    run_standalone(ns, "enable", dir=tmp_path)
    assert stored(ns) == {"a": 8}


def test_summary_record_and_statistics_agree_beyond_what_a_record_keeps(ns, tmp_path):
    ns.write(*(entry(f"kernel {number}") for number in range(4500)))
    steps = ["get-many:4500", *(f"pending:new {number}:8" for number in range(1200))]
    summary = json.loads(Machine(ns, tmp_path).run("--json", *PROGRAM, *steps).lines[-1])
    record, statistics = ns.get(f"jobs/{job_id(summary['job_url'])}")["counts"], ns.get("stats")
    assert (summary["reused"], summary["tuned"]) == (4500, 1200)
    assert [(counts["hits"], counts["misses"]) for counts in (record, statistics)] == [(4500, 1200)] * 2


@pytest.mark.parametrize(
    ("damage", "steps"),
    [("UPDATE entries SET body = x'00'", ["get:b", "get:a"]), ("DELETE FROM entries", ["get:a"])],
    ids=["changed", "lost"],
)
def test_damaged_copy_of_a_winner_does_not_let_an_unshared_result_win(ns, machine, damage, steps):
    reader = {"TUNECACHE_TOKEN": ns.server.new_token("read")["token"]}
    machine.run(*PROGRAM, "put:a:8", env=reader)
    ns.write(entry("a", 16), entry("b", 16))
    assert machine.run(*PROGRAM, "get:a", env=reader).stdout == "16\n"
    with machine.database() as database:
        database.write(lambda connection: connection.execute(damage))
    assert machine.run(*PROGRAM, *steps, env=reader).stdout.split() == ["16"] * len(steps)
