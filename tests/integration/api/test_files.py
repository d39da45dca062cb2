import base64
import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.processes import ROOT
from tests.support.samples import (
    CLASSIC,
    FINGERPRINT,
    H100,
    OLDER_FINGERPRINT,
    cache_files,
    entry,
    entry_set,
    fingerprint_entry,
    gemm,
    reference_parse,
    text_file,
)
from tests.support.variants import VARIANTS

# These files belong to other projects, so they are not in this repository.
CORPUS = ROOT.parent / "shared/corpus/xla-results"


def directory(ns, **params):
    content, report = ns.export(format="directory", **params)
    records = map(json.loads, content.splitlines())
    return {record["path"]: base64.b64decode(record["content_base64"]) for record in records}, report


@pytest.mark.parametrize(
    "path",
    [
        CLASSIC / "results.pb",
        CLASSIC / "results.textproto",
        FINGERPRINT / "cache.pb",
        FINGERPRINT / "cache.textproto",
    ],
    ids=lambda path: path.name,
)
def test_file_exports_with_the_entries_it_was_imported_with(ns, path):
    expected = entry_set(reference_parse(path.read_bytes(), text=path.suffix != ".pb"))
    assert ns.upload(gzip.compress(path.read_bytes()))["counts"]["stored"] == len(expected)
    assert entry_set(reference_parse(ns.export()[0], text=False)) == expected
    assert entry_set(reference_parse(ns.export(format="text")[0], text=True)) == expected
    assert ns.upload(ns.export(format="text")[0])["counts"]["exists"] == len(expected)


@pytest.mark.cluster
@pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of public results files is not beside the checkout"
)
def test_public_files_round_trip_however_they_are_saved(server):
    accepted = 0
    for path in sorted(CORPUS.iterdir()):
        text, ns = path.read_text(), server.namespace()
        if "\nversion: 3" not in f"\n{text}":
            assert "before format 3" in ns.upload(text, status=422)["detail"], path
            continue
        expected = reference_parse(text, text=True)
        for record in expected.results:
            record.version = record.version or 22
        ns.upload(text)
        for export_format in ("text", "binary"):
            assert entry_set(
                reference_parse(ns.export(format=export_format)[0], text=export_format == "text")
            ) == entry_set(expected), path
        for name, variant in VARIANTS.items():
            other = server.namespace()
            other.upload(variant(text))
            assert other.export()[0] == ns.export()[0], (path, name)
        accepted += 1
    assert accepted >= 26


_TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1, max_size=20)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(_TEXT.filter(lambda text: "'" not in text), _TEXT, st.integers(1, 2**31 - 1)),
        unique=True,
        max_size=5,
    ),
    _TEXT,
)
def test_any_key_and_label_round_trips(server, keys, label):
    ns = server.namespace()
    entries = [entry("", device=device, hlo=hlo, version=version) for device, hlo, version in keys]
    ns.write(*entries, labels={"note": label})
    listed = ns.get("entries", label=f"note={label}")["entries"]
    assert [
        (stored_entry["device"], stored_entry["hlo"], stored_entry["version"]) for stored_entry in listed
    ] == keys
    for export_format in ("text", "binary"):
        exported = ns.export(format=export_format)[0]
        assert [
            (record.device, record.hlo, record.version)
            for record in reference_parse(exported, text=export_format == "text").results
        ] == keys
        assert ns.upload(exported)["counts"]["exists"] == len(keys)


def test_binary_export_holds_both_formats_and_text_one(ns):
    ns.upload((CLASSIC / "results.pb").read_bytes() + (FINGERPRINT / "cache.pb").read_bytes())
    both = reference_parse(ns.export()[0], text=False)
    assert (both.version, len(both.results), len(both.entries)) == (3, 58, 20)
    content, report = ns.export(format="text")
    assert (len(reference_parse(content, text=True).results), report["left_out"]) == (
        58,
        {"other_format": 20},
    )
    content, report = ns.export(format="text", kind="xla-fingerprint")
    assert (len(reference_parse(content, text=True).entries), report["entries"], report["left_out"]) == (
        20,
        20,
        {},
    )
    on_h100 = reference_parse(ns.export(device=H100)[0], text=False)
    assert ({record.device for record in on_h100.results}, len(on_h100.entries)) == ({H100}, 20)


def test_empty_export_still_says_its_format(ns):
    assert ns.export()[0] == b"\x08\x03"
    assert ns.export(format="text")[0] == b"version: 3\n"
    assert ns.upload(ns.export(format="text", kind="xla-fingerprint")[0])["results"] == []


