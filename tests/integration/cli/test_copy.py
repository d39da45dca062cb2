"""`pull --full` and `push` copy a namespace to another server, and lose nothing."""

import json
import re

import pytest

from tests.support.samples import CLASSIC, FINGERPRINT, FIXTURES, OLDER_FINGERPRINT, entry, gemm, json_entry
from tests.support.server import Server, bearer


@pytest.fixture(scope="module")
def other_server():
    with Server(admin_token="secret") as running:
        yield running


def without_epochs(pulled):
    return re.sub(rb', "pulled_in": "\w+"', b"", pulled.read_bytes())


def lines_of(ns, **query):
    return list(map(json.loads, ns.export(format="jsonl", full=True, **query)[0].splitlines()))


def test_copy_serves_every_job_as_the_original_does(ns, other_server, tmp_path):
    ns.write()
    ns.post("bump", to=30)
    ns.cli("push", OLDER_FINGERPRINT / "cache.pb", "--toolchain", "old", "--label", "team=a")
    ns.cli("push", FINGERPRINT / "cache.pb", "--hlo", FIXTURES / "dump-0.12.1", "--model", "mine")
    ns.cli("push", CLASSIC / "dir")
    ns.write(entry("versionless", version=None), json_entry("triton", "a"), labels={"note": "\u00e9 '\"\n"})
    ns.write(json_entry("triton", "a", 8), labels={"team": "b"})
    ns.cli("pull", "--full", file := tmp_path / "all.jsonl")
    assert "does not end in .jsonl" in ns.cli("pull", "--full", tmp_path / "all.pb", status=1).stderr
    copy = other_server.namespace()
    assert copy.cli("push", file).stderr == ""
    assert "no bump or invalidation to undo" in copy.cli("undo", "--yes", status=1).stderr

    assert copy.export(format="jsonl", full=True)[0] == without_epochs(file)
    assert {name for line in lines_of(copy) for name in line} >= {
        "toolchains",
        "conflicts",
        "links",
        "classic_hlo",
    }
    assert copy.results(entry("versionless", version=None)) == [gemm(1)]
    for query in ({"toolchain": "old"}, {}, {"model": "mine"}, {"label": "team=a"}):
        content = copy.export(format="directory", **query)[0]
        assert content == ns.export(format="directory", **query)[0] != b""
    imported = other_server.namespace()
    imported.upload(file.read_bytes())
    assert imported.export(format="jsonl", full=True)[0] == without_epochs(file)
    copy.cli("push", file)
    assert copy.export(format="jsonl", full=True)[0] == without_epochs(file)


def test_only_an_admin_keeps_writers_times_and_the_version(other_server, tmp_path):
    then = {"writer": "original", "created_at": "2020-01-01T00:00:00Z", "labels": {"team": "a", "job": "1"}}
    line = entry("a", **then, toolchains=["t"], namespace_version=30, conflicts=[{"result": gemm(2), **then}])
    (file := tmp_path / "a.jsonl").write_text(json.dumps(line))
    ns, token = other_server.namespace(), other_server.new_token("write")
    notes = ns.cli("push", file, "--label", "job=2", token=token["token"]).stderr
    assert "Only an admin" in notes and "at version 30, but this one is at version 22" in notes
    (stored,) = lines_of(ns)
    for result in (stored, *stored["conflicts"]):
        assert (result["writer"], result["labels"]) == (token["name"], {"team": "a", "job": "2"})
        assert result["created_at"] > "2021"
    assert (stored["toolchains"], stored["namespace_version"]) == (["t"], 22)
    ns.request("POST", "entries", json={"entries": [entry("b", **then)]}, headers=bearer(token))
    assert lines_of(ns)[1]["writer"] == token["name"]


def test_import_never_bumps_a_namespace_that_has_been_written_to(ns):
    ns.write(entry("a"))
    assert ns.write(entry("b", namespace_version=30))["version"] == 22
    assert ns.results(entry("a"), entry("b")) == [gemm(1)] * 2


def test_export_without_full_keeps_its_first_form_and_a_snapshot_stays_the_same(ns):
    ns.write(entry("a"), labels={"team": "a"}, toolchain="t")
    assert json.loads(ns.export(format="jsonl")[0]) == {"kind": "xla", **entry("a")}
    ns.get("export", 422, full=True)
    ns.post("snapshots", name="job")
    before = lines_of(ns, snapshot="job")
    ns.write(entry("a", 2), toolchain="later")
    ns.post("links", model="m", kernels=[{"hlo": "hlo a"}])
    assert lines_of(ns, snapshot="job") == before != lines_of(ns)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"writer": "a b"}, "writer 'a b' must be"),
        ({"created_at": "yesterday"}, "must be a time such as"),
        ({"created_at": "0001-01-01T00:00:00Z"}, "out of range"),
        ({"labels": {"a": "\0"}}, "NUL"),
        ({"labels": {f"a{number}": "" for number in range(16)}}, "together over the limit"),
        ({"toolchains": [""]}, "toolchains[0]"),
        ({"conflicts": [{"result": "nonsense"}]}, "conflicts[0]"),
        ({"conflicts": [{"result": gemm(2), "conflicts": []}]}, "has only"),
        ({"conflicts": [{"result": gemm(2)}] * 9}, "over the limit of 8"),
        ({"links": [{"role": "other", "name": "a", "position": "", "model": "m"}]}, "op_name or origin"),
        ({"namespace_version": 0}, "from 1 to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_metadata_is_refused_by_both_routes(embedded, fields, message):
    ns, line = embedded.namespace(), entry("a", **fields)
    assert message in ns.write(line, status=422, labels={"one": "more"})["detail"]
    assert message in ns.upload(json.dumps(line), 422, label="one=more")["detail"]
    ns.get("", 404)
