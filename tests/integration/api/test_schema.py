"""Sends valid and invalid requests that Schemathesis generates from the OpenAPI document."""

import subprocess
import sys

import pytest

from tests.support.samples import entry, fingerprint_entry
from tests.support.server import Server

CONFIG = """
[parameters]
"path.ns" = "default"
"""


@pytest.mark.cluster
def test_no_request_gets_a_500_and_every_response_is_as_documented(new_storage, tmp_path):
    with Server(**new_storage() | {"admin_token": "secret"}) as server:
        server.namespace("default").write(entry("a"), entry("a", 2), fingerprint_entry(1))
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            checks,
        ]
        command += ["--header", "Authorization: Bearer secret", "--seed", "1", "--max-examples", "25"]
        command += ["--phases", "examples,coverage,fuzzing", "--generation-database", "none"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr
        assert server.metric("requests_total") > 1000
