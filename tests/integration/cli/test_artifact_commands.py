"""What the commands and the metrics say about artifacts."""

import json

import pytest

from tests.support.artifacts import ArtifactClient, artifact_server, token_for
from tests.support.jobs import report_job
from tests.support.samples import entry, gemm
from tunecache.cli import doctor_checks
from tunecache.client.api import ApiClient
from tunecache.core.artifacts import Dependency
from tunecache.core.entries import Result
from tunecache.kinds.registry import config_id


@pytest.fixture(scope="module")
def small():
    with artifact_server(artifact_bytes=4096) as server:
        yield server


def test_artifacts_are_listed_filtered_and_retired(small):
    ns = small.namespace()
    digest = ns.write(entry("a"))["results"][0]["digest"]
    created = ns.cli("token", "create", "main", "--role", "publish")
    assert "can run code in every job" in created.stderr
    job = ArtifactClient(ns, created.stdout.strip())
    choice = Dependency(digest, config_id("xla", Result(gemm(1), None)))
    job.upload("step\x1b", bytes(2048), dependencies=[choice], device="NVIDIA H100 80GB HBM3")
    job.upload("labelled", labels={"team": "a"})
    ArtifactClient(ns).upload("other")

    def names(*filters):
        return [artifact["name"] for artifact in ns.cli_json("artifacts", *filters)["artifacts"]]

    listed = ns.cli("artifacts", "--device", "H100")
    _, row = listed.stdout.splitlines()
    assert row.split()[:6] == ["2.0", "KiB", "1.5", "s", "1", "test-code"] and row.endswith("step\\x1b")
    assert (
        listed.stderr == f"Namespace {ns.name} has 3 artifacts, in 2.0 KiB of the 4.0 KiB that it may use.\n"
    )
    assert names("--limit", 2) == ["other", "labelled"]
    assert names("--writer", "main", "--label", "team=a") == ["labelled"]
    assert "No artifacts match." in ns.cli("artifacts", "--kind", "none").stderr

    assert ns.cli("invalidate", "--digest", digest, "--dry-run").stdout.endswith("Would retire 1 artifact.\n")
    # No entry matches these, and the command must still ask and act.
    assert "It retires 1 artifact." in ns.cli("invalidate", "--label", "team=a", status=1).stderr
    assert ns.cli("invalidate", "--label", "team=a", input="y\n").stdout.endswith("Retired 1 artifact.\n")
    assert "keep loading the compiled code" in ns.cli("token", "revoke", "main", "--yes").stderr
    assert "all compiled code (2 artifacts," in ns.cli("invalidate", "--writer", "main", "--yes").stdout
    assert ns.cli_json("artifacts")["totals"]["bytes"] == 0
    code_epoch = ArtifactClient(ns).lookup().code_epoch
    ns.cli("invalidate", "--writer", "main", input="y\n")
    assert ArtifactClient(ns).lookup().code_epoch != code_epoch


def test_metrics_count_lookups_transfers_and_evictions(small):
    ns = small.namespace()
    job = ArtifactClient(ns)
    for name in "abc":
        job.upload(name, name.encode() * 2000)
    assert (job.load("a"), job.load("c"), len(job.lookup("b", "c", "d").artifacts)) == (None, b"c" * 2000, 2)
    report_job(ns, counts={"artifacts_reused": 5, "artifacts_shared": 3, "compile_saved_seconds": 1.5})
    expected = {
        "artifact_hits_total": 3,
        "artifact_misses_total": 2,
        "artifact_evictions_total": 1,
        "artifacts": 2,
        "artifact_bytes": 4000,
        "artifacts_reused_total": 5,
        "artifacts_shared_total": 3,
        "compile_saved_seconds_total": 1.5,
    }
    assert {name: small.metric(name, namespace=ns.name) for name in expected} == expected
    for direction, size in (("up", 6000), ("down", 2000)):
        assert (
            small.metric("artifact_transferred_bytes_total", namespace=ns.name, direction=direction) == size
        )
    assert small.metric("artifact_limit_bytes") == 4096
    stats = ns.get("stats", group_by="kind")
    assert (stats["hits"], stats["misses"], stats["groups"]) == (0, 0, [])


def test_doctor_says_why_no_code_is_loaded_or_shared(small, embedded, monkeypatch):
    ns = small.namespace()

    def finding(server, token, url=None):
        monkeypatch.setenv("TUNECACHE_TOKEN", token)
        api = ApiClient(server.url, namespace=ns.name)
        _, status, message = doctor_checks._check_artifacts(api, url or server.url)
        api.close()
        return f"{status}: {message}"

    assert finding(embedded, "").startswith("warning: jobs load no shared compiled code, because the server")
    assert "Set TUNECACHE_ADMIN_TOKEN" in embedded.namespace().cli("artifacts").stderr
    writer = token_for(ns, "write")
    assert finding(small, writer).startswith("warning: jobs load compiled code, but share it only with")
    ArtifactClient(ns).upload("step")
    assert finding(small, writer).startswith("ok: jobs load compiled code, but share it only with")
    # This URL is only judged. The requests still go to the test's server.
    assert "TUNECACHE_TRUST_HTTP=1" in finding(small, writer, "http://tunecache.example")
    monkeypatch.setenv("TUNECACHE_TRUST_HTTP", "1")
    assert finding(small, writer, "http://tunecache.example").startswith("ok")

    printed = ns.cli("doctor", "--json", "true", token=token_for(ns, "publish"), dir=small.folder / "machine")
    message = "jobs load and share compiled code. It takes 4 B of 4.0 KiB."
    assert {"check": "artifacts", "status": "ok", "message": message} in json.loads(printed.stdout)[
        "findings"
    ]
