"""Tests the `kpack` field, which JAX 0.12.2 adds to two configs."""

import base64
import sqlite3
from contextlib import closing

import pytest

from tests.support.samples import TRITON, entry, fingerprint_entry, reference_parse, text_file
from tests.support.server import Server
from tunecache.kinds.xla.proto import wire

KPACK_TEXT = TRITON.replace("}", "kpack: 2 }")
KPACK = b"\x68\x02"  # Field 13, with the value 2.
KPACK_BINARY = wire.record(17, bytes.fromhex("0840 1040 1820 2803 3004 3801") + KPACK)
BLOCK_LEVEL_TEXT = "optimal_config { backend_config { block_level { num_warps: 4 kpack: 2 } } }"
BLOCK_LEVEL_BINARY = wire.record(1, wire.record(2, wire.record(3, b"\x10\x04" + KPACK)))


def in_binary(fields, result):
    return fields | {"result": None, "result_base64": base64.b64encode(result).decode()}


@pytest.mark.parametrize(
    ("fields", "text", "binary"),
    [(entry(0), KPACK_TEXT, KPACK_BINARY), (fingerprint_entry(0), BLOCK_LEVEL_TEXT, BLOCK_LEVEL_BINARY)],
    ids=["triton", "block level"],
)
def test_kpack_is_shown_and_exported_in_both_encodings_however_it_came(embedded, fields, text, binary):
    # Text with other spacing than protobuf's goes to the full parser.
    text_forms = [fields | {"result": text}, fields | {"result": text.replace(": ", " : ")}]
    for written in (*text_forms, in_binary(fields, binary)):
        ns = embedded.namespace()
        ns.write(written)
        assert ns.results(fields) == [text]
        assert binary in ns.export(format="binary")[0]
        assert text.encode() in ns.export(format="text")[0]


def test_file_with_kpack_is_pushed_with_no_unknown_fields(embedded, tmp_path):
    (tmp_path / "results.txtpb").write_bytes(text_file(KPACK_TEXT))
    ns = embedded.namespace()
    assert ns.cli_json("push", tmp_path)["unknown_fields"] == 0
    assert reference_parse(ns.export(format="binary")[0], text=False).results[0].result.triton.kpack == 2


def test_result_that_was_stored_while_kpack_was_unknown_does_not_conflict(tmp_path):
    database = tmp_path / "cache.db"
    # The first release stored only one encoding, and kept text fields in their original order.
    reordered = TRITON.replace("{", "{ kpack: 2") + " run_time { nanos: 5 }"
    stored = [(reordered, None), (None, KPACK_BINARY), (TRITON.replace("}", 'kpack: "two" }'), None)]
    with Server(database_url=f"sqlite:///{database}") as server:
        server.namespace("old").write(entry(0), entry(1), entry(2))
    with closing(sqlite3.connect(database)) as connection, connection:
        for number, (text, binary) in enumerate(stored):
            connection.execute(
                "UPDATE entries SET result_text = ?, result_binary = ? WHERE hlo = ?",
                (text, binary, f"hlo {number}"),
            )
    with Server(database_url=f"sqlite:///{database}") as server:
        ns = server.namespace("old")
        assert ns.results(entry(0), entry(1)) == [reordered, base64.b64encode(KPACK_BINARY).decode()]
        for number in (0, 1):
            again = [entry(number, result=KPACK_TEXT), in_binary(entry(number), KPACK_BINARY)]
            assert ns.statuses(*again) == ["exists", "exists"]
            assert ns.statuses(entry(number, result=KPACK_TEXT.replace("kpack: 2", "kpack: 1"))) == [
                "conflict"
            ]
        assert ns.statuses(entry(2, result=KPACK_TEXT)) == ["conflict"]

        # This is how the changelog says to get both encodings.
        ns.cli("invalidate", "--version", 45, "--yes")
        ns.cli("pull", tmp_path / "old.jsonl", "--invalidated")
        ns.cli("push", tmp_path / "old.jsonl", "--skip-invalid")
        for export_format in ("text", "binary"):
            exported = reference_parse(ns.export(format=export_format)[0], text=export_format == "text")
            assert [record.result.triton.kpack for record in exported.results] == [2, 2]
