"""What all plugins have in common, with no framework. The real ones are in tests/frameworks."""

import json
import subprocess
from unittest.mock import ANY

import pytest

from tests.support.machine import Machine, pretend_xla
from tests.support.plugin_steps import (
    PROGRAM,
    counts,
    entry,
    recording_proxy,
    run_standalone,
    start_standalone,
    stored,
)
from tests.support.processes import wait_until
from tests.support.proxy import once
from tests.support.server import Server


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def machine(ns, tmp_path):
    return Machine(ns, tmp_path)


def test_500_misses_cost_no_request_while_the_copy_is_current(ns):
    ns.write(entry("another kernel"))
    steps = ("set:results._CURRENT_SECONDS:600", "set:results._FRESH_SECONDS:600")
    with recording_proxy(ns) as (url, requests):
        assert run_standalone(ns, *steps, "get-many:500", url=url) == (["None"] * 500, [])
    assert [route for route in requests if route != "jobs"] == ["lookup", "changes"]


def test_500_kernels_cost_one_request_and_count_as_500_hits(ns):
    ns.write(*(entry(f"kernel {number}", number + 1) for number in range(500)))
    ns.write(entry("kernel 0", device="another GPU"), entry("kernel 0", version="2.14.0"))
    with recording_proxy(ns) as (url, requests):
        results, warnings = run_standalone(ns, "set:results._FRESH_SECONDS:600", "get-many:500", url=url)
    assert (results, warnings) == ([str(number + 1) for number in range(500)], [])
    # The lookup has no keys, and learns the epoch. The job's record is sent by another thread.
    assert [route for route in requests if route != "jobs"] == ["lookup", "changes"]
    assert (counts(ns), ns.get("stats")["pulled"]) == ({"inductor": (500, 0)}, 500)


def test_entries_past_the_prefetch_hit_and_count_once(ns):
    ns.write(*(entry(f"kernel {number}") for number in range(5)))
    assert run_standalone(ns, "set:results._PAGE_SIZE:2", "get-many:6", "get:kernel 4")[0] == ["64"] * 5 + [
        "None",
        "64",
    ]
    assert counts(ns) == {"inductor": (5, 0)}


@pytest.mark.parametrize(
    ("setting", "trigger"),
    [("_FRESH_SECONDS", "get:a"), ("_CURRENT_SECONDS", "get:another")],
    ids=["time", "a miss"],
)
def test_bump_reaches_a_running_process_which_then_shares_nothing(ns, setting, trigger):
    ns.write(entry("a"))
    steps = [f"set:results.{setting}:0", "get:a", "bump", trigger, "get:a", "put:a:32", "put:b:32"]
    results, warnings = run_standalone(ns, *steps)
    assert ("64" in results, results[-1], stored(ns)) == (True, "None", {})
    assert warnings == [
        "tunecache: entries were invalidated after this process began. Its matching results are not shared."
    ]


def test_invalidation_costs_a_running_process_only_the_entries_that_it_matches(ns):
    ns.write(*(entry(f"kernel {number}") for number in range(50)))
    steps = [
        "set:results._FRESH_SECONDS:0",
        "get:kernel 0",
        "put:own:16",
        "invalidate:kernel 0",
        "invalidate:own",
    ]
    steps += ["get:kernel 0", "get:kernel 1", "get:own", "put:kernel 0:32", "put:new:32"]
    results, warnings = run_standalone(ns, *steps)
    assert (results, len(warnings)) == (["64", "None", "64", "None"], 1)
    assert (stored(ns).keys() & {"kernel 0", "own", "new"}, ns.get("stats")["pulled"]) == ({"new"}, 50)


def test_removal_reaches_a_process_that_has_fetched_only_some_pages(ns):
    ns.write(*(entry(f"kernel {number}") for number in range(9)))
    steps = ["set:results._PAGE_SIZE:2", "set:results._FRESH_SECONDS:600", "get:kernel 0", "get:kernel 8"]
    steps += ["invalidate:kernel 0", "invalidate:kernel 8", "get:another", "get:kernel 0", "get:kernel 8"]
    assert run_standalone(ns, *steps)[0] == ["64", "64", "None", "None", "None"]


