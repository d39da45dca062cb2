"""The jobs on a machine share one copy of each entry, whose size and age are bounded."""

import fcntl
import os
import sys
import time

from tests.support.machine import pretend_xla, through_shell, tune_kernels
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
    for job in jobs:
        job.stdout.readline()
    files = [path for path in machine.state.rglob("cache/**/*") if path.is_file()]
    inodes = {path.stat().st_ino for path in files}
    for job in jobs:
        job.communicate("\n")
    assert (len(files), len(inodes), ns.get("stats")["pulled"]) == (5 * 78, 78, 78)


def test_replacement_does_not_change_the_file_of_a_running_job(ns, machine):
    ns.write(entry("a", 1))
    before = machine.look()
    with machine.start("sh", "-c", f"echo; read line; cat {before.directory}/*.textproto") as job:
        job.stdout.readline()
        ns.write(entry("a", 2), replace=True)
        after = machine.look().found
        assert job.communicate("\n")[0].encode() == min(before.found.values()) != min(after.values())
    assert machine.look().found == after


def test_job_that_is_stuck_in_a_store_does_not_block_the_others(ns, machine):
    ns.write(entry("a"))
    machine.look()
    with next(machine.state.rglob("store-*/lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        completed = machine.look("--timeout", 2)
    assert (len(completed.found), completed.warnings) == (1, [])


def test_file_system_without_hard_links_gets_copies(ns, machine):
    ns.cli("push", CLASSIC)
    machine.start_python_with("import os\ndef refuse(*_, **__): raise PermissionError\nos.link = refuse")
    for _ in range(2):
        assert machine.run(*pretend_xla()).lines == ["tunecache: 58 reused, 0 tuned"]


def test_unused_stores_and_slots_are_removed_and_nothing_else(ns, machine):
    ns.write(entry("a"))
    retired = machine.look("--toolchain", "retired").directory.parents[1]
    (foreign := machine.state / "mine/not-ours/0/lock").parent.mkdir(parents=True)
    foreign.touch()
    with machine.start("--toolchain", "busy", "sh", "-c", "echo; read line") as busy:
        busy.stdout.readline()
        for lock in machine.state.rglob("lock"):
            os.utime(lock, (0, time.time() - 8 * DAY))
        machine.look()
        remaining = sorted(path.parent.name[:5] for path in machine.state.rglob("lock"))
        busy.communicate("\n")
    # The slots are the user's folder, the busy job's and the last job's.
    assert (list(retired.iterdir()), remaining) == ([], ["0", "0", "0", "store"])


def test_download_leaves_room_for_the_job_and_old_stores_make_way(ns, machine):
    ns.write(entry("a"))
    retired = machine.look("--toolchain", "retired").directory.parents[1]
    for lock in retired.rglob("lock"):
        os.utime(lock, (0, time.time() - DAY))
    with_free_space(machine, 500)
    completed = machine.run(*tune_kernels("b"))
    assert ["nearly full" in warning for warning in completed.warnings] == [True]
    assert (completed.lines[-1], list(retired.iterdir())) == ("tunecache: 0 reused, 1 tuned and shared", [])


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
    (machine.packages / "jax").mkdir()
    assert machine.run(sys.executable, "-c", "import os; print(os.environ['XLA_FLAGS'])").stdout == "\n"
    completed = machine.run("--offline", *through_shell(*pretend_xla(CLASSIC, "--no-directory")))
    assert len(completed.found) == 1
