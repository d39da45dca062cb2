"""Results that cannot be uploaded at once wait on disk, and are never deleted without a message."""

import json
import shlex
import signal
import sqlite3
import threading
import time
from contextlib import closing
from unittest.mock import ANY

import pytest

from tests.support.machine import Machine, pretend_xla, tune_kernels
from tests.support.nginx import Nginx
from tests.support.plugin_steps import PROGRAM
from tests.support.proxy import Page
from tests.support.samples import CLASSIC, entry
from tests.support.server import Server

THREE_HOURS_FAST = "import time; real = time.time; time.time = lambda: real() + 3 * 3600"
AFTER_A_REBOOT = "from tunecache.agent import uptime; uptime.now = lambda: ('another boot', 1.0)"
A_MONTH_FAST = THREE_HOURS_FAST.replace("3 * 3600", "30 * 86400")


def stored(ns):
    return ns.export(format="directory")[1]["entries"]


def leave_waiting(machine, gateway, *names, **options):
    """Run a job whose upload fails."""
    gateway.fault_for = lambda path: 502 if "/entries" in path else None
    assert "on a later run" in machine.run(*gateway.options, *tune_kernels(*names), **options).lines[-1]
    gateway.fault_for = lambda path: None


@pytest.mark.parametrize("known_before", [True, False], ids=["epoch seen before", "never seen"])
@pytest.mark.parametrize("bumped", [False, True], ids=["", "bumped meanwhile"])
def test_results_tuned_during_an_outage_are_uploaded_later_unless_outdated(
    ns, machine, gateway, known_before, bumped
):
    ns.write()
    if known_before:
        ns.post("bump")
        machine.look(*gateway.options)
    gateway.down = True
    completed = machine.run(*gateway.options, *pretend_xla())
    assert (len(completed.warnings), "58 tuned, to be shared on a later run" in completed.stderr) == (1, True)
    gateway.down = False
    if bumped:
        ns.post("bump")
    later = machine.look(*gateway.options)
    assert len(later.found) == stored(ns) == (0 if bumped else 58)
    assert ("dropped results" in later.stderr, machine.waiting()) == (bumped, 0)


def test_fast_clock_does_not_carry_results_past_a_bump(ns, machine, gateway):
    ns.write()
    machine.start_python_with(THREE_HOURS_FAST)
    gateway.down = True
    machine.run(*gateway.options, *tune_kernels("a"))
    gateway.down = False
    ns.post("bump")
    machine.start_python_with("")
    assert ("dropped results" in machine.look(*gateway.options).stderr, stored(ns)) == (True, 0)


@pytest.mark.parametrize("rebooted", [False, True])
@pytest.mark.cluster
def test_job_in_an_outage_is_known_to_follow_a_bump_only_until_a_reboot(ns, machine, gateway, rebooted):
    ns.write()
    ns.post("bump")
    time.sleep(5.5)  # the margin for the replicas' clocks
    gateway.down = True
    machine.run(*gateway.options, *tune_kernels("a"))
    gateway.down = False
    if rebooted:
        machine.start_python_with(AFTER_A_REBOOT)
    machine.look(*gateway.options)
    assert stored(ns) == (0 if rebooted else 1)


def test_clock_that_jumps_ahead_deletes_nothing(ns, machine, gateway):
    ns.write()
    leave_waiting(machine, gateway, "a")
    machine.start_python_with(A_MONTH_FAST)
    machine.look(*gateway.options)
    assert stored(ns) == 1


def test_oldest_results_are_dropped_with_a_message_once_too_many_bytes_wait(ns, machine, gateway):
    ns.write()
    leave_waiting(machine, gateway, "old:2000")
    gateway.down = True
    machine.run(*gateway.options, *tune_kernels("new:2000"))
    gateway.down = False
    machine.start_python_with("from tunecache.agent.local import outbox; outbox.MAX_BYTES = 3000")
    assert "dropped the 1 oldest waiting results" in machine.run(*gateway.options, "true").stderr
    assert [entry["hlo"][:7] for entry in ns.get("entries")["entries"]] == ["hlo new"]


def test_failed_upload_warns_once_and_is_retried_later(ns, machine, gateway):
    ns.write(entry("a"))
    gateway.fault_for = lambda path: 507 if "/entries" in path else None
    for found in (1, 59):  # The second run reuses what waits.
        completed = machine.run(*gateway.options, *pretend_xla())
        assert (len(completed.warnings), len(completed.found)) == (1, found)
    machine.run(*gateway.options, "--strict", *tune_kernels("a", "b"), status=125)
    machine.look()  # The equal epoch shows that this URL leads to the same server.
    assert (stored(ns), machine.waiting()) == (60, 0)


@pytest.mark.parametrize("status", [400, 403, 404, 409, 410, 413, 422])
def test_gateways_error_page_deletes_nothing(ns, machine, gateway, status):
    ns.write()
    page = Page(status, '{"detail": "blocked by policy"}', {"Content-Type": "application/json"})
    gateway.fault_for = lambda path: page if "/entries" in path else None
    assert "on a later run" in machine.run(*gateway.options, *tune_kernels("a", "b")).lines[-1]
    gateway.fault_for = lambda path: None
    machine.look(*gateway.options)
    assert stored(ns) == 2


