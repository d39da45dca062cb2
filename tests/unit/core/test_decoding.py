import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunecache.core.decoding import decode, gunzip, gunzip_head, preview, to_utf8
from tunecache.core.errors import InvalidInputError, TooLargeError

WHOLE = gzip.compress(b"version: 3\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_text_is_decoded_without_its_byte_order_mark(encoding):
    assert decode("version: é".encode(encoding)) == "version: é"


@pytest.mark.parametrize("data", [b"version: 3", b"\xef\xbb\xbfversion: 3", b"# r\xe9sum\xe9"])
def test_utf8_is_not_copied_and_keeps_invalid_bytes_for_the_reader_to_skip_or_refuse(data):
    assert to_utf8(data) is data


@given(st.text(), st.sampled_from(["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]))
def test_any_text_survives_any_encoding(rest, encoding):
    text = "version: " + rest
    assert decode(text.encode(encoding)) == text
    assert to_utf8(text.encode(encoding)) == text.encode()


def test_invalid_utf16_stays_invalid_even_if_its_bytes_are_valid_utf8():
    data = "hlo".encode("utf-16-be") + b"\xdc\x80"
    assert preview(data) == "hlo"
    with pytest.raises(UnicodeDecodeError):
        to_utf8(data).decode()


def test_utf16_that_is_cut_short_is_refused():
    with pytest.raises(InvalidInputError, match="byte 6: the file starts as UTF-16"):
        decode("hlo ".encode("utf-16-be")[:-1])


@given(
    st.lists(st.tuples(st.binary(max_size=50), st.integers(0, 20)), min_size=1, max_size=3),
    st.sampled_from([b"", b"j", b"junk", b"\x1fjunk", b"j\x1f"]),
)
def test_gunzip_reads_joined_members_and_skips_padding_and_garbage(members, garbage):
    data = b"".join(gzip.compress(content) + bytes(padding) for content, padding in members) + garbage
    expected = b"".join(content for content, _ in members)
    warnings = []
    assert gunzip(data, len(expected), lambda: warnings.append("garbage")) == expected
    assert bool(warnings) == bool(garbage)
    assert gunzip_head(data) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (WHOLE[:-1], "cut short"),
        (WHOLE + WHOLE[:1], "cut short"),
        (WHOLE + WHOLE[:15], "cut short"),
        (WHOLE[:-8] + bytes(100), "corrupt"),
        (WHOLE[:10] + b"\xff" * 20, "corrupt"),
        (b"version: 3", "corrupt"),
    ],
    ids=["trailer", "magic number", "second member", "checksum", "deflate stream", "not gzip"],
)
def test_gunzip_names_the_damage(data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        gunzip(data, 1000)


def test_gunzip_is_bounded():
    with pytest.raises(TooLargeError, match="more than 10 bytes after decompression"):
        gunzip(WHOLE, 10)


@pytest.mark.parametrize(
    "content", [random.Random(0).randbytes(200_000), bytes(10 << 20)], ids=["random", "zeros"]
)
def test_head_of_a_gzip_file_gives_a_bounded_start(content):
    start = gunzip_head(gzip.compress(content)[:4000])
    assert content.startswith(start)
    assert 1000 < len(start) <= 1 << 16
