"""Writes entries as XLA reads them: in a binary file, in a text file, or as a directory's files."""

from typing import Literal

from tunecache.core.entries import Entry
from tunecache.formats import wire, xla, xla_fingerprint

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


def directory_file(entry: Entry) -> tuple[str, bytes]:
    """The path and the content of an entry's file."""
    key, result = entry.key, entry.result
    if entry.kind == xla.NAME:
        return f"{entry.digest}.textproto", f"{result.text}\n".encode()
    assert key is not None and result.binary is not None
    return f"{key.device}/{key.hlo}.pb", xla_fingerprint.entry_binary(key, result.binary)