def test_entries_known_by_digest_export_only_to_a_directory(ns):
    ns.write({"digest": "-" * 43, "result": gemm(1)})
    assert ns.export()[1]["left_out"] == {"digest_only": 1}
    assert directory(ns, device="any")[0] == {"-" * 43 + ".textproto": b"gemm { algorithm: 1 }\n"}


def test_unknown_fields_survive_in_their_encoding_and_are_counted_in_the_other(ns):
    binary = b"2\x03\xf8\x07\x02"
    ns.upload(text_file("gemm { future: 2 }"))
    ns.write(entry("b", result=None, result_base64=base64.b64encode(binary).decode()))
    for export_format, kept in (("text", b"gemm { future: 2 }"), ("binary", binary)):
        content, report = ns.export(format=export_format)
        assert kept in content
        assert (report["entries"], report["left_out"]) == (1, {"unknown_fields": 1})


def test_versions_can_be_omitted_unless_that_would_mix_them(ns):
    ns.write(entry("a", 1), entry("a", 2, version=60))
    assert "45, 60" in ns.get("export", 422, omit_version=True)["detail"]
    content = ns.export(omit_version=True, version=60, format="text")[0]
    assert [
        (record.version, record.result.gemm.algorithm)
        for record in reference_parse(content, text=True).results
    ] == [(0, 2)]


def test_variant_of_the_requested_toolchain_comes_first_and_then_the_newest(ns):
    older, newer = cache_files(OLDER_FINGERPRINT / "dir"), cache_files(FINGERPRINT / "dir")
    ns.upload((OLDER_FINGERPRINT / "cache.pb").read_bytes())
    ns.upload((FINGERPRINT / "cache.pb").read_bytes(), toolchain="new")
    ns.upload((OLDER_FINGERPRINT / "cache.pb").read_bytes(), toolchain="old")  # This tags the stored entries.
    files, report = directory(ns)
    assert files == older | newer
    assert (report["entries"], report["left_out"]) == (21, {"other_variant": 19})
    files, report = directory(ns, toolchain="old")
    assert (files, report["toolchain_known"]) == (newer | older, True)
    assert directory(ns, toolchain="typo")[1]["toolchain_known"] is False
    variants = reference_parse(ns.export(toolchain="old")[0], text=False).entries
    first = {record.key.target.hlo_fingerprint: record.SerializeToString() for record in reversed(variants)}
    assert (len(variants), set(first.values())) == (40, set((newer | older).values()))


def test_every_part_of_a_fingerprint_key_round_trips(ns):
    ns.write(fingerprint_entry(1, hlo=f"v1.2/{1:032x}", version="0000000000000012/abc"))
    (exported,) = reference_parse(ns.export()[0], text=False).entries
    target, environment = exported.key.target, exported.key.environment
    assert (target.explicit_version, target.hlo_fingerprint) == ("v1.2", f"{1:032x}")
    assert (environment.codegen_version, environment.codegen_options_fingerprint) == (
        "0000000000000012",
        "abc",
    )
    ((path, content),) = directory(ns)[0].items()
    assert path == f"699b92c0fb30cb16/v1.2/{1:032x}.pb"
    assert ns.upload(content)["counts"]["exists"] == 1


def test_export_reads_one_snapshot(ns):
    ns.write(*(entry(f"{number} {'x' * 4000}") for number in range(5000)))
    with ns.server.http.stream("GET", f"{ns.path}/export") as response:
        ns.post("invalidate", device="gpu")
        ns.write(fingerprint_entry(1))
        exported = reference_parse(response.read(), text=False)
    assert (len(exported.results), len(exported.entries)) == (5000, 0)


def test_abandoned_exports_release_their_connections(ns):
    ns.write(*(entry(f"{number} {'x' * 4000}") for number in range(5000)))
    for _ in range(8):
        with ns.server.http.stream("GET", f"{ns.path}/export") as response:
            assert response.status_code == 200
    ns.write(entry("last"))
    assert ns.export()[1]["entries"] == 5001


def test_export_and_import_keep_the_order_of_variants(ns):
    ns.upload((OLDER_FINGERPRINT / "cache.pb").read_bytes())
    ns.upload((FINGERPRINT / "cache.pb").read_bytes())
    by_import, by_push = ns.server.namespace(), ns.server.namespace()
    by_import.upload(ns.export()[0])
    by_push.cli("push", "-", input=ns.export(format="text")[0].decode())
    assert by_import.export()[0] == by_push.export()[0] == ns.export()[0]
