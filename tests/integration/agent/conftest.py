import pytest

from tests.support.machine import Machine


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def machine(ns, tmp_path):
    return Machine(ns, tmp_path / "first")


@pytest.fixture
def other_machine(ns, tmp_path):
    return Machine(ns, tmp_path / "second")
