import hashlib
import os
import tempfile
import time
import zipfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tunecache.agent.artifacts.blobs import Blobs
from tunecache.agent.local import eviction, folders

FILES = st.dictionaries(st.text("abc.-_ é", min_size=3, max_size=9), st.binary(), min_size=1, max_size=4)


@given(FILES, st.integers(min_value=0), st.integers(1, 255))
def test_blob_gives_back_its_files_unless_any_byte_has_changed(files, position, mask):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (source := root / "source").mkdir()
        for file, content in files.items():
            (source / file).write_bytes(content)
        blobs = Blobs(root / "blobs", lambda: None)
        sha256 = blobs.pack(source)
        assert {path.name: path.read_bytes() for path in blobs.unpack(sha256, root).iterdir()} == files

        damaged = bytearray(blobs.path(sha256).read_bytes())
        damaged[position % len(damaged)] ^= mask
        blobs.path(sha256).write_bytes(damaged)
        assert blobs.unpack(sha256, root) is None
        assert not blobs.path(sha256).exists()


def test_names_in_a_blob_never_leave_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "blob", "w") as archive:
        for name in ("../../up", str(tmp_path / "absolute"), "a/../../b"):
            archive.writestr(name, "x")
    sha256 = hashlib.sha256((tmp_path / "blob").read_bytes()).hexdigest()
    (tmp_path / "blob").rename(tmp_path / sha256)
    (parent := tmp_path / "one/two").mkdir(parents=True)
    folder = Blobs(tmp_path, lambda: None).unpack(sha256, parent)
    files = {path for path in tmp_path.rglob("*") if path.is_file()} - {tmp_path / sha256}
    assert len(files) == 3
    assert all(path.is_relative_to(folder) for path in files)


def test_blobs_count_towards_the_machines_limit_and_the_least_recently_used_go_first(new_job, monkeypatch):
    monkeypatch.setattr(eviction, "_MAX_BYTES", 2_500_000)
    local = new_job().local
    local.set_last_epoch("server", "first")
    (folder := local.folder.root / folders.ARTIFACTS).mkdir()
    for age in range(4):
        (folder / str(age)).write_bytes(bytes(1_000_000))
        os.utime(folder / str(age), (time.time() - age,) * 2)
    eviction.evict_if_due(local, print)
    assert sorted(path.name for path in folder.iterdir()) == ["0", "1"]
