"""What TUNECACHE_DIR holds, and how it keeps servers and users apart."""

import os
import time

import pytest

from tests.support.machine import needs_root, pretend_xla, tune_kernels
from tests.support.samples import CLASSIC, FINGERPRINT, entry
from tests.support.server import Server

DAY = 86400


def test_offline_uses_only_the_copy_of_its_own_server(ns, machine):
    ns.write(entry("a", 1))
    own_entries = machine.look().found
    with Server() as other:
        nothing = machine.look("--offline", "--url", other.url)
        assert (nothing.found, "no entries" in nothing.stderr) == ({}, True)
        # An image is filled with the URL set, and run without it.
        assert machine.look("--offline", env={"TUNECACHE_URL": ""}).found == own_entries
        ns.on(other).write(entry("a", 2))
        other_entries = machine.look("--url", other.url).found
        assert (
            machine.look("--offline", "--url", f"{other.url.upper()}/").found == other_entries != own_entries
        )
    assert machine.look("--offline").found == own_entries
    assert machine.look("--offline", env={"TUNECACHE_URL": ""}).found == {}


@needs_root
@pytest.mark.parametrize("writable", [True, False], ids=["writable", "read-only"])
def test_directory_serves_offline_and_locked_runs(ns, machine, tmp_path, writable):
    lock = tmp_path / "tunecache.lock"
    machine.run("--write-lock", lock, *tune_kernels("a"))
    # Permissions would not stop root, which a mount does.
    mount = f'mount --bind -o {"rw" if writable else "ro"} {machine.state} {machine.state} && exec "$@"'
    launcher = ("unshare", "--mount", "sh", "-c", mount, "sh")
    for options in (["--offline", "--strict"], ["--locked", lock]):
        completed = machine.run(*options, *tune_kernels("a"), launcher=launcher)
        assert completed.lines == ["tunecache: 1 reused, 0 tuned"]


def test_cleaner_of_old_files_finds_nothing_that_a_job_needs(ns, machine):
    ns.cli("push", CLASSIC, FINGERPRINT)
    directory = machine.look().directory

    def old_files():
        paths = [directory, *directory.rglob("*"), *machine.state.rglob("lock")]
        return [path for path in paths if not 0 <= time.time() - path.stat().st_mtime < 600]

    assert old_files() == []
    for path in machine.state.rglob("*"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns - 40 * DAY * 10**9))
    assert (len(machine.look().found), old_files()) == (78, [])


@needs_root
def test_users_who_share_the_directory_each_get_the_cache_and_trust_no_others_files(ns, machine):
    machine.state.mkdir()
    os.chown(machine.state, 0, 60000)
    machine.state.chmod(0o2775)

    def user(uid):
        # The test users may read every file, since the tests' Python may be private to root.
        capability = ("--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search")
        launcher = ("setpriv", f"--reuid={uid}", "--regid=60000", "--clear-groups", *capability)
        return {"launcher": launcher, "umask": 0o002}

    first = machine.run("--toolchain", "t", *tune_kernels("a"), **user(60001))
    assert first.lines == ["tunecache: 0 reused, 1 tuned and shared"]
    machine.run("--toolchain", "t", "--offline", *tune_kernels("waits"), **user(60001))
    second = machine.run("--toolchain", "t", "--snapshot", "job", *tune_kernels("a"), **user(60002))
    assert (second.lines[-1], ns.export()[1]["entries"]) == ("tunecache: 1 reused, 0 tuned", 1)
    assert {path.stat().st_mode & 0o077 for path in machine.state.iterdir()} == {0}

    (machine.state / f"{ns.name}@60003").mkdir(0o777)
    findings = machine.run(subcommand="doctor", status=1, **user(60003)).stdout
    assert "not a directory of yours" in findings
    assert "not a directory of yours" in machine.run(*pretend_xla()[:1], "-c", "", **user(60003)).warnings[0]
