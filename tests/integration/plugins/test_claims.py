"""Claims between the agents of several machines, with no framework."""

import json
import signal

import pytest

from tests.support.plugin_steps import recording_proxy, run_standalone, start_standalone, stored
from tests.support.processes import wait_until
from tests.support.proxy import Page

QUICK_LEASES = ("set:_LEASE_SECONDS:2", "set:_RENEWAL_SECONDS:0")


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


def start_holder(ns, *steps, block=8):
    holder = start_standalone(ns, *steps, f"claim:a:{block}:wait")
    assert holder.stdout.readline() == "waiting\n"
    return holder


def test_waiter_adopts_the_result_of_a_holder_that_outlasts_its_lease(ns):
    leases = ("set:_LEASE_SECONDS:4", "set:_RENEWAL_SECONDS:0")
    with start_holder(ns, *leases) as holder, recording_proxy(ns) as (url, requests):
        settings = ("set:_SHORTEST_PAUSE_SECONDS:0.5", "set:_SILENT_WAIT_SECONDS:1")
        waiter = start_standalone(ns, *settings, "claim:a:16", url=url)
        wait_until(lambda: requests.count("lookup") > 13, "the waiter to ask for longer than one lease")
        assert holder.communicate("\n")[0] == "tuned\n"
        note = "tunecache: waiting for another process that is tuning the same kernel.\n"
        assert waiter.communicate() == ("8\n", note)
    assert (stored(ns), ns.get("conflicts")["conflicts"]) == ({"a": 8}, [])


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_waiter_tunes_if_the_holders_machine_dies_or_hangs(ns, fate):
    with start_holder(ns, *QUICK_LEASES) as holder:
        holder.send_signal(fate)
        assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        holder.kill()
    assert stored(ns) == {"a": 16}


@pytest.mark.parametrize(
    ("holder_steps", "waiter_steps"),
    [((*QUICK_LEASES, "patience:0:600"), ()), ((), ("patience:600:1",))],
    ids=["stuck", "slow"],
)
def test_waiter_tunes_if_the_holder_is_stuck_or_slow(ns, holder_steps, waiter_steps):
    with start_holder(ns, *holder_steps) as holder:
        assert run_standalone(ns, *waiter_steps, "claim:a:16") == (["tuned"], [])
        holder.communicate("\n")
    assert stored(ns) == {"a": 16}


def test_claim_ends_at_once_if_the_holder_has_no_result(ns):
    long_lease = "set:_LEASE_SECONDS:3600"
    with start_standalone(ns, long_lease, "claim:a:8:fail", "wait") as holder:
        assert holder.stdout.readline() == "waiting\n"
        assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        holder.communicate("\n")


def test_rank_of_a_distributed_job_never_waits(ns, monkeypatch):
    with start_holder(ns) as holder:
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        holder.communicate("\n")


def test_server_that_lacks_a_kind_still_serves_the_others(ns):
    detail = "kind is 'flashinfer', but must be one of: xla, triton, inductor."
    problem = {"type": "about:blank", "title": "Unprocessable Entity", "status": 422, "detail": detail}
    headers = {"Content-Type": "application/problem+json", "X-Request-Id": "1"}
    refusal = Page(422, json.dumps(problem), headers)
    with recording_proxy(ns, lambda path: refusal if "kind=flashinfer" in path else None) as (url, _):
        results, warnings = run_standalone(ns, "tactic", "put:a:8", "get:a", url=url)
    assert (results, len(warnings)) == (["False", "8"], 1) and "too old" in warnings[0]
    assert [entry["kind"] for entry in ns.get("entries")["entries"]] == ["inductor"]
