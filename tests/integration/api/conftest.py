import pytest

from tests.support.processes import needs
from tests.support.server import Server
from tests.support.stack import running_stack


@pytest.fixture(
    scope="session",
    params=["sqlite", "postgres", pytest.param("nginx", marks=[pytest.mark.cluster, needs("pgbouncer")])],
)
def server(request):
    """The contract also holds through a proxy, with successive calls on different replicas."""
    if request.param == "sqlite":
        with Server() as running:
            yield running
        return
    postgres = request.getfixturevalue("postgres")
    if request.param == "postgres":
        redis = request.getfixturevalue("redis")
        with Server(
            database_url=postgres.new_database(), redis_url=redis.url, admin_token="secret"
        ) as running:
            yield running
    else:
        with running_stack(postgres, admin_token="secret") as (front, _, _):
            yield front
