import gzip

from tests.support.samples import (
    CLASSIC,
    FINGERPRINT,
    H100_FINGERPRINT,
    OLDER_FINGERPRINT,
    cache_files,
    entry,
    fingerprint_entry,
    gemm,
)


def test_extension_chooses_the_form(ns, tmp_path):
    ns.cli("push", CLASSIC, FINGERPRINT)
    for name in ("a.pb", "a.pb.gz", "new/cache"):
        ns.cli("pull", tmp_path / name)
    assert "Left out 20 entries of XLA's other format" in ns.cli("pull", tmp_path / "a.pbtxt").stderr
    binary = (tmp_path / "a.pb").read_bytes()
    assert binary == gzip.decompress((tmp_path / "a.pb.gz").read_bytes())
    assert binary.startswith(ns.export()[0])
    assert (tmp_path / "a.pbtxt").read_bytes().partition(b"\n")[2] == ns.export(format="text")[0]
    pulled, fingerprints = cache_files(tmp_path / "new/cache"), cache_files(FINGERPRINT / "dir")
    assert pulled.pop(f"{H100_FINGERPRINT}/autotuner_cache.pb")
    assert pulled.keys() == fingerprints.keys() | cache_files(CLASSIC / "dir").keys()
    assert pulled.items() >= fingerprints.items()


def test_directory_follows_the_toolchain(ns, tmp_path):
    ns.cli("push", OLDER_FINGERPRINT, "--toolchain", "old")
    ns.cli("push", FINGERPRINT, "--toolchain", "new")
    assert "Left out 19 entries from other toolchains" in ns.cli("pull", tmp_path).stderr
    assert cache_files(tmp_path).items() >= cache_files(FINGERPRINT / "dir").items()
    ns.cli("pull", tmp_path, "--toolchain", "old")
    assert cache_files(tmp_path).items() >= cache_files(OLDER_FINGERPRINT / "dir").items()


def test_pull_removes_its_stale_files_and_a_bump_can_be_undone(ns, tmp_path):
    ns.write(entry("a"), fingerprint_entry(1), {"digest": "a" * 43, "result": gemm(1)})
    ns.cli("pull", tmp_path / "cache")
    before = cache_files(tmp_path / "cache")
    ns.cli("bump", "--yes")
    assert ns.cli_json("pull", tmp_path / "cache")["removed"] == 3
    assert cache_files(tmp_path / "cache") == {}
    ns.cli("pull", "--invalidated", tmp_path / "undo")
    ns.cli("push", tmp_path / "undo")
    ns.cli("pull", tmp_path / "cache")
    assert cache_files(tmp_path / "cache") == before


def test_pull_explains_a_path_that_it_cannot_use(ns, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "is a file, but" in ns.cli("pull", tmp_path / "notes", status=1).stderr
    assert "cannot write" in ns.cli("pull", tmp_path / "notes/a.pb", status=1).stderr
    assert "does not exist yet" in ns.cli("pull", tmp_path / "a.pb").stderr
    assert (tmp_path / "notes").read_text() == "mine"