def test_entry_that_is_too_large_for_a_proxy_waits_and_the_others_are_uploaded(ns, machine):
    site = f"client_max_body_size 64k; location / {{ proxy_pass {ns.server.url}; }}"
    kernels = [f"{number}:9000" for number in range(20)]
    with Nginx(lambda port: f"server {{ listen 127.0.0.1:{port}; {site} }}") as nginx:
        completed = machine.run("--url", nginx.url, *tune_kernels(*kernels, "large:70000"))
    assert "a proxy refused 1 of a job's results" in completed.warnings[0]
    assert (completed.lines[-1], stored(ns)) == ("tunecache: 0 reused, 21 tuned, 20 of them shared", 20)
    machine.look()
    assert (stored(ns), machine.waiting()) == (21, 0)


def test_only_the_entry_that_the_server_refuses_is_dropped(tmp_path):
    with Server(max_item_bytes=2000) as server:
        machine = Machine(ns := server.namespace(), tmp_path)
        completed = machine.run("--json", *tune_kernels("a", "b", "large:3000", "c"))
        assert "the server refused 1 of a job's results" in completed.warnings[0]
        assert json.loads(completed.lines[-1]) == {"reused": 0, "tuned": 4, "shared": 3, "job_url": ANY}
        assert (stored(ns), machine.waiting()) == (3, 0)
        machine.run("--strict", *tune_kernels("large:3000"), status=125)


def test_results_are_uploaded_although_the_outbox_cannot_be_written(ns, machine):
    machine.look()
    with machine.database() as database, closing(sqlite3.connect(database.path)) as other_job:
        other_job.execute("BEGIN IMMEDIATE")
        assert "keeps nothing for later ones" in machine.run(*pretend_xla()).warnings[0]
    assert stored(ns) == 58


@pytest.mark.parametrize("reached", [True, False], ids=["upload failed", "outage"])
def test_results_wait_for_their_own_server(ns, machine, gateway, reached):
    ns.write()
    gateway.down = not reached
    leave_waiting(machine, gateway, "a")
    gateway.down = False
    with Server() as other:
        machine.look("--url", other.url)
        assert stored(ns.on(other)) == 0
    machine.look(*gateway.options)
    assert stored(ns) == 1


def test_results_wait_for_their_own_token(tmp_path):
    with Server(admin_token="secret") as server:
        machine = Machine(ns := server.namespace(), tmp_path)
        ns.write()
        reader, writer, other = (server.new_token(role) for role in ("read", "write", "write"))
        as_reader, as_writer, as_other = ({"TUNECACHE_TOKEN": t["token"]} for t in (reader, writer, other))
        machine.run("--offline", *tune_kernels("of-the-writer"), env=as_writer)
        machine.run("--offline", *tune_kernels("of-the-reader"), env=as_reader)
        killed = f"{shlex.join(map(str, tune_kernels('of-a-killed-reader')))}; kill -9 $PPID"
        machine.run("--frozen", "true", env=as_other)
        machine.run("sh", "-c", killed, env=as_reader, status=-signal.SIGKILL)
        machine.look(env=as_other)
        assert stored(ns) == 0
        assert "had another token" in machine.run(subcommand="doctor", env=as_other).stdout
        assert machine.run(*tune_kernels("b"), env=as_reader).lines == ["tunecache: 0 reused, 1 tuned"]
        machine.look(env=as_writer)
        entries = [(entry["hlo"], entry["writer"]) for entry in ns.get("entries")["entries"]]
        assert (entries, machine.waiting()) == ([("hlo of-the-writer", writer["name"])], 3)


def test_results_of_a_killed_run_are_uploaded_whatever_the_next_runs_toolchain(ns, machine):
    machine.run("--toolchain", "retired", *pretend_xla(CLASSIC, "--then", "kill -9 $PPID"), status=-9)
    machine.look()
    assert stored(ns) == 58


@pytest.mark.cluster
def test_500_waiting_results_go_up_in_few_requests_while_the_command_runs(ns, machine, gateway):
    ns.write()
    gateway.down = True
    for job in range(5):
        machine.run(
            *gateway.options, "--label", f"job={job}", *PROGRAM, *(f"put:{job}-{n}:8" for n in range(100))
        )
    gateway.down = False
    requests, command_started = [], threading.Event()

    def note_and_hold(path):
        requests.append(path)
        if "/entries" in path:
            assert command_started.wait(30)

    gateway.fault_for = note_and_hold
    with machine.start(*gateway.options, "sh", "-c", "echo started; read line") as process:
        process.stdout.readline()
        command_started.set()
        process.communicate("\n")
    assert (len(requests) <= 10, machine.waiting()) == (True, 0)
    assert [len(ns.get("entries", label=f"job={job}", limit=500)["entries"]) for job in range(5)] == [100] * 5


def test_earlier_results_delay_the_exit_by_at_most_the_timeout(ns, machine, gateway):
    ns.write()
    leave_waiting(machine, gateway, "a")
    has_exited = threading.Event()
    gateway.fault_for = lambda path: "/entries" in path and has_exited.wait(60) and None
    try:
        machine.run(*gateway.options, "--timeout", 1, "true", patient=False)
        assert machine.waiting() == 1
    finally:
        has_exited.set()
