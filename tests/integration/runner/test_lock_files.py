"""`run --write-lock` and `run --locked`, with programs that stand in for the compilers."""

import json

import pytest

from tests.support import plugin_steps
from tests.support.machine import Machine, pretend_xla, through_shell, tune_kernels
from tests.support.plugin_steps import PROGRAM, recording_proxy
from tests.support.samples import CLASSIC, FINGERPRINT, cache_files


@pytest.mark.parametrize("fixture", [CLASSIC, FINGERPRINT], ids=["classic", "fingerprint"])
def test_lock_holds_exactly_the_used_entries_and_serves_them_with_no_server(ns, machine, tmp_path, fixture):
    lock = tmp_path / "tune.lock"
    machine.run("--", *tune_kernels("unused"))
    machine.run("--write-lock", lock, "--", *pretend_xla(fixture))
    with recording_proxy(ns) as (url, requests):
        locked = Machine(ns, tmp_path / "empty").look("--locked", lock, "--url", url)
    assert (locked.found.keys(), requests) == (cache_files(fixture / "dir").keys(), [])
    ns.cli("pull", tmp_path / "pulled")
    assert locked.found.items() < cache_files(tmp_path / "pulled").items()


def test_tuning_and_reusing_write_the_same_bytes_and_a_miss_is_named(ns, machine, other_machine, tmp_path):
    ns.write(plugin_steps.entry("hit"), plugin_steps.entry("lost", 16), plugin_steps.entry("unused"))
    locks = [tmp_path / name for name in ("first.lock", "second.lock")]

    def command(*steps):
        script = [through_shell(*part)[2] for part in ([*PROGRAM, *steps], tune_kernels("b", "a"))]
        return ["--", "sh", "-c", " && ".join(script)]

    machine.run("--write-lock", locks[0], *command("put:new:32:1", "put:lost:32", "get:hit"))
    other_machine.run("--write-lock", locks[1], *command("get:hit", "get:lost", "get:new"))
    assert locks[0].read_bytes() == locks[1].read_bytes()
    names = [json.loads(line).get("hlo") for line in locks[0].read_text().splitlines()]
    assert names == [None, "hit", "lost", "new", "hlo a", "hlo b", None]

    ns.post("bump")
    locked = machine.run("--locked", locks[0], *command("get:hit", "get:lost", "get:unused"))
    assert (locked.stdout.split(), locked.lines) == (["64", "16", "None"], ["tunecache: 4 reused, 0 tuned"])
    missed = machine.run("--locked", locks[0], "--", *PROGRAM, "put:unused:32", status=125)
    assert "missed: unused\n" in missed.stderr and "which --locked forbids" in missed.stderr


def test_lock_is_not_written_unless_it_would_be_whole(ns, machine, gateway, tmp_path):
    lock = tmp_path / "tune.lock"
    lock.write_text("earlier")
    for arguments, status, message in (
        (("--", "sh", "-c", "exit 3"), 3, "the run has failed"),
        (("--", *PROGRAM, "get:absent"), 125, "is not written"),
        (("--", *pretend_xla(CLASSIC, "--no-dump")), 125, "XLA wrote no dump"),
        (("--offline", "--", "true"), 2, "cannot go with --offline"),
    ):
        assert message in machine.run("--write-lock", lock, *arguments, status=status).stderr
    gateway.down = True
    machine.run("--write-lock", lock, *gateway.options, "--", *tune_kernels("a"), status=125)
    assert lock.read_text() == "earlier"
    for path in (tmp_path, tmp_path / "missing/tune.lock"):
        assert machine.run("--write-lock", path, "--", "echo", "ran", status=125).stdout == ""


def test_command_does_not_start_with_a_bad_lock(machine, tmp_path):
    lock = tmp_path / "tune.lock"
    assert "No such file" in machine.run("--locked", lock, "--", "true", status=125).stderr
    machine.run("--write-lock", lock, "--", *tune_kernels("a", "b"))
    lock.write_text(lock.read_text().replace("hlo b", "hlo c"))
    refused = machine.run("--locked", lock, "--", "echo", "ran", status=125)
    assert refused.stdout == "" and f"{lock}:3: the entry does not match its checksum" in refused.stderr
