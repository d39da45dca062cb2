"""Undo what editors, shells and gzip do to a file's bytes."""

import codecs
import re
import zlib

from tunecache.core.errors import InvalidInputError, TooLargeError

GZIP_MAGIC = b"\x1f\x8b"

# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_WIDE_ENCODINGS = (
    (re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"), "utf-32"),
    (re.compile(rb"\xff\xfe|\xfe\xff"), "utf-16"),
    (re.compile(rb"(?:[\t\n\r -~]\0\0\0){2}"), "utf-32-le"),
    (re.compile(rb"(?:\0\0\0[\t\n\r -~]){2}"), "utf-32-be"),
    (re.compile(rb"(?:[\t\n\r -~]\0){4}"), "utf-16-le"),
    (re.compile(rb"(?:\0[\t\n\r -~]){4}"), "utf-16-be"),
)


def wide_encoding(data: bytes) -> str | None:
    """The UTF-16 or UTF-32 encoding that `data` starts in, if any. Eight bytes decide it."""
    return next((name for start, name in _WIDE_ENCODINGS if start.match(data)), None)


def to_utf8(data: bytes) -> bytes:
    """`data` without a byte-order mark, recoded if it was UTF-16 or UTF-32."""
    if encoding := wide_encoding(data):
        try:
            return data.decode(encoding).encode()
        except UnicodeDecodeError as error:
            raise InvalidInputError(
                f"byte {error.start}: the text starts as {encoding.upper()} but does not go on so. "
                "Save it as UTF-8."
            ) from None
    return data.removeprefix(codecs.BOM_UTF8)


def plain_text(data: bytes) -> bytes:
    """As `to_utf8`, for what is surely text: without the end-of-file mark of some Windows tools."""
    return to_utf8(data).removesuffix(b"\x1a")


class Gunzip:
    """Decompresses as the bytes arrive, and never makes more than `max_bytes`."""

    _SLICE = 1 << 14  # zlib copies what follows each member, so it is fed little at a time.

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size = 0
        self._member = zlib.decompressobj(wbits=31)

    def feed(self, data: bytes) -> bytes:
        parts = []
        for start in range(0, len(data), self._SLICE):
            rest = data[start : start + self._SLICE]
            while rest:
                if self._member.eof:
                    self._member = zlib.decompressobj(wbits=31)
                try:
                    parts.append(self._member.decompress(rest, self._max_bytes - self._size + 1))
                except zlib.error:
                    raise InvalidInputError("the gzip data is corrupt. Compress the file again.") from None
                self._size += len(parts[-1])
                if self._size > self._max_bytes:
                    raise TooLargeError(f"more than {self._max_bytes:,} bytes after decompression.")
                rest = self._member.unused_data
        return b"".join(parts)

    def finish(self) -> None:
        if not self._member.eof:
            raise InvalidInputError("the gzip data is cut short. Copy the file again.")
