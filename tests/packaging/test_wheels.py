"""Installing needs no compiler: every runtime dependency has a wheel for each supported platform.

The check uses the releases in constraints.txt, which the Docker image installs. Pip also verifies that
they satisfy pyproject.toml, so an install without the constraints has a set of wheels to choose too.
"""

import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

pytestmark = pytest.mark.packaging

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
PLATFORMS = [("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")]


def platform_tags(system, machine):
    if system == "Darwin":
        return [f"macosx_11_0_{machine}"]
    # Pip does not infer the tags of older glibc releases, and each tag slows it, so these are the usual ones.
    return [f"manylinux_2_28_{machine}", f"manylinux_2_24_{machine}", f"manylinux2014_{machine}"]


def marker_environment(system, machine, python):
    return {
        "platform_system": system,
        "sys_platform": system.lower(),
        "platform_machine": machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
        "implementation_version": f"{python}.0",
    }


def applicable(requirements, environment, extras=()):
    """Return the requirements that apply to the target, with their markers removed."""
    selected = set()
    for requirement in map(Requirement, requirements):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras)):
            selected.add(requirement)
    return selected


def download(requirements, tags, python, folder):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--no-deps"]
    command += ["--constraint", ROOT / "constraints.txt", "--dest", folder, "--python-version", python]
    command += [f"--platform={tag}" for tag in tags]
    done = subprocess.run([*command, *map(str, requirements)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def declared_requirements(folder):
    """Map the name of each wheel in `folder` to the requirements in its metadata."""
    declared = {}
    for wheel in folder.glob("*.whl"):
        (info,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
        distribution = PathDistribution(info)
        declared[canonicalize_name(distribution.name)] = distribution.requires or []
    return declared


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_every_runtime_dependency_has_a_wheel(system, machine, python, tmp_path):
    environment = marker_environment(system, machine, python)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    # Pip evaluates markers for the machine that it runs on, whatever the target is. So it is told not to
    # follow dependencies, and this loop follows them with the target's markers.
    checked, pending = set(), applicable(project["dependencies"], environment)
    while pending:
        download(pending, platform_tags(system, machine), python, tmp_path)
        checked |= pending
        declared = declared_requirements(tmp_path)
        pending = {
            dependency
            for parent in pending
            for dependency in applicable(declared[canonicalize_name(parent.name)], environment, parent.extras)
        } - checked
