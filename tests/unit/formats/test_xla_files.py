import contextlib
import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import CLASSIC, FINGERPRINT, TRITON, gemm, text_file
from tests.support.variants import VARIANTS
from tunecache.core import decoding
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError, TooLargeError
from tunecache.core.limits import Limits
from tunecache.formats import reader, xla_reader
from tunecache.kinds.xla.proto import wire

TEXT_FILES = [CLASSIC / "results.textproto", FINGERPRINT / "cache.textproto"]


def read(data, name="file", limits=None):
    items = list(xla_reader.read(data, name, limits or Limits()))
    for item in items:
        if isinstance(item, InvalidInputError):
            raise item
    return items


def read_directory(directory):
    return [
        submission for path in directory.rglob("*.*") for submission in read(path.read_bytes(), str(path))
    ]


def test_classic_text_binary_and_directory_hold_the_same():
    text = read((CLASSIC / "results.textproto").read_bytes())
    assert len(text) == 58
    assert read((CLASSIC / "results.pb").read_bytes()) == text
    assert set(read_directory(CLASSIC / "dir")) == {
        Submission(submission.key.digest, submission.result) for submission in text
    }


def test_fingerprint_text_binary_and_directory_hold_the_same():
    text = read((FINGERPRINT / "cache.textproto").read_bytes())
    assert len(text) == 20
    assert read((FINGERPRINT / "cache.pb").read_bytes()) == text
    assert set(read_directory(FINGERPRINT / "dir")) == set(text)


def test_joined_files_are_read_whole():
    binary = (CLASSIC / "results.pb").read_bytes() + (FINGERPRINT / "cache.pb").read_bytes()
    assert len(read(binary)) == 78
    assert read(b"".join(b"\xef\xbb\xbf" + path.read_bytes() for path in TEXT_FILES)) == read(binary)


def test_scopes_of_a_fingerprint_file_are_ignored():
    cache = (FINGERPRINT / "cache.pb").read_bytes()
    assert read(wire.record(1, b"699b92c0fb30cb16") + wire.record(2, b"v1") + cache) == read(cache)
    assert read(wire.record(1, b"") + cache) == read(cache)  # It starts as UTF-16 text would.


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("path", TEXT_FILES, ids=["classic", "fingerprint"])
def test_file_as_people_save_it_reads_like_a_clean_one(path, variant):
    saved = VARIANTS[variant](path.read_text())
    assert read(saved) == read(path.read_bytes())
    assert reader.looks_like_results(saved[:4097])


@pytest.mark.parametrize(
    "head", [b"Results of the run:", b"version: 3.8\nservices:", b'{"device": 1}', b"\x89PNG\r\n\x1a\n", b""]
)
def test_other_files_do_not_look_like_results(head):
    assert not reader.looks_like_results(head)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_error_names_the_file_line_and_entry(newline):
    bad = TRITON.replace(" block_n: 64", "\n block_n: 48")
    items = list(xla_reader.read(text_file(gemm(1), bad, gemm(2)).replace(b"\n", newline), "a.txt", Limits()))
    assert str(items[1]) == "a.txt:15: entry 2: block_n is 48, but Triton tiles must be powers of two."
    assert [type(item) for item in items[::2]] == [Submission, Submission]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version: 2", "file: the file is of format version 2, from before format 3"),
        (b"dots { }", "format version 1, from before format 3"),
        (b"\x08\x02", "format version 2, from before format 3"),
        (wire.record(3, wire.record(1, b"sm_6.0 with 1B RAM")), "format version 1, from before format 3"),
        (b"version: 45", "format version 45, but tunecache reads format 3"),
        (text_file(gemm(1))[11:], "does not say `version: 3`"),
        (text_file(gemm(1))[:-3], "file:2: this block is never closed"),
        (
            text_file(gemm(1)).replace(b"hlo:", b"flags: 1 hlo:"),
            "file:4: entry 1: 'flags' is an unknown field",
        ),
        (text_file(gemm(1)).replace(b'"gpu"', b'"\xe9"'), "file:3: entry 1: device is not UTF-8"),
        (b'version: 3 results { device: "d" hlo: "h" }', "entry 1: the entry must have one result"),
        (b"\x08\x03" + wire.record(4, b"\x28\x01"), "entry 1: there is an unknown field"),
        ((CLASSIC / "results.pb").read_bytes()[:-1], "cut short or damaged"),
        (b"", "nothing but blanks and comments"),
        (b"# a licence, and after it the lost line breaks version: 3", "--data-binary"),
        (gemm(1).encode(), "a result with no key"),
        (b"HloModule main", "file:1: expected ':' or '{'"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not an XLA results file"),
        (b"\xff\xfev\0e", "starts as UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        text_file(*[gemm(1)] * 4),
        b"version: 3 " * 20,
        b"\x08\x03" * 20,
        b"version: 3 results {" + b"a: 1 " * 200,
        b"version: 3 " + b"a: [] " * 200,
        b'version: 3 results { hlo: "' + b"x" * 5000 + b'"',
    ],
    ids=["entries", "text headers", "binary headers", "fields", "empty lists", "one huge string"],
)
def test_file_past_a_limit_is_refused(data):
    with pytest.raises(TooLargeError):
        read(data, limits=Limits(max_keys=3, max_item_bytes=100))


@given(
    st.sampled_from(
        [
            text_file(TRITON, gemm(1)),
            (FINGERPRINT / "cache.pb").read_bytes()[:236],
            (CLASSIC / "results.pb").read_bytes()[:1200],
        ]
    ),
    st.integers(0, 300),
    st.integers(0, 5),
    st.binary(max_size=4),
)
def test_damaged_file_is_read_or_refused_but_never_crashes(data, start, length, patch):
    with contextlib.suppress(InvalidInputError):
        items = xla_reader.read(data[:start] + patch + data[start + length :], "file", Limits())
        assert all(isinstance(item, Submission) or str(item).startswith("file") for item in items)


@given(st.lists(st.binary(max_size=200), min_size=1, max_size=3), st.integers(1, 50))
def test_gunzip_takes_any_members_in_any_pieces(members, step):
    data, gunzip = b"".join(map(gzip.compress, members)), decoding.Gunzip(600)
    assert b"".join(
        part for start in range(0, len(data), step) for part in gunzip.feed(data[start : start + step])
    ) == b"".join(members)
    gunzip.finish()