def test_loser_gets_the_winner_from_then_on(ns):
    ns.write(entry("other"))
    with start_standalone(ns, "get:a", "wait", "put:a:32", "get:a") as process:
        assert [process.stdout.readline() for _ in range(2)] == ["None\n", "waiting\n"]
        ns.write(entry("a", 128))
        assert process.communicate("\n") == ("128\n", "")
    assert counts(ns) == {"inductor": (0, 1)}


def test_pending_write_is_uploaded_once_it_has_settled_and_only_the_last(ns):
    steps = ["set:results._WITHDRAWAL_SECONDS:3", "pending:a:1", "pending:a:2", "wait"]
    with start_standalone(ns, *steps) as process:
        assert wait_until(lambda: stored(ns), "a pending write to be uploaded") == {"a": 2}
        process.communicate("\n")
    assert ns.get("conflicts")["conflicts"] == []


def test_withdrawn_pending_write_is_never_uploaded(ns, machine):
    steps = ["pending:a:8", "withdraw:a", "pending:b:8", "withdraw:b", "pending:b:16"]
    assert machine.run(*PROGRAM, *steps, "die", status=-9).lines == [
        "tunecache: 0 reused, 1 tuned and shared"
    ]
    run_standalone(ns, *steps)
    assert stored(ns) == {"b": 16}


def test_requests_stay_out_of_the_users_log(ns):
    assert run_standalone(ns, "log", "get:a", "put:a:8") == (["None"], [])


def test_forked_children_share_and_count_their_own_work_only(ns):
    ns.write(entry("a"), entry("b"))
    results, _ = run_standalone(ns, "get:a", "pending:c:8", "forked:get:b", "forked:pending:d:8")
    assert (results, stored(ns)) == (["64", "64"], {"a": 64, "b": 64, "c": 8, "d": 8})
    assert counts(ns) == {"inductor": (2, 2)}


def test_unresponsive_server_costs_one_request():
    with Server() as server:
        ns = server.namespace()
        with recording_proxy(ns) as (url, requests), server.paused():
            results, warnings = run_standalone(
                ns,
                "set:remote._FIRST_RETRY_SECONDS:60",
                "get-many:50",
                "put:a:8",
                "pending:b:8",
                "forked:get:c",
                url=url,
            )
    assert (results, requests, len(warnings)) == (["None"] * 51, ["lookup"], 1)


@pytest.mark.parametrize("settings", [{"url": "nonsense"}, {"namespace": "../x"}, {"token": "é"}], ids=str)
def test_bad_setting_is_one_warning(ns, settings):
    assert len(run_standalone(ns, "get:a", "put:a:8", "get:b", **settings)[1]) == 1


def test_full_quota_stops_the_writes_but_not_the_reads(ns):
    ns.write(entry("a"))
    with recording_proxy(ns, lambda path: 507 if path.endswith("entries") else None) as (url, requests):
        results, warnings = run_standalone(ns, "put:b:8", "put:c:8", "get:a", url=url)
    assert (results, len(warnings), requests.count("entries")) == (["64"], 1, 1)


def test_read_token_shares_nothing_quietly(tmp_path):
    with Server(admin_token="secret") as server:
        ns, token = server.namespace(), server.new_token("read")["token"]
        ns.write(entry("a"))
        assert run_standalone(ns, "get:a", "put:b:8", token=token) == (["64"], [])
        completed = Machine(ns, tmp_path).run(*PROGRAM, "get:a", "put:b:8", env={"TUNECACHE_TOKEN": token})
        assert (completed.lines, stored(ns)) == (["tunecache: 1 reused, 1 tuned"], {"a": 64})


def test_run_counts_xla_and_plugins_together_and_the_server_by_kind(ns, machine):
    ns.write(entry("a"))
    both = " && ".join(map(subprocess.list2cmdline, (pretend_xla(), [*PROGRAM, "get:a", "put:b:8"])))
    completed = machine.run("--json", "--label", "team=x", "sh", "-c", both)
    assert json.loads(completed.stderr) == {"reused": 1, "tuned": 59, "shared": 59, "job_url": ANY}
    assert counts(ns) == {"inductor": (1, 1), "xla": (0, 58)}
    assert len(ns.get("entries", label="team=x")["entries"]) == 59
    assert len(machine.look().found) == 58


