"""Gzip files are read as the gzip command reads them, by `push` and by the server's import."""

import gzip
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import gemm, text_file
from tests.support.server import COMMAND, run
from tunecache.core.decoding import Gunzip

TEXT = text_file(gemm(1), gemm(2))
WHOLE = gzip.compress(TEXT)
MEMBERS = gzip.compress(TEXT[:50]) + gzip.compress(TEXT[50:])


@pytest.mark.parametrize(
    ("data", "warns"),
    [(WHOLE + bytes(1), False), (MEMBERS + bytes(40_000), False), (WHOLE + b"garbage\n", True)],
    ids=["one zero", "padded members", "trailing garbage"],
)
def test_bytes_after_the_last_member_are_skipped(embedded, tmp_path, data, warns):
    (tmp_path / "results.gz").write_bytes(data)
    done = embedded.namespace().cli("push", tmp_path / "results.gz")
    assert "2 stored" in done.stdout
    assert ("results.gz: ignored the trailing garbage" in done.stderr) == warns
    assert [result["status"] for result in embedded.namespace().upload(data)["results"]] == ["stored"] * 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (WHOLE[:-1], "cut short"),
        (WHOLE + WHOLE[:1], "cut short"),
        (WHOLE + WHOLE[:30], "cut short"),
        (WHOLE[:-8] + bytes(100), "corrupt"),
    ],
    ids=["trailer", "magic number", "second member", "checksum"],
)
def test_damaged_gzip_is_refused(embedded, tmp_path, data, cause):
    (tmp_path / "results.gz").write_bytes(data)
    ns = embedded.namespace()
    assert cause in ns.cli("push", tmp_path, status=1).stderr
    assert cause in ns.upload(data, 422)["detail"]
    ns.get("", 404)


@given(
    st.lists(st.tuples(st.binary(max_size=50), st.integers(0, 20)), min_size=1, max_size=3),
    st.sampled_from([b"", b"junk", b"\x1fjunk"]),
    st.integers(1, 50),
)
def test_padding_and_garbage_are_skipped_however_the_bytes_arrive(members, garbage, step):
    data = b"".join(gzip.compress(content) + bytes(padding) for content, padding in members) + garbage
    gunzip = Gunzip(150)
    plain = b"".join(part for at in range(0, len(data), step) for part in gunzip.feed(data[at : at + step]))
    gunzip.finish()
    assert plain == b"".join(content for content, _ in members)
    assert gunzip.has_trailing_garbage == bool(garbage)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
@pytest.mark.parametrize(("mebibytes", "cause"), [(512, "not enough memory"), (2064, "after decompression")])
@pytest.mark.cluster
def test_gzip_bomb_under_a_memory_cap_gets_a_message(embedded, tmp_path, mebibytes, cause):
    (bomb := tmp_path / "bomb.gz").write_bytes(gzip.compress(b" " * (16 << 20)) * (mebibytes // 16))
    capped = ("sh", "-c", 'ulimit -v 500000 && exec "$@"', "sh", *COMMAND)
    assert cause in run("push", bomb, command=capped, url=embedded.url, token=embedded.token, status=1).stderr
