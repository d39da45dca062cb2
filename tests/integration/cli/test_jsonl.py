"""JSON Lines, which carries every kind out of the cache and back."""

import base64
import gzip
import json

import pytest

from tests.support.samples import JSON_KINDS, entry, fingerprint_entry, gemm, json_entry
from tests.support.server import Server
from tests.support.variants import VARIANTS
from tunecache.core.keys import Key

EVERY_KIND = [
    entry("caf\xe9 \u2028\n", kind="xla"),
    {"kind": "xla", "digest": "-" * 43, "result": gemm(2)},
    {**entry("b", kind="xla"), "result": "gemm { future: 2 }"},
    {"kind": "xla", "digest": "b" * 43, "result_base64": base64.b64encode(b"2\x03\xf8\x07\x02").decode()},
    *(fingerprint_entry(1, number, version=version) for number, version in enumerate("bca", 1)),
    *(json_entry(kind, "a") for kind in JSON_KINDS),
]
TEXT = "".join(json.dumps(fields) + "\n" for fields in EVERY_KIND)


def lines(ns, **params):
    return [json.loads(line) for line in ns.export(format="jsonl", **params)[0].splitlines()]


def test_invalidated_entries_of_every_kind_can_be_pulled_and_pushed_again(server, tmp_path):
    ns, file = server.namespace(), tmp_path / "undo.jsonl"
    ns.write(*EVERY_KIND)
    results, directory = ns.results(*EVERY_KIND), ns.export(format="directory")[0]
    assert "tunecache undo" in ns.cli("bump", "--yes").stderr
    assert set(ns.results(*EVERY_KIND)) == {None}
    pulled = ns.cli("pull", "--invalidated", file)
    assert ("Pulled 10 entries" in pulled.stdout, pulled.stderr) == (True, "")
    assert [json.loads(line) for line in file.read_text().splitlines()] == EVERY_KIND
    pushed = ns.cli_json("push", file)
    assert (pushed["counts"]["stored"], pushed["unknown_fields"]) == (10, 2)
    assert ns.results(*EVERY_KIND) == results
    assert ns.export(format="directory")[0] == directory  # The same variant is the newest.


def test_import_keeps_the_order_and_export_takes_filters_and_snapshots(server):
    ns, key = server.namespace(), entry("late", kind="xla")
    by_digest = {"kind": "xla", "digest": Key("gpu", "hlo late", 45).digest, "result": gemm(1)}
    ns.upload(gzip.compress((TEXT + json.dumps(by_digest)).encode()))
    ns.post("snapshots", name="job")
    ns.write(key)
    assert lines(ns) == [*EVERY_KIND, key]
    assert lines(ns, snapshot="job") == [*EVERY_KIND, by_digest]
    assert lines(ns, kind="helion") == EVERY_KIND[-1:]
    versions = [line.get("version") for line in lines(ns, omit_version=True)]
    assert versions == [*[None] * 4, *"bca", *["3.9.0"] * 3, None]


@pytest.mark.parametrize("name", ["a.pb", "a.textproto", "directory"])
def test_xla_export_formats_point_to_jsonl_for_other_kinds(ns, tmp_path, name):
    ns.write(entry("a"), *(json_entry(kind, "a") for kind in JSON_KINDS))
    report = ns.cli_json("pull", tmp_path / name)
    assert (report["entries"], report["left_out"]) == (1, {"other_kind": 3})
    assert (
        "3 entries of kinds other than XLA's, which only a .jsonl" in ns.cli("pull", tmp_path / name).stderr
    )


@pytest.mark.parametrize(
    "saved",
    [
        *(VARIANTS[name](TEXT) for name in ("crlf", "cr", "bom", "utf-16", "utf-32")),
        f"\n \n{TEXT}".replace("\n", " \n\n").encode(),
        b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    ],
    ids=range(7),
)
def test_file_is_read_however_it_was_saved(ns, saved):
    ns.upload(saved)
    assert lines(ns) == EVERY_KIND


def test_directory_is_searched_by_content_and_other_json_is_ignored(ns, tmp_path):
    (tmp_path / "backup.dat").write_bytes(gzip.compress(TEXT.encode("utf-16")))
    (tmp_path / "loss.jsonl").write_text('{"step": 1, "hlo": "x"}\n')
    (tmp_path / "image.json").write_text('{"version": 2, "digest": "sha256:0"}\n')
    report = ns.cli_json("push", tmp_path)
    assert (lines(ns), len(report["ignored"])) == (EVERY_KIND, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(entry("x"))[:-9], "not JSON"),
        (json.dumps([entry("x")]), "must be one entry"),
        ("[" * 100_000, "must be one entry"),
        (json.dumps(entry("x", reslut="")), "'reslut' is not a field"),
        (json.dumps(entry("x", version=4.5)), "version must be a whole number or a string"),
        (json.dumps(entry("x", kind="")), "kind is ''"),
        (json.dumps(entry("\ud800")), "not valid Unicode"),
        (json.dumps(json_entry("triton", "x", result={})), "result must be a string"),
        (json.dumps(json_entry("inductor", "x", 3)), "power of two"),
        (json.dumps(json_entry("helion", "x", version=None)), "needs a version"),
    ],
    ids=range(10),
)
def test_invalid_line_is_named_and_nothing_is_stored(ns, line, cause):
    detail = ns.upload(f"{json.dumps(entry('a'))}\r\n\r\n{line}\r\n".encode(), 422)["detail"]
    assert (detail.startswith("body:3: "), cause in detail) == (True, True), detail
    ns.get("", 404)


def test_push_skips_invalid_lines_only_if_asked(ns):
    damaged = TEXT.replace("\n", "\n{oops\n", 1)
    assert "standard input:2: " in ns.cli("push", "-", input=damaged, status=1).stderr
    ns.get("", 404)
    ns.cli("push", "-", "--skip-invalid", input=damaged)
    assert lines(ns) == EVERY_KIND


def test_limits_hold_and_push_splits_the_work():
    with Server(max_keys=4, max_item_bytes=1000) as server:
        ns = server.namespace()
        assert "more than 4 keys" in ns.upload(TEXT.encode(), 413)["detail"]
        for size, cause in ((2000, "body:1: the key is"), (20_000, "body:1: the line is")):
            assert cause in ns.upload(json.dumps(entry("x" * size)).encode(), 413)["detail"]
        ns.cli("push", "-", input=TEXT)
        assert lines(ns) == EVERY_KIND
