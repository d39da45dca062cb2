import os
import subprocess

import pytest

from tests.frameworks.gpu_machine import GpuMachine
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def frameworks_python():
    if python := os.environ.get("TEST_FRAMEWORKS_PYTHON"):
        return python
    return subprocess.check_output([ROOT / "scripts/frameworks-env"], text=True).strip()


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def gpu_machine(ns, frameworks_python, tmp_path):
    """Return a function that creates a machine with the given name and its own local caches."""
    return lambda name, framework: GpuMachine(ns, tmp_path / name, frameworks_python, framework)
