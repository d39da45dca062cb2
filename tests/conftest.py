"""Fixtures that start the servers which the tests share."""

import compileall
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tests.support.processes import ROOT, Postgres, Redis
from tests.support.proxy import faulty_proxy
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Where PYTHONDONTWRITEBYTECODE is set, every command that a test starts would compile the source again.
    for folder in ("app", "migrations"):
        compileall.compile_dir(ROOT / folder, quiet=1)


def pytest_itemcollected(item):
    if item.path.is_relative_to(ROOT / "tests/integration/cluster"):
        item.add_marker("cluster")


@pytest.fixture(scope="session")
def postgres():
    with Postgres(max_connections=200) as running:
        yield running


@pytest.fixture(scope="session")
def redis():
    with Redis() as running:
        yield running


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_storage(request):
    """A function that returns the server settings for an empty store: SQLite, or Postgres with Redis."""
    if request.param == "sqlite":
        return dict
    postgres, redis = request.getfixturevalue("postgres"), request.getfixturevalue("redis")
    return lambda: {"database_url": postgres.new_database(), "redis_url": redis.url, "admin_token": "secret"}


@pytest.fixture(scope="session")
def server(new_storage):
    with Server(**new_storage()) as running:
        yield running


@pytest.fixture
def ns(server):
    """A namespace that does not exist yet, on each kind of storage."""
    return server.namespace()


@pytest.fixture(scope="session")
def embedded():
    """A server with its default SQLite database and no token."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def guarded():
    """A server on SQLite that has tokens, and therefore artifacts."""
    with Server(admin_token="secret") as running:
        yield running


@pytest.fixture
def gateway(ns):
    """A proxy in front of the server, which the test can take down or tell to refuse some requests."""
    gateway = SimpleNamespace(down=False, fault_for=lambda path: None)
    with faulty_proxy(ns.server, lambda path: 502 if gateway.down else gateway.fault_for(path)) as url:
        gateway.options = ("--url", url)
        yield gateway
