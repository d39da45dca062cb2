import json
import sys

from tests.support.machine import Machine, tune_kernels
from tests.support.samples import CLASSIC, FINGERPRINT
from tests.support.server import Server


def problems(machine, status=0, **variables):
    """Return what `doctor` objects to. Artifacts are left out, since most servers here have them off."""
    completed = machine.run("--json", sys.executable, subcommand="doctor", env=variables, status=status)
    return {
        finding["check"]: finding["message"]
        for finding in json.loads(completed.stdout)["findings"]
        if finding["status"] != "ok" and finding["check"] != "artifacts"
    }


def test_doctor_knows_which_format_this_jax_needs(ns, machine):
    assert "does not exist" in problems(machine)["namespace"]
    ns.cli("push", CLASSIC)
    assert "no entries of kind xla-fingerprint" in problems(machine)["namespace"]
    assert problems(machine, XLA_FLAGS="--xla_gpu_use_new_autotune_cache_format=false") == {}
    ns.cli("push", FINGERPRINT)
    assert "--toolchain cudnn-9.10.0,jaxlib-0.12.1" in problems(machine)["namespace"]
    ns.cli("push", FINGERPRINT, "--toolchain", "cudnn-9.10.0,jaxlib-0.12.1")
    assert problems(machine) == {}


def test_doctor_says_what_to_change(tmp_path):
    with Server(admin_token="secret") as server:
        machine = Machine(server.namespace(), tmp_path, jax=None)
        messages = problems(
            machine,
            1,
            TUNECACHE_TOKEN="wrong",
            TUNECACHE_DIR="/dev/null/x",
            XLA_FLAGS="--xla_autotune_cache_dir=x",
        )
        assert messages.keys() == {"token", "directory", "jax", "settings"}
        assert ("TUNECACHE_TOKEN" in messages["token"], "TUNECACHE_DIR" in messages["directory"]) == (
            True,
            True,
        )
        server.stop()
        assert "TUNECACHE_URL" in problems(machine, 1)["url"]


def test_waiting_results_are_reported_until_they_are_uploaded(gateway, machine):
    gateway.down = True
    assert "same URL and token" in machine.run(*gateway.options, *tune_kernels("a", "b")).lines[-1]
    gateway.down = False
    assert "had another URL (2 in all)" in problems(machine)["directory"]
    assert "uploads them if this token may" in machine.run(*gateway.options, subcommand="doctor").stdout
    later = machine.run(*gateway.options, "true")
    assert "tunecache: uploaded the waiting results of earlier runs (2 in all)." in later.lines
    assert "directory" not in problems(machine)


def test_killed_job_is_reported(machine):
    machine.run("sh", "-c", "kill -9 $PPID", status=-9)
    assert "what a killed job has left" in machine.run(subcommand="doctor").stdout


def test_token_for_another_namespace_is_a_problem_of_the_namespace(tmp_path):
    with Server(admin_token="secret") as server:
        body = {"name": "ci", "role": "write", "namespace": "other"}
        token = server.http.post("/v1/tokens", json=body).json()["token"]
        messages = problems(Machine(server.namespace(), tmp_path), 1, TUNECACHE_TOKEN=token)
        assert messages.keys() == {"namespace"}
        assert "is for namespace other" in messages["namespace"]
