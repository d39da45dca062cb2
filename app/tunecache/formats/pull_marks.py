"""Records in a pulled file the epoch in which its entries were valid, so that pushing it reverses no bump.

XLA ignores the mark, which is a comment in a text file and an unknown field in a binary one.
"""

import re
from collections.abc import Iterable, Iterator

from tunecache.core import decoding
from tunecache.formats.export_formats import ExportFormat
from tunecache.kinds.xla.proto import wire

BINARY_FIELD = 1000

_TEXT_MARK = re.compile(
    r"^[^\S\n]*#\s*Pulled\s+from\s+namespace\s+\S+\s+in\s+epoch\s+([0-9a-f]{32})",
    re.MULTILINE | re.IGNORECASE,
)
_BINARY_MARK = re.compile(re.escape(wire.record(BINARY_FIELD, bytes(32))[:-32]) + rb"([0-9a-f]{32})\Z")


def marked(
    chunks: Iterable[bytes], export_format: ExportFormat, namespace: str, epoch: str
) -> Iterator[bytes]:
    """Add the mark to an export. In JSON Lines, each line has it, since lines are often moved or appended."""
    if export_format == "text":
        yield f"# Pulled from namespace {namespace} in epoch {epoch}.\n".encode()
    if export_format != "jsonl":
        yield from chunks
    else:
        rest = b""
        for chunk in chunks:
            lines, newline, rest = (rest + chunk).rpartition(b"\n")
            yield (lines + newline).replace(b"}\n", f', "pulled_in": "{epoch}"}}\n'.encode())
    if export_format == "binary":
        yield wire.record(BINARY_FIELD, epoch.encode())


def epoch_in(xla_file: bytes) -> str | None:
    if mark := _BINARY_MARK.search(xla_file[-64:]):
        return mark[1].decode()
    text_mark = _TEXT_MARK.search(decoding.preview(xla_file))
    return text_mark[1].lower() if text_mark else None
