"""Decides which entries each of XLA's file formats can hold, and produces their bytes."""

import json
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from itertools import starmap
from typing import Any

from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key, parse_version
from tunecache.formats import xla_writer
from tunecache.formats.export_formats import ExportFormat
from tunecache.kinds.registry import XLA_KINDS
from tunecache.kinds.xla import classic, fingerprint
from tunecache.kinds.xla.paths import directory_path
from tunecache.store.queries import xla_exports
from tunecache.store.queries.changes import ChangeRow, RemovalRow
from tunecache.store.queries.exports import ExportGroup, Selection


def directory_file(change: ChangeRow) -> dict[str, str] | None:
    """Return the `path` and `content_base64` of an entry's file, or None if a directory cannot hold it."""
    result = change.result
    if change.kind == classic.NAME and result.text is not None:
        return xla_writer.classic_file(change.digest, result.text)
    if change.kind == fingerprint.NAME and change.key is not None and result.binary is not None:
        return xla_writer.fingerprint_file(change.key, result.binary)
    return None


def removed_path(removal: RemovalRow) -> str | None:
    """Return the path of a removed entry's file, or None if it is not of one of XLA's kinds."""
    return directory_path(removal.digest, removal.key) if removal.kind in XLA_KINDS else None


def exported_key(kind: str, device: str, hlo: str, version: str, omit_version: bool) -> Key:
    """Build an exported key. `omit_version` is for JAX before 0.6, so it affects only classic keys."""
    return Key(device, hlo, None if omit_version and kind == classic.NAME else parse_version(version), kind)


def check_single_version(groups: Sequence[ExportGroup]) -> None:
    """Refuse to omit the versions of classic keys if that would mix several versions."""
    versions = {group.version for group in groups if group.kind == classic.NAME and group.version is not None}
    if len(versions) > 1:
        raise InvalidInputError(
            f"the entries are of versions {', '.join(sorted(versions))}. Without their versions "
            "they could not be told apart, so choose one version."
        )


def kinds_in(
    export_format: ExportFormat, groups: Sequence[ExportGroup], requested_kind: str | None
) -> tuple[str, ...]:
    """Return the kinds that an export holds.

    A text file holds only one kind. That is the requested kind, or else the classic kind unless the file
    would then be empty.
    """
    if export_format != "text":
        return XLA_KINDS
    included = {group.kind for group in groups if _why_left_out(group, XLA_KINDS, export_format) is None}
    only_fingerprints = requested_kind == fingerprint.NAME or included == {fingerprint.NAME}
    return (fingerprint.NAME,) if only_fingerprints else (classic.NAME,)


def _why_left_out(group: ExportGroup, kinds: tuple[str, ...], export_format: ExportFormat) -> str | None:
    if group.kind not in XLA_KINDS:
        return "other_kind"
    if group.version is None and export_format != "directory":
        return "digest_only"
    if group.kind not in kinds:
        return "other_format"
    if not (group.has_text if xla_writer.needs_text(export_format, group.kind) else group.has_binary):
        return "unknown_fields"
    return None


async def partition(
    selection: Selection, export_format: ExportFormat, kinds: tuple[str, ...]
) -> tuple[list[ExportGroup], dict[str, int]]:
    """Return the groups that the export includes, and how many entries it leaves out for each reason."""
    included = []
    left_out = Counter[str]()
    for group in selection.groups:
        if reason := _why_left_out(group, kinds, export_format):
            left_out[reason] += group.entries
        else:
            included.append(group)
    variants = sum(group.entries for group in included if group.kind == fingerprint.NAME)
    if export_format == "directory" and variants:
        left_out["other_variant"] = variants - await xla_exports.count_fingerprint_targets(selection)
    return included, {reason: count for reason, count in left_out.items() if count > 0}


async def chunks(
    selection: Selection,
    export_format: ExportFormat,
    kinds: tuple[str, ...],
    toolchain: str | None,
    omit_version: bool,
) -> AsyncGenerator[bytes]:
    is_directory = export_format == "directory"
    if not is_directory:
        yield xla_writer.file_header(export_format, kinds[0])
    for kind in kinds:
        batches: AsyncGenerator[Sequence[Any]]
        encode: Callable[..., bytes]  # This takes the columns of a row.
        if is_directory and kind == classic.NAME:
            batches, encode = xla_exports.classic_directory_rows(selection), _classic_line
        else:
            as_text = xla_writer.needs_text(export_format, kind)
            batches = xla_exports.keys_and_results(selection, kind, toolchain, as_text=as_text)
            encode = (
                partial(_fingerprint_line, []) if is_directory else partial(_file_record, kind, omit_version)
            )
        async with aclosing(batches):
            async for rows in batches:
                yield b"".join(starmap(encode, rows))


def _file_record(
    kind: str, omit_version: bool, device: str, hlo: str, version: str, result: str | bytes
) -> bytes:
    return xla_writer.file_record(exported_key(kind, device, hlo, version, omit_version), result)


def _classic_line(digest: str, result: str) -> bytes:
    return _line(xla_writer.classic_file(digest, result))


def _fingerprint_line(last_target: list[str], device: str, hlo: str, version: str, result: bytes) -> bytes:
    """Encode a variant, or return nothing if the preferred variant before it has the same path."""
    if last_target == [device, hlo]:
        return b""
    last_target[:] = device, hlo
    return _line(xla_writer.fingerprint_file(Key(device, hlo, version, fingerprint.NAME), result))


def _line(file: dict[str, str]) -> bytes:
    return json.dumps(file).encode() + b"\n"
