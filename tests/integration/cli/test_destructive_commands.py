"""A command that destroys something says on which server, even if it asks no question."""

import json

import pytest

from tests.support.samples import entry, gemm
from tests.support.server import Server


@pytest.fixture(scope="module")
def server():
    with Server(admin_token="secret") as running:
        yield running


def test_each_names_its_server_and_keeps_its_json_apart(server):
    ns = server.namespace()
    ns.write(*(entry("a") | {"result": gemm(algorithm)} for algorithm in (1, 2, 3)))
    (conflict,) = ns.get("conflicts")["conflicts"]
    digest = conflict["entry"]["digest"]
    for command in (
        ("conflicts", "--promote", digest, conflict["rivals"][0]["id"]),
        ("conflicts", "--dismiss", digest, "all"),
        ("invalidate", "--kind", "xla"),
        ("undo",),
        ("bump",),
        ("token", "revoke", server.new_token("read")["name"]),
    ):
        done = ns.cli(*command, "--yes", "--json")
        assert server.url in done.stderr, command
        assert json.loads(done.stdout)


def test_invalidation_that_matches_nothing_names_its_server(server):
    ns = server.namespace()
    ns.write(entry("a"))
    assert server.url in ns.cli("invalidate", "--device", "none").stdout
