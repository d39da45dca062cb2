"""The jobs on a machine share one copy of each entry, whose size and age are bounded."""

import os
import sys
import threading

from tests.support.machine import RunResult, needs_root, pretend_xla, through_shell, tune_kernels
from tests.support.samples import CLASSIC, FINGERPRINT, entry

DAY = 86400


def with_free_space(machine, megabytes):
    """Make the machine's disk look like one of 100 GB with this much free."""
    usage = f"shutil._ntuple_diskusage(100 << 30, 0, {megabytes} << 20)"
    machine.start_python_with(f"import shutil; shutil.disk_usage = lambda path: {usage}")


def test_jobs_that_run_together_share_one_download_and_one_copy(ns, machine):
    ns.cli("push", CLASSIC, FINGERPRINT)
    waiting = pretend_xla(CLASSIC, "--no-directory", "--no-dump", "--then", "read line")
    jobs = [machine.start("--timeout", 60, *waiting) for _ in range(4)]
    directories = [RunResult(job.stdout.readline(), "").directory for job in jobs]
    files = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    inodes = {path.stat().st_ino for path in files}
    for job in jobs:
        job.communicate("\n")
    assert (len(files), len(inodes), ns.get("stats")["pulled"]) == (4 * 78, 78, 78)


def test_replacement_does_not_change_the_file_of_a_running_job(ns, machine):
    ns.write(entry("a", 1))
    before = machine.look()
    with machine.start("sh", "-c", f"echo; read line; cat {before.directory}/*.textproto") as job:
        job.stdout.readline()
        ns.write(entry("a", 2), replace=True)
        after = machine.look().found
        assert job.communicate("\n")[0].encode() == min(before.found.values()) != min(after.values())
    assert machine.look().found == after


def test_job_that_is_stuck_in_a_download_does_not_block_the_others(ns, machine, gateway):
    ns.write(entry("a"))
    is_downloading, is_done = threading.Event(), threading.Event()

    def hold_the_first(path):
        if not is_downloading.is_set():
            is_downloading.set()
            is_done.wait(60)

    gateway.fault_for = hold_the_first
    with machine.start(*gateway.options, "--timeout", 60, "true") as stuck:
        is_downloading.wait(60)
        completed = machine.look(*gateway.options, "--timeout", 2)
        is_done.set()
        stuck.communicate()
    assert (len(completed.found), completed.warnings) == (1, [])


def test_file_system_without_hard_links_gets_copies(ns, machine):
    ns.cli("push", CLASSIC)
    machine.start_python_with("import os\ndef refuse(*_, **__): raise PermissionError\nos.link = refuse")
    for _ in range(2):
        assert machine.run(*pretend_xla()).lines == ["tunecache: 58 reused, 0 tuned"]


def make_older(machine, days):
    for path in machine.state.rglob("*"):
        os.utime(path, (0, path.stat().st_mtime - days * DAY))
    with machine.database() as database:
        database.write(
            lambda connection: connection.execute("UPDATE feeds SET used_at = used_at - ?", [days * DAY])
        )


def test_what_no_job_has_used_for_a_week_is_removed_and_nothing_else(ns, machine):
    ns.write(entry("a"))
    (foreign := machine.state / "mine/jobs/0/old-1").mkdir(parents=True)
    retired = machine.look("--toolchain", "retired").directory
    machine.look("--toolchain", "used-offline")
    make_older(machine, 4)
    machine.look("--toolchain", "used-offline", "--offline")
    waiting = pretend_xla(CLASSIC, "--no-directory", "--no-dump", "--then", "read line")
    with machine.start("--offline", "--frozen", "--toolchain", "busy", *waiting) as busy:
        in_use = RunResult(busy.stdout.readline(), "").directory
        make_older(machine, 4)
        os.utime(in_use.parent, (0, 0))
        machine.look()
        assert (in_use.exists(), foreign.exists()) == (True, True)
        busy.communicate("\n")
    make_older(machine, 1)
    machine.look()
    assert (retired.exists(), machine.look("--offline", "--toolchain", "retired").found) == (False, {})
    assert len(machine.look("--toolchain", "used-offline", "--offline").found) == 1


def test_download_leaves_room_for_the_job_and_old_files_make_way(ns, machine):
    ns.write(entry("a"))
    retired = machine.look("--toolchain", "retired").directory
    make_older(machine, 1)
    with_free_space(machine, 500)
    completed = machine.run(*tune_kernels("b"))
    assert ["nearly full" in warning for warning in completed.warnings] == [True]
    assert (completed.lines[-1], retired.exists()) == ("tunecache: 0 reused, 1 tuned and shared", False)


@needs_root
def test_download_leaves_inodes_for_the_job(ns, machine, tmp_path):
    ns.write(*map(entry, range(400)))
    machine.state.mkdir()
    mount = f'mount -t tmpfs -o size=4g,nr_inodes=300 none {machine.state} && exec "$@"'
    launcher = ("unshare", "--mount", "sh", "-c", mount, "sh")
    completed = machine.run("sh", "-c", f"cd {machine.state} && touch $(seq 200)", launcher=launcher)
    assert ["nearly full" in warning for warning in completed.warnings] == [True]


def test_damaged_file_is_replaced_although_its_size_and_time_are_the_same(ns, machine):
    ns.write(entry("a", 1))
    first = machine.look()
    (path,) = first.directory.iterdir()
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert machine.look().found == first.found


def test_xla_is_not_asked_to_write_to_a_full_disk(machine):
    with_free_space(machine, 1)
    completed = machine.look()
    flags = completed.environment["XLA_FLAGS"]
    assert ("MODE_READ" in flags, "dump_autotune" in flags, "is full" in completed.stderr) == (
        True,
        False,
        True,
    )


def test_python_that_imports_no_framework_fills_the_copy_for_offline_use(ns, machine):
    ns.write(entry("a"))
    machine.install_package("jax")
    assert machine.run(sys.executable, "-c", "import os; print(os.getenv('XLA_FLAGS'))").stdout == "None\n"
    completed = machine.run("--offline", *through_shell(*pretend_xla(CLASSIC, "--no-directory")))
    assert len(completed.found) == 1
