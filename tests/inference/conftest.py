import pytest

from tests.inference.node import Node
from tests.support.frameworks import inference_python
from tests.support.server import Server


@pytest.fixture
def ns():
    with Server(admin_token="secret") as server:
        yield server.namespace()


@pytest.fixture
def node(ns, tmp_path):
    """Return a function that creates a machine with the given name."""
    python = inference_python()
    return lambda name: Node(ns, tmp_path / name, python)
