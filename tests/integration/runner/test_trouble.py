"""`run` never fails or stalls a build."""

import os

from tests.support.machine import Machine, RunResult, pretend_xla
from tests.support.samples import CLASSIC, cache_files, entry
from tests.support.server import Server


def test_command_runs_with_the_server_paused_refusing_or_stopped(tmp_path):
    with Server(admin_token="secret") as server:
        machine = Machine(server.namespace(), tmp_path)

        def check(**options):
            options["patient"] = False
            assert len(machine.run("--", "sh", "-c", "exit 7", status=7, **options).warnings) == 1
            assert machine.run("--strict", "echo", "ran", status=125, **options).stdout == ""

        with server.paused():
            check()
        check(env={"TUNECACHE_TOKEN": "wrong"})
        check(env={"TUNECACHE_URL": "nonsense"})
        check(env={"TUNECACHE_NAMESPACE": "../x"})
        server.stop()
        check()


def test_unconfirmed_entries_are_used_only_offline_and_flags_stay_the_same(ns, machine, gateway):
    ns.write(entry("a"))
    online = machine.look(*gateway.options)
    gateway.down = True
    unconfirmed = machine.look(*gateway.options)
    assert (len(online.found), unconfirmed.found) == (1, {})
    differing = unconfirmed.environment.items() ^ online.environment.items()
    assert {name for name, _ in differing} == {"TUNECACHE_AGENT"}
    offline = machine.look("--offline", "--strict", *gateway.options)
    assert (offline.found, offline.warnings) == (online.found, [])


def test_sync_that_was_interrupted_resumes(ns, machine, gateway):
    ns.write(*map(entry, range(4500)))
    gateway.fault_for = lambda path: "cut" if ".4000" in path else None
    assert machine.look(*gateway.options).found == {}
    requests = []
    gateway.fault_for = requests.append
    assert len(machine.look(*gateway.options).found) == 4500
    assert [".4000" in path for path in requests if "/changes" in path] == [True]


def test_unwritable_directory_leaves_xlas_flags_alone(machine):
    machine.folder.joinpath("file").touch()
    variables = {"TUNECACHE_DIR": str(machine.folder / "file/state"), "XLA_FLAGS": "--mine"}
    completed = machine.run("sh", "-c", "echo $XLA_FLAGS", env=variables)
    assert (completed.stdout, len(completed.warnings), "file/state" in completed.warnings[0]) == (
        "--mine\n",
        1,
        True,
    )
    machine.run("--strict", "true", env=variables, status=125)


def test_stray_damaged_and_missing_files_block_nothing(ns, machine):
    ns.write(*map(entry, range(4)))
    first = machine.look()
    missing, damaged, in_the_way, touched = (first.directory / name for name in first.found)
    missing.unlink()
    damaged.write_text("gemm {")
    in_the_way.unlink()
    in_the_way.mkdir()
    os.utime(touched)
    (first.directory / "699b92c0fb30cb16").write_text("stray")
    assert machine.look().found == first.found
    with machine.database() as database:
        database.path.write_bytes(b"no database" * 1000)
    assert "was damaged" in machine.look().warnings[0]
    write_invalid_file = f"echo 'triton {{}}' > {first.directory}/{'a' * 43}.textproto"
    completed = machine.run(*pretend_xla(CLASSIC, "--then", write_invalid_file))
    assert (completed.found, completed.warnings, ns.export(format="directory")[1]["entries"]) == (
        first.found,
        [],
        62,
    )
    assert f"left out 1 of the files that XLA wrote, such as {'a' * 43}" in completed.stderr


def test_each_running_job_has_a_directory_in_which_nothing_changes(ns, machine):
    ns.write(entry("a"))
    with machine.start(
        *pretend_xla(CLASSIC, "--no-directory", "--no-dump", "--then", "read line")
    ) as waiting:
        first = RunResult(waiting.stdout.readline(), "").directory
        waiting.kill()  # The command lives on, and so must its hold on the directory.
        ns.post("bump")
        assert (machine.look().directory != first, len(cache_files(first))) == (True, 1)
        waiting.communicate("\n")
    assert (machine.look().directory, cache_files(first)) == (first, {})


def test_16_runs_share_one_local_directory(ns, machine):
    runs = [machine.start("--timeout", 60, *pretend_xla()) for _ in range(16)]
    errors = [process.communicate()[1] for process in runs]
    assert ([process.returncode for process in runs], "warning" in "".join(errors)) == ([0] * 16, False)
    assert (ns.export()[1]["entries"], ns.get("conflicts")["conflicts"]) == (58, [])
