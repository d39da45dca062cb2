"""The typed client agrees with the server's OpenAPI document, and `run` imports only what it needs."""

import inspect
import json
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tunecache.client.api import ApiClient

DOCUMENT = json.loads((ROOT / "tests/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: operation
    for methods in DOCUMENT["paths"].values()
    for operation in methods.values()
}
NOT_ROUTES = {"close", "limits", "forget_limits", "is_read_only", "is_admin"}
ROUTE_METHODS = [
    name
    for name, _ in inspect.getmembers(ApiClient, inspect.isfunction)
    if name[0] != "_" and name not in NOT_ROUTES
]


def test_methods_are_named_after_operation_ids():
    assert set(ROUTE_METHODS) <= OPERATIONS.keys()


@pytest.mark.parametrize("name", sorted(set(ROUTE_METHODS) - {"export_file", "download_artifact"}))
def test_method_returns_its_routes_type_and_expects_a_field_that_is_always_sent(name):
    reference = OPERATIONS[name]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
    type_name = reference.rpartition("/")[2]
    method = getattr(ApiClient, name)
    assert inspect.signature(method).return_annotation == f"schemas.{type_name}"
    (expected_field,) = re.findall(r'expect="(\w+)"', inspect.getsource(method))
    assert expected_field in DOCUMENT["components"]["schemas"][type_name]["required"]


def test_run_starts_without_the_modules_that_it_rarely_needs():
    code = "import sys, tunecache.cli.run, tunecache.agent.agent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    rarely_needed = {"tqdm", "google.protobuf", "tunecache.kinds.registry", "tunecache.client.schemas"}
    assert not rarely_needed & set(loaded)
