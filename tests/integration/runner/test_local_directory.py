"""What TUNECACHE_DIR holds, and how it keeps servers and users apart."""

import json
import os
import shutil
import time
import zlib

import pytest

from tests.support.machine import pretend_xla, tune_kernels
from tests.support.samples import CLASSIC, FINGERPRINT, entry, gemm, json_entry
from tests.support.server import Server

DAY = 86400
FIRST_RELEASE_FOLDER = "any/0"  # This is the folder of a command that has no JAX.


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


def test_first_releases_copy_and_killed_job_are_taken_over(ns, machine, gateway):
    machine.install_jax(None)
    digest = ns.write(entry("a"))["results"][0]["digest"]
    cursor, name, content = ns.get("changes")["cursor"], f"{digest}.textproto", f"{gemm(1)}\n".encode()
    slot = machine.state / ns.name / FIRST_RELEASE_FOLDER
    (slot / "cache").mkdir(parents=True)
    (slot / "lock").touch()
    (slot / "cache" / name).write_bytes(content)
    os.utime(slot / "cache" / name, ns=(10**18, 10**18))
    mirror = {
        "format": 1, "question": {"device": [], "toolchain": None}, "cursor": cursor, "unfinished": False,
        "files": {name: [False, 1, digest, len(content), zlib.crc32(content)]},
    }  # fmt: skip
    (slot / "mirror.json").write_text(json.dumps(mirror))
    shutil.copytree(slot, untouched := machine.folder / "slot")
    assert machine.look("--offline").found == {name: content}

    shutil.rmtree(slot.parent)
    shutil.copytree(untouched, slot)
    (slot / "outputs").mkdir()
    logged = json_entry("inductor", "logged")
    key = [logged[part] for part in ("device", "hlo", "version", "kind")]
    (slot / "old.journal").write_text(f'\n{json.dumps(["tuned", key, logged["result"]])}\n["tun')
    shutil.copytree(CLASSIC / "dir", slot / "cache", dirs_exist_ok=True)
    shutil.copy(CLASSIC / "results.pb", slot / "outputs/tunecache-dump.pb")
    job = {
        "id": "old",
        "started_at": time.time(),
        "epoch": cursor.partition(".")[0],
        "epoch_confirmed": True,
        "toolchain": None,
        "labels": {},
        "dump": str(slot / "outputs/tunecache-dump.pb"),
        "multi_process": False,
    }
    (slot / "job.json").write_text(json.dumps(job))
    requests = []
    gateway.fault_for = requests.append
    completed = machine.look(*gateway.options)
    assert (len(completed.found), cursor in requests[0], ns.export()[1]["entries"]) == (59, True, 59)
    assert ns.results(logged) == [logged["result"]]
    assert time.time() - (completed.directory / name).stat().st_mtime < DAY


def test_cleaner_of_old_files_finds_nothing_that_a_job_needs(ns, machine):
    ns.cli("push", CLASSIC, FINGERPRINT)
    directory = machine.look().directory

    def old_files():
        paths = [directory, *directory.rglob("*"), directory.parent / "lock"]
        return [path for path in paths if not 0 <= time.time() - path.stat().st_mtime < 600]

    assert old_files() == []
    for path in directory.parent.rglob("*"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns - 40 * DAY * 10**9))
    assert (len(machine.look().found), old_files()) == (78, [])


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can act as two users")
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
