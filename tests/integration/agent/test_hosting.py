"""The agent serves a job from `run` or from the job's own process, and never fails or hangs it."""

import json
import signal
import subprocess
import sys
import venv

import pytest

from tests.support.machine import RunResult, needs_root, pretend_xla, through_shell
from tests.support.plugin_steps import PROGRAM, counts, entry, run_standalone, start_standalone, stored
from tests.support.processes import wait_until
from tests.support.samples import CLASSIC, FINGERPRINT


@pytest.fixture(scope="module")
def bare_program(tmp_path_factory):
    """The program, in a Python that has no tunecache."""
    venv.create(folder := tmp_path_factory.mktemp("bare"))
    return [folder / "bin/python", PROGRAM[1]]


def test_python_without_tunecache_shares_through_a_shell(ns, machine, bare_program):
    ns.write(entry("a"))
    completed = machine.run(*through_shell(*bare_program, "get:a", "forked:put:b:8"))
    assert (completed.stdout, completed.lines) == ("64\n", ["tunecache: 1 reused, 1 tuned and shared"])


@pytest.mark.parametrize(
    ("fixture", "count"), [(CLASSIC, 58), (FINGERPRINT, 20)], ids=["classic", "fingerprint"]
)
def test_command_without_a_plugin_shares_while_it_runs(ns, machine, fixture, count):
    ns.write()
    with machine.start(*pretend_xla(fixture, "--then", "read line")) as job:
        wait_until(lambda: ns.export()[1]["entries"] == count, "the running job's results, with their keys")
        wait_until(lambda: ns.get("stats")["misses"] == count, "the running job's usage")
        assert RunResult(*job.communicate("\n")).lines == [f"tunecache: 0 reused, {count} tuned and shared"]
    assert ns.get("stats")["misses"] == count


def test_result_is_uploaded_before_its_key_is_known_and_gets_the_key_later(ns, machine):
    ns.write()
    dump = f'read line; cp {CLASSIC}/results.pb "$TEST_UNDECLARED_OUTPUTS_DIR/tunecache-dump.pb"'
    with machine.start(*pretend_xla(CLASSIC, "--no-dump", "--then", dump)) as job:
        wait_until(lambda: len(ns.get("entries")["entries"]) == 58, "the results of an unfinished compile")
        assert RunResult(*job.communicate("\n")).lines == ["tunecache: 0 reused, 58 tuned and shared"]
    assert ns.export()[1]["entries"] == 58


def test_job_starts_its_own_agent_when_run_is_killed_and_keeps_its_epoch(ns, machine):
    ns.write(entry("a"), entry("old"))
    steps = ["get:a", "wait", "get:a", "put:b:8", "put:old:8"]
    with machine.start("--label", "team=x", *PROGRAM, *steps) as job:
        assert [job.stdout.readline() for _ in range(2)] == ["64\n", "waiting\n"]
        job.kill()
        job.wait()
        ns.post("invalidate", digests=[ns.get("entries")["entries"][1]["digest"]])
        assert job.communicate("\n")[0] == "64\n"
    assert (stored(ns), len(ns.get("entries", label="team=x")["entries"])) == ({"a": 64, "b": 8}, 1)


def test_python_without_tunecache_warns_once_when_run_is_killed(ns, machine, bare_program):
    ns.write(entry("a"))
    with machine.start(*bare_program, "get:a", "wait", "get:a", "put:b:8", "forked:get:a") as job:
        assert [job.stdout.readline() for _ in range(2)] == ["64\n", "waiting\n"]
        job.kill()
        job.wait()
        stdout, stderr = job.communicate("\n")
    assert (stdout.split(), ["has ended" in line for line in stderr.splitlines()]) == (["None"] * 2, [True])


def test_paused_agent_costs_one_wait_and_is_used_again_afterwards(ns, machine):
    ns.write(entry("a"), entry("b", 32))
    with machine.start(*PROGRAM, "wait", "timed:get:a", "timed:get-many:50", "wait", "wait", "get:b") as job:

        def lines_until_wait():
            print(file=job.stdin, flush=True)
            return list(iter(lambda: job.stdout.readline().strip(), "waiting"))

        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        try:
            assert lines_until_wait() == ["None", "slow", *["None"] * 50, "quick"]
        finally:
            job.send_signal(signal.SIGCONT)
        wait_until(lambda: ns.get("stats")["pulled"], "the agent to answer the old request")
        lines_until_wait()
        stdout, stderr = job.communicate("\n")
    # The late reply about "a" must not be taken for the answer about "b".
    assert (stdout in ("32\n", "None\n"), stderr.count("does not answer"), job.returncode) == (True, 1, 0)


