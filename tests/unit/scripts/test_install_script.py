"""Tests of `scripts/install-test-servers`, on a PATH that lacks most programs and has fake installers."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def install(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/install-test-servers", tmp_path / "scripts")
    for name in ("bash", "dirname", "env", "true"):
        (programs / name).symlink_to(shutil.which(name))

    def run(*installers, stdin=subprocess.DEVNULL, **variables):
        fakes = {"id": "echo 0"} | {name: f'echo "ran {name} $*"' for name in installers}
        for name, command in fakes.items():
            (programs / name).write_text(f"#!/bin/sh\n{command}\n")
            (programs / name).chmod(0o755)
        done = subprocess.run(
            [script],
            env={"PATH": str(programs), **variables},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        return done.returncode, done.stdout

    return run


@pytest.mark.parametrize("installer", ["apt-get", "micromamba"])
def test_script_says_what_it_will_install_before_it_does(install, installer):
    status, output = install(installer)
    announcement, _, installation = output.partition(f"ran {installer}")
    assert status == 0
    assert "will be installed" in announcement
    assert "redis-server" in announcement
    assert "redis-server" in installation


@pytest.mark.parametrize(
    ("answer", "variables", "installs"), [("y", {}, True), ("", {}, False), ("n", {"CI": "true"}, True)]
)
def test_script_asks_in_a_terminal_outside_ci(install, answer, variables, installs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    status, output = install("apt-get", stdin=terminal, **variables)
    os.close(keyboard)
    os.close(terminal)
    assert (status == 0, "ran apt-get" in output) == (installs, installs)


def test_script_names_what_it_cannot_install(install):
    status, output = install()
    assert status == 1
    assert "redis-server" in output
    assert "Only apt-get (as root) can install: chromium" in install("micromamba")[1].replace(
        "pgbouncer ", ""
    )


def test_what_debian_lacks_comes_from_conda_forge(install):
    status, output = install("apt-get")
    assert (status, "Only micromamba can install: seaweedfs." in output) == (0, True)
    status, output = install("apt-get", "micromamba")
    assert (status, output.endswith("--channel conda-forge seaweedfs\n")) == (0, True)
