"""--frozen and --warm warn or fail when they could not do their job."""

import sys

import pytest

from tests.support.machine import Machine, pretend_xla
from tests.support.samples import CLASSIC
from tests.support.server import Server


def test_frozen_says_when_it_has_no_evidence_that_xla_consulted_the_cache(ns, machine):
    ns.cli("push", CLASSIC)
    assert "no evidence that XLA consulted the cache" in machine.look("--frozen").warnings[0]
    assert machine.run("--frozen", *pretend_xla()).warnings == []


def test_frozen_says_when_no_plugin_consulted_the_cache(machine):
    machine.install_jax(None)
    (machine.packages / "triton").mkdir(parents=True)
    assert (
        "neither XLA nor a plugin reported a lookup"
        in machine.run("--frozen", sys.executable, "-c", "").warnings[0]
    )


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("NONE", "the plugins are off"),
        (" none ", "the plugins are off"),
        ("tritno", "the plugins are off"),
        ("Triton", "does not check their kernels: inductor"),
        ("ALL", None),
        ("inductor, triton", None),
    ],
)
def test_frozen_and_doctor_name_the_plugins_that_are_off(ns, machine, setting, warning):
    ns.cli("push", CLASSIC)
    for package in ("triton", "torch"):
        (machine.packages / package).mkdir()
    variables = {"TUNECACHE_PLUGINS": setting}
    completed = machine.run("--frozen", *pretend_xla(), env=variables)
    assert [warning in line for line in completed.lines if "--frozen" in line] == ([True] if warning else [])
    findings = machine.run(*pretend_xla()[:1], subcommand="doctor", env=variables).stdout
    assert ("turns off" in findings) == bool(warning)


def test_warming_job_with_a_read_token_fails_before_it_starts_or_warns(tmp_path):
    with Server(admin_token="secret") as server:
        machine = Machine(server.namespace(), tmp_path)
        token = {"TUNECACHE_TOKEN": server.new_token("read")["token"]}
        refused = machine.run("--warm", "--strict", "echo", "ran", env=token, status=125)
        assert (refused.stdout, "may only read" in refused.stderr) == ("", True)
        assert "may only read" in machine.run("--warm", *pretend_xla(), env=token).warnings[0]
