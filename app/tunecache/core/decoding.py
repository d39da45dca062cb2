"""Decodes text and decompresses gzip. Every reader of files turns bytes into text here."""

import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from tunecache.core.errors import InvalidInputError, TooLargeError

GZIP_MAGIC = b"\x1f\x8b"

_PREVIEW_BYTES = 1 << 16


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop any byte-order mark.

    An invalid byte becomes a lone surrogate. A reader can then skip it in a comment, and must refuse it in a
    key or a result.
    """
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            f"byte {error.start}: the file starts as {encoding.upper()} text, but this byte is not valid in "
            "that encoding. If the file is text, save it as UTF-8."
        ) from None


def preview(data: bytes) -> str:
    """Decode the start of any file, dropping invalid bytes. Use it only to tell what kind of file it is."""
    return data[:_PREVIEW_BYTES].decode(json.detect_encoding(data), "ignore")


def to_utf8(data: bytes) -> bytes:
    """Convert text to UTF-8 for the protobuf text parser, which reads bytes. Invalid text stays invalid."""
    if json.detect_encoding(data).startswith("utf-8"):
        return data
    return decode(data).encode(errors="surrogatepass")


class Gunzip:
    """Decompresses gzip as its pieces arrive, and raises TooLargeError once it has produced over `max_bytes`.

    Like the gzip command, it reads joined members, and skips zero padding and any other bytes after the last
    member. The gzip module cannot be used here, because it pulls from a file.
    """

    _SLICE_BYTES = 1 << 14  # zlib copies what follows each member, so it is given small slices.

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size = 0
        self._member = zlib.decompressobj(wbits=31)
        self._partial_magic = b""  # The first byte of the magic number, when a slice ends with it.
        self.has_trailing_garbage = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Decompress the next piece, and yield its content in parts."""
        for start in range(0, len(data), self._SLICE_BYTES):
            rest = data[start : start + self._SLICE_BYTES]
            while rest := self._start_next_member(rest) if self._member.eof else rest:
                try:
                    part = self._member.decompress(rest, self._max_bytes - self._size + 1)
                except zlib.error:
                    raise InvalidInputError("the gzip data is corrupt. Compress the file again.") from None
                yield part
                self._size += len(part)
                if self._size > self._max_bytes:
                    raise TooLargeError(f"more than {self._max_bytes:,} bytes after decompression.")
                rest = self._member.unused_data

    def _start_next_member(self, data: bytes) -> bytes:
        """Given bytes that follow a member, return those that belong to the next one."""
        if self.has_trailing_garbage:
            return b""
        data, self._partial_magic = (self._partial_magic + data).lstrip(b"\0"), b""
        if data.startswith(GZIP_MAGIC):
            self._member = zlib.decompressobj(wbits=31)
            return data
        if GZIP_MAGIC.startswith(data):
            self._partial_magic = data
        else:
            self.has_trailing_garbage = True
        return b""

    def finish(self) -> None:
        """Raise an error if the data ended in the middle of a member."""
        if self._partial_magic or not self._member.eof:
            raise InvalidInputError("the gzip data is cut short. Copy the file again.")


def gunzip(data: bytes, max_bytes: int, on_trailing_garbage: Callable[[], None] | None = None) -> bytes:
    """Decompress a whole gzip file."""
    # The first pass only checks, so that a file over the limit is refused before it fills the memory.
    check = Gunzip(max_bytes)
    for _ in check.feed(data):
        pass
    check.finish()
    if check.has_trailing_garbage and on_trailing_garbage:
        on_trailing_garbage()
    content = io.BytesIO()  # Joining the parts would take twice the memory.
    content.writelines(Gunzip(max_bytes).feed(data))
    return content.getvalue()


def gunzip_head(head: bytes) -> bytes:
    """Decompress the start of a gzip file from its first bytes, to tell what kind of file it holds."""
    start = b""
    with suppress(TooLargeError):
        for part in Gunzip(_PREVIEW_BYTES).feed(head):
            start += part
    return start[:_PREVIEW_BYTES]
