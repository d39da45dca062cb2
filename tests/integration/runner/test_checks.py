"""--frozen, --locked and --warm --strict do not pass without having checked the job."""

import _ctypes
import shutil
import sys

import pytest

from tests.support.machine import Machine, pretend_xla
from tests.support.plugin_steps import PROGRAM, entry
from tests.support.samples import CLASSIC
from tests.support.server import Server

# The plugins cannot be installed in these stand-ins, but the agent knows them by their libraries.
LOAD = "import ctypes; ctypes.CDLL(__path__[0] + '/{}')"
WAIT = "import select; select.select([0], [], [], 30)"


def install_with_library(machine, package, library):
    machine.install_package(package, LOAD.format(library))
    shutil.copy(_ctypes.__file__, machine.packages / package / library)


def errors(completed):
    return [line for line in completed.lines if "error" in line]


@pytest.mark.parametrize(
    ("options", "launcher", "status"),
    [
        (["--frozen"], "env -i", 125),
        (["--warm", "--strict"], "env -u TUNECACHE_AGENT", 125),
        ([], "env -u TUNECACHE_PLUGINS PYTHONPATH={tracer}:$PYTHONPATH", 0),
    ],
)
def test_process_that_has_lost_the_plugins_is_noticed_beside_one_that_has_them(
    ns, machine, tmp_path, options, launcher, status
):
    ns.write(entry("a"))
    install_with_library(machine, "torch", "libtorch_python.so")
    (tmp_path / "sitecustomize.py").touch()
    hidden = f"import sys; sys.path.append({str(machine.packages)!r}); import torch; {WAIT}"
    script = f'"$0" "$1" get:a && {launcher.format(tracer=tmp_path)} "$0" -c "$2"'
    with machine.start(*options, "sh", "-c", script, *PROGRAM, hidden) as job:
        assert any("has loaded torch without this run's plugins" in line for line in job.stderr)
        print(file=job.stdin, flush=True)
        assert ("without their plugins" in job.stderr.read(), job.wait(60)) == (bool(status), status)


def test_fork_of_a_process_with_the_plugins_has_them_too_but_not_what_it_executes(machine):
    install_with_library(machine, "torch", "libtorch_python.so")
    install_with_library(machine, "triton", "libtriton.so")
    hidden = f"import sys; sys.path.append({str(machine.packages)!r}); import triton; {WAIT}"
    code = (
        "import os, sys, torch\n"
        "ended, running = os.pipe(); os.set_inheritable(running, True)\n"
        "if os.fork(): os.execve(sys.executable, [sys.executable, '-c', sys.argv[1]], {})\n"
        "os.close(running); os.read(ended, 1)"
    )
    with machine.start("--frozen", sys.executable, "-c", code, hidden) as job:
        assert any("has loaded triton" in line for line in job.stderr)
        print(file=job.stdin, flush=True)
        assert ("--frozen forbids: triton.\n" in job.stderr.read(), job.wait(60)) == (True, 125)


@pytest.mark.parametrize(
    ("options", "setting", "status"),
    [
        (["--strict"], "all", 125),
        (["--strict"], "none", 0),
        (["--warm", "--strict"], "Inductor", 125),
        (["--frozen", "--offline"], "all", 125),
    ],
)
def test_framework_whose_plugin_is_off_fails_a_check(machine, options, setting, status):
    machine.install_package("triton")
    command = [sys.executable, "-c", "import triton"]
    completed = machine.run(*options, *command, env={"TUNECACHE_PLUGINS": setting}, status=status)
    assert [line.endswith("forbids: triton.") for line in errors(completed)] == [True] * bool(status)
    assert ("use --locked" in completed.stderr) == ("--offline" in options)


def test_jax_without_its_plugin_passes_only_if_xla_has_written_its_dump(ns, machine):
    ns.cli("push", CLASSIC)
    machine.install_package("jax")
    off, then = {"TUNECACHE_PLUGINS": "none"}, ["--then", f"{sys.executable} -c 'import jax'"]
    assert machine.run("--frozen", *pretend_xla(CLASSIC, *then), env=off).warnings == []
    silent = machine.run("--frozen", *pretend_xla(CLASSIC, "--no-dump", *then), env=off, status=125)
    assert errors(silent)[0].endswith("forbids: jax.")


def test_check_without_a_lookup_passes_only_if_nothing_can_have_tuned(machine):
    machine.install_package("triton")
    assert "has no evidence" in machine.run("--warm", "--strict", sys.executable, "-c", "").warnings[0]
    assert "what srun starts" in errors(machine.run("--frozen", "sh", "-c", ": srun job", status=125))[0]
    left = machine.run(
        "--frozen", "sh", "-c", "(while kill -0 $PPID; do sleep 0.1; done) >&- 2>&- &", status=125
    )
    assert "has ended before a process" in errors(left)[0]
    assert "has bypassed the cache" in errors(machine.run("--frozen", *PROGRAM, "unshared:a", status=125))[0]


def test_warming_job_fails_unless_it_has_stored_what_it_tuned(machine):
    warm = ["--warm", "--strict"]
    assert "a bad GPU" in errors(machine.run(*warm, *PROGRAM, "put:a:8", "discard:b", status=125))[0]
    assert "on a later run" in machine.run(*warm, "--offline", *pretend_xla(), status=125).lines[-1]
    assert machine.look(*warm).environment["JAX_ENABLE_COMPILATION_CACHE"] == "OFF"


def test_doctor_names_the_plugins_that_are_off(machine):
    for package in ("triton", "torch"):
        machine.install_package(package)
    for setting, off in (("Triton", "turns off inductor"), ("inductor, triton", "can share")):
        variables = {"TUNECACHE_PLUGINS": setting}
        assert off in machine.run(sys.executable, subcommand="doctor", env=variables).stdout


def test_warming_job_with_a_read_token_fails_before_it_starts_or_warns(tmp_path):
    with Server(admin_token="secret") as server:
        machine = Machine(server.namespace(), tmp_path)
        token = {"TUNECACHE_TOKEN": server.new_token("read")["token"]}
        refused = machine.run("--warm", "--strict", "echo", "ran", env=token, status=125)
        assert (refused.stdout, "may only read" in refused.stderr) == ("", True)
        assert "may only read" in machine.run("--warm", *pretend_xla(), env=token).warnings[0]


def test_process_that_was_started_before_run_is_no_part_of_the_job(machine):
    helper = "(while kill -0 $$; do sleep 0.1; done) >&- 2>&- &"
    completed = machine.run("--frozen", "true", launcher=("sh", "-c", f'{helper} exec "$@"', "sh"))
    assert errors(completed) == []
