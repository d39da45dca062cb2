"""A TUNECACHE_DIR that a released commit wrote is converted once, with all that it holds."""

import fcntl
import tarfile

import pytest

from tests.support.machine import Machine
from tests.support.samples import FIXTURES, entry, json_entry
from tests.support.server import Server

FINGERPRINT_RESULTS = 20


@pytest.fixture(params=["a6e464f", "6995d75"])
def commit(request):
    return request.param


@pytest.fixture
def machine(commit, tmp_path):
    """A machine with that commit's folder, whose server now runs this release under another URL."""
    with tarfile.open(FIXTURES / f"local-{commit}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Server(database_url=f"sqlite:///{tmp_path}/server.db") as server:
        yield Machine(server.namespace("old"), tmp_path)


def stored_kernels(ns):
    return {stored["hlo"] for stored in ns.get("entries")["entries"] if stored["kind"] != "xla-fingerprint"}


def test_offline_copy_is_used_without_a_url(machine):
    for _ in range(2):
        found = machine.look("--offline", "--toolchain", "t", env={"TUNECACHE_URL": ""}).found
        assert list(found.values()).count(f"{entry('downloaded')['result']}\n".encode()) == 2


def test_waiting_results_and_those_of_a_killed_job_are_uploaded(machine, commit):
    assert machine.run("true").warnings == []
    expected = {entry(name)["hlo"] for name in ("downloaded", "invalidated", "of-a-killed-job", "waiting")}
    expected |= {
        json_entry("inductor", name)["hlo"] for name in ("waiting", "logged")[: 1 + (commit == "a6e464f")]
    }
    assert stored_kernels(machine.ns) == expected
    assert len(machine.ns.get("entries", kind="xla-fingerprint")["entries"]) == FINGERPRINT_RESULTS
    assert machine.waiting() == 0
    assert not any(machine.state.rglob("*.json"))


def test_downloads_of_a_killed_job_are_not_taken_for_its_results(machine):
    machine.run("--offline", "true")
    assert machine.waiting() in (FINGERPRINT_RESULTS + 3, FINGERPRINT_RESULTS + 4)
    with machine.database() as database:
        assert not database.select("SELECT 1 FROM outbox WHERE content LIKE '%algorithm: 1 %'")


def test_nothing_is_uploaded_or_used_after_a_bump(machine):
    machine.ns.post("bump")
    assert (machine.look("--toolchain", "t").found, machine.ns.get("entries")["entries"]) == ({}, [])


def test_nothing_is_uploaded_to_another_server(machine):
    with Server() as other:
        machine.ns.on(other).write()
        machine.ns.on(other).post("bump")
        machine.look("--url", other.url)
        assert machine.ns.on(other).get("entries")["entries"] == []
    machine.run("true")
    assert entry("of-a-killed-job")["hlo"] in stored_kernels(machine.ns)


def test_folder_of_a_job_that_is_still_running_is_converted_after_it(machine):
    (record,) = machine.state.rglob("job.json")
    with record.with_name("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        machine.run("true")
        assert (record.exists(), entry("of-a-killed-job")["hlo"] in stored_kernels(machine.ns)) == (
            True,
            False,
        )
    machine.run("true")
    assert entry("of-a-killed-job")["hlo"] in stored_kernels(machine.ns)


def test_damaged_file_is_reported_and_the_rest_is_kept(machine):
    next(machine.state.glob("old/outbox*")).joinpath("stray.json").write_text("[")
    assert "stray.json is damaged" in machine.run("true").warnings[0]
    assert entry("waiting")["hlo"] in stored_kernels(machine.ns)
