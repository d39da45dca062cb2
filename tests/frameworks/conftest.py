import pytest

from tests.frameworks.gpu_machine import GpuMachine
from tests.support import frameworks


@pytest.fixture(scope="session")
def frameworks_python():
    return frameworks.frameworks_python()


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def gpu_machine(ns, frameworks_python, tmp_path):
    """Return a function that creates a machine with the given name and its own local caches."""
    return lambda name, framework: GpuMachine(ns, tmp_path / name, frameworks_python, framework)