def test_strict_run_fails_if_its_agent_was_paused_until_the_command_had_ended(machine):
    with machine.start("--strict", *PROGRAM, "wait", "put:a:8", "get:b") as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        try:
            print(file=job.stdin, flush=True)
            job.stdout.readline()
        finally:
            job.send_signal(signal.SIGCONT)
        assert ("error: the agent was paused" in job.communicate()[1], job.returncode) == (True, 125)


def test_summary_tells_shared_results_from_waiting_ones(machine, gateway):
    with machine.start(*gateway.options, *PROGRAM, "put:a:8", "wait", "put:b:8") as job:
        job.stdout.readline()
        gateway.down = True
        assert "2 tuned, 1 of them shared, and the others to be shared on a" in job.communicate("\n")[1]


def test_running_job_uses_the_server_again_after_an_outage(ns, gateway):
    ns.write(entry("a"))
    gateway.down = True
    steps = ["set:remote._FIRST_RETRY_SECONDS:0.1", "get:a", "put:b:8", "wait", "get:a"]
    with start_standalone(ns, *steps, url=gateway.options[1]) as job:
        assert [job.stdout.readline() for _ in range(2)] == ["None\n", "waiting\n"]
        gateway.down = False
        wait_until(lambda: "b" in stored(ns), "the result of the outage")
        stdout, stderr = job.communicate("\n")
    assert (stdout, len(stderr.splitlines())) == ("64\n", 1)


def test_enable_serves_the_process_and_its_children_and_flushes_at_exit(ns):
    ns.write(entry("a"))
    steps = [
        "set:results._WITHDRAWAL_SECONDS:600",
        "enable",
        "get:a",
        "forked:get:a",
        "spawned:put:b:8",
        "pending:c:8",
    ]
    assert run_standalone(ns, *steps) == (["64", "64"], [])
    assert (stored(ns), counts(ns)) == ({"a": 64, "b": 8, "c": 8}, {"inductor": (1, 2)})
    assert len(ns.get("entries", label="team=x")["entries"]) == 2


def test_enable_under_run_leaves_the_job_to_run(ns, machine):
    completed = machine.run(*PROGRAM, "enable", "put:a:8")
    assert "arguments of tunecache.enable() are ignored" in completed.lines[0]
    assert completed.lines[1:] == ["tunecache: 0 reused, 1 tuned and shared"]


def test_process_without_a_writable_directory_still_shares(ns):
    ns.write(entry("a"))
    assert run_standalone(ns, "get:a", "put:b:8", dir="/dev/null/state") == (["64"], [])
    assert stored(ns) == {"a": 64, "b": 8}


def test_results_of_a_process_without_run_wait_on_disk_for_a_later_one(ns, gateway):
    ns.write()
    gateway.down = True
    run_standalone(ns, "put:a:8", url=gateway.options[1])
    gateway.down = False
    with start_standalone(ns, "enable", "wait", url=gateway.options[1]) as later:
        assert wait_until(lambda: stored(ns), "the earlier process's result") == {"a": 8}
        later.communicate("\n")


@needs_root
def test_another_user_gets_no_answer_from_the_socket(machine):
    ask = (
        "import os, socket, sys; os.setuid(int(sys.argv[2])); agent = socket.socket(socket.AF_UNIX)\n"
        "agent.connect('\\0' + sys.argv[1])\n"
        'try: agent.send(b\'{"method": "status", "arguments": {}}\\n\'); '
        "print(agent.recv(99).decode().strip())\n"
        "except ConnectionError: print()"
    )
    with machine.start("sh", "-c", 'echo "$TUNECACHE_AGENT"; read line') as job:
        address = json.loads(job.stdout.readline())["address"]
        replies = [
            subprocess.check_output([sys.executable, "-c", ask, address, user]) for user in ("0", "60001")
        ]
        job.communicate("\n")
    assert replies == [b'{"available": true, "epoch": null}\n', b"\n"]
