"""Claims between the agents of several machines, with no framework."""

import os
import signal

import pytest

from tests.support.plugin_steps import entry, recording_proxy, run_standalone, start_standalone, stored
from tests.support.processes import wait_until

QUICK_LEASES = ("set:claims._LEASE_SECONDS:2", "set:claims._RENEWAL_SECONDS:0")


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


def start_holder(ns, *steps, block=8):
    holder = start_standalone(ns, *steps, f"claim:a:{block}:wait")
    assert holder.stdout.readline() == "waiting\n"
    return holder


def test_waiter_adopts_the_result_of_a_holder_that_outlasts_its_lease(ns):
    leases = ("set:claims._LEASE_SECONDS:4", "set:claims._RENEWAL_SECONDS:0")
    with start_holder(ns, *leases) as holder, recording_proxy(ns) as (url, requests):
        settings = ("set:claims._SHORTEST_PAUSE_SECONDS:0.5", "set:results._SILENT_WAIT_SECONDS:1")
        waiter = start_standalone(ns, *settings, "claim:a:16", url=url)
        wait_until(lambda: requests.count("lookup") > 13, "the waiter to ask for longer than one lease")
        assert holder.communicate("\n")[0] == "tuned\n"
        note = "tunecache: waiting for another process that is tuning the same kernel.\n"
        assert waiter.communicate() == ("8\n", note)
    assert (stored(ns), ns.get("conflicts")["conflicts"]) == ({"a": 8}, [])


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_waiter_tunes_if_the_holders_machine_dies_or_hangs(ns, fate):
    with start_standalone(ns, *QUICK_LEASES, "agent", "claim:a:8:wait") as holder:
        agent = int(holder.stdout.readline())
        assert holder.stdout.readline() == "waiting\n"
        os.kill(agent, fate)
        try:
            assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        finally:
            holder.kill()
            if fate == signal.SIGSTOP:
                os.kill(agent, signal.SIGKILL)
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
    long_lease = "set:claims._LEASE_SECONDS:3600"
    with start_standalone(ns, long_lease, "claim:a:8:fail", "wait") as holder:
        assert holder.stdout.readline() == "waiting\n"
        assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        holder.communicate("\n")


def test_no_process_waits_for_one_that_has_hit(ns):
    # The agent has fetched its page before the key is stored, so only the request for the claim finds it.
    steps = ("set:results._FRESH_SECONDS:600", "patience:600:600", "get:b", "wait")
    with start_standalone(ns, *steps, "holding:a:forked:claim:a:16") as job:
        assert (job.stdout.readline(), job.stdout.readline()) == ("None\n", "waiting\n")
        ns.write(entry("a", 8))
        try:
            assert job.communicate("\n", timeout=60)[0] == "8\n"
        finally:
            job.kill()


def test_rank_of_a_distributed_job_never_waits(ns, monkeypatch):
    with start_holder(ns) as holder:
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert run_standalone(ns, "claim:a:16") == (["tuned"], [])
        holder.communicate("\n")
