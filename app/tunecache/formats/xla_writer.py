"""Writes entries as XLA reads them: in a binary file, in a text file, or as a directory's files."""

import base64
from typing import Literal

from tunecache.core.entries import Entry
from tunecache.formats import wire, xla, xla_fingerprint
from tunecache.formats.xla_paths import directory_path

Layout = Literal["binary", "text", "directory"]

KINDS = (xla.NAME, xla_fingerprint.NAME)


def needs_text(layout: Layout, kind: str) -> bool:
    """Whether `layout` carries results of `kind` in their text form, rather than in binary."""
    return layout == "text" or (layout == "directory" and kind == xla.NAME)


def file_head(layout: Layout, kind: str) -> bytes:
    """Never empty: JAX 0.10 refuses a file that does not say its format, even one with no entries."""
    if layout == "binary":
        return b"\x08\x03"
    return b"version: 3\n" if kind == xla.NAME else b'device_scope: ""\n'


def file_record(layout: Layout, entry: Entry) -> bytes:
    """The two formats use different field numbers, so one binary file can hold both."""
    key, text, binary = entry.key, entry.result.text, entry.result.binary
    classic = entry.kind == xla.NAME
    assert key is not None
    if layout == "text":
        assert text is not None
        return (xla.entry_text if classic else xla_fingerprint.entry_text)(key, text).encode()
    assert binary is not None
    if classic:
        return wire.record(4, xla.entry_binary(key, binary))
    return wire.record(3, xla_fingerprint.entry_binary(key, binary))


def directory_file(entry: Entry) -> dict[str, str] | None:
    """The `path` and `content_base64` of an entry's file, unless a directory cannot carry it."""
    key, result = entry.key, entry.result
    if entry.kind == xla.NAME and result.text is not None:
        content = f"{result.text}\n".encode()
    elif entry.kind == xla_fingerprint.NAME and key is not None and result.binary is not None:
        content = xla_fingerprint.entry_binary(key, result.binary)
    else:
        return None
    return {"path": directory_path(entry.digest, key), "content_base64": base64.b64encode(content).decode()}