def test_run_shares_and_counts_for_a_process_that_was_killed(ns, machine):
    ns.write(entry("a"))
    completed = machine.run(*PROGRAM, "get:a", "pending:b:1", "pending:b:2", "die", status=-9)
    assert completed.lines == ["tunecache: 1 reused, 1 tuned and shared"]
    assert (stored(ns), counts(ns)) == ({"a": 64, "b": 2}, {"inductor": (1, 1)})


def test_next_run_shares_for_a_run_that_was_killed_in_an_outage(ns, machine, gateway):
    gateway.down = True
    with machine.start(*gateway.options, *PROGRAM, "put:a:8", "wait", "die") as process:
        assert process.stdout.readline() == "waiting\n"
        process.kill()
        process.communicate("\n")
    gateway.down = False
    machine.run(*gateway.options, "true")
    assert stored(ns) == {"a": 8}


def test_run_that_found_the_server_down_spares_its_processes_the_wait(ns, machine):
    with recording_proxy(ns, lambda path: 503) as (url, requests):
        machine.run("--url", url, "--timeout", 0.5, *PROGRAM, "get-many:3")
    assert requests == ["changes"]


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--strict"], 125)])
def test_failure_in_many_processes_is_one_line_from_run(ns, machine, options, status):
    with recording_proxy(ns, lambda path: 500 if "kind=" in path else None) as (url, _):
        completed = machine.run(
            "--url", url, *options, *PROGRAM, "forked:get:a", "forked:get:b", status=status
        )
    assert completed.stderr.count("answered 500") == 1


def test_write_whose_response_was_lost_is_stored_once(ns, machine):
    ns.write()
    with recording_proxy(ns, once("entries", "lose")) as (url, _):
        completed = machine.run("--url", url, *PROGRAM, "get:a", "put:a:8")
    assert (completed.lines, stored(ns)) == (["tunecache: 0 reused, 1 tuned and shared"], {"a": 8})


def test_ranks_of_a_snapshot_all_see_the_same(ns, machine):
    ns.write(*(entry(f"kernel {number}") for number in range(3)))
    for _ in range(2):
        completed = machine.run("--snapshot", "job", *PROGRAM, "get-many:4")
        assert completed.stdout.split() == ["64", "64", "64", "None"]
        ns.write(entry("kernel 3"))


def test_rank_keeps_its_snapshot_through_an_outage(ns, machine):
    ns.write(entry("a"))
    with recording_proxy(ns, lambda path: 503 if path.endswith("entries") else None) as (url, _):
        completed = machine.run(
            "--url", url, "--snapshot", "job", *PROGRAM, "get:b", "put:b:8", "get:a", status=125
        )
    assert completed.stdout.split() == ["None", "64"]


def test_frozen_run_fails_on_a_miss_and_shares_nothing(ns, machine):
    ns.write(entry("a"))
    machine.run("--frozen", *PROGRAM, "get:a")
    completed = machine.run("--frozen", *PROGRAM, "get:b", "put:b:8", status=125)
    assert completed.lines[-1] == "tunecache: 0 reused, 1 tuned, which --frozen forbids"
    assert stored(ns) == {"a": 64}


def test_warming_run_counts_apart(ns, machine):
    machine.run("--warm", *PROGRAM, "get:a", "put:a:8")
    statistics = ns.get("stats")
    assert (statistics["misses"], statistics["warming"]) == (0, {"hits": 0, "misses": 1})


def test_bug_in_a_plugin_is_a_warning_but_fails_a_frozen_run(machine):
    assert "a bug in a plugin" in machine.run("--strict", *PROGRAM, "fail").warnings[0]
    assert "a bug in a plugin" in machine.run("--frozen", *PROGRAM, "fail", status=125).stderr


def test_process_that_withdraws_its_pending_write_leaves_anothers_result(ns, machine):
    machine.run(*PROGRAM, "pending:a:8", "forked:pending-and-withdraw:a:16", "die", status=-9)
    assert stored(ns) == {"a": 8}


def test_refused_result_does_not_take_the_others_with_it(ns):
    _, warnings = run_standalone(
        ns, "pending:a:8", "pending:invalid:0", "pending:b:8", "put:invalid:0", "put:c:8"
    )
    assert (stored(ns), len(warnings)) == ({"a": 8, "b": 8, "c": 8}, 1)
