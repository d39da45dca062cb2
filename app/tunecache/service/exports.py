"""Exports entries in XLA's formats, from one snapshot of the database."""

import json
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, false
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, Selection
from tunecache.core.errors import InvalidInputError
from tunecache.core.namespaces import Namespace
from tunecache.formats import xla, xla_fingerprint, xla_writer
from tunecache.formats.xla_writer import Layout
from tunecache.service import snapshots
from tunecache.store import exports, namespaces, selections
from tunecache.store.database import READ_SECONDS, SCAN_SECONDS, Database, deadline
from tunecache.store.exports import Group

INVALIDATED_KEPT_FOR = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class ExportOptions:
    layout: Layout
    selection: Selection
    toolchain: str | None = None
    omit_version: bool = False
    invalidated_since: datetime | None = None  # if given, invalidated entries in place of the valid ones
    snapshot: str | None = None


@dataclass(frozen=True, slots=True)
class Export:
    namespace: Namespace | None
    entries: int
    left_out: dict[str, int]  # by reason
    toolchain_known: bool
    chunks: AsyncGenerator[bytes]


@asynccontextmanager
async def export(database: Database, name: str, options: ExportOptions) -> AsyncIterator[Export]:
    if options.omit_version and options.layout == "directory":
        raise InvalidInputError("a directory's file names include the version, so it cannot be omitted.")
    if options.snapshot and options.invalidated_since:
        raise InvalidInputError(
            "a snapshot holds valid entries, not invalidated ones. Ask for one or the other."
        )
    async with database.exporting() as connection:
        async with deadline(connection, READ_SECONDS):
            namespace = await namespaces.find(connection, name)
            as_of = await snapshots.pinned_sequence(connection, name, namespace, options.snapshot)
        options = replace(options, selection=replace(options.selection, as_of=as_of))
        chosen = _chosen(connection, namespace, options)
        async with deadline(connection, SCAN_SECONDS):
            groups = await exports.census(connection, chosen, options.selection.as_of)
            kinds = _kinds(groups, options)
            counts = await _count(connection, chosen, groups, kinds, options)
            toolchain_known = bool(
                namespace
                and options.toolchain
                and await exports.knows_toolchain(connection, namespace, options.toolchain)
            )
        carried = counts.pop(None, 0)
        async with aclosing(_chunks(connection, chosen, kinds, options)) as chunks:
            left_out = {reason: count for reason, count in counts.items() if reason and count}
            yield Export(namespace, carried, left_out, toolchain_known, chunks)


def _chosen(
    connection: AsyncConnection, namespace: Namespace | None, options: ExportOptions
) -> ColumnElement[bool]:
    if namespace is None:
        return false()
    # In a directory, an entry of another device or version does no harm, and a missing one costs a tuning.
    selection = replace(options.selection, include_digest_only=True)
    if options.invalidated_since is None:
        return selections.valid(connection, namespace, selection)
    since = max(options.invalidated_since, datetime.now(UTC) - INVALIDATED_KEPT_FOR)
    return selections.invalidated(connection, namespace, selection, since)


def _kinds(groups: list[Group], options: ExportOptions) -> tuple[str, ...]:
    """A text file holds one format: the one asked for, else the classic one unless it would be empty."""
    if options.layout != "text":
        return xla_writer.KINDS
    if options.selection.kind == xla_fingerprint.NAME:
        return (xla_fingerprint.NAME,)
    carried = {group.kind for group in groups if _why_left_out(group, xla_writer.KINDS, "text") is None}
    return (xla_fingerprint.NAME,) if carried == {xla_fingerprint.NAME} else (xla.NAME,)


def _why_left_out(group: Group, kinds: tuple[str, ...], layout: Layout) -> str | None:
    if group.version is None and layout != "directory":
        return "digest_only"
    if group.kind not in kinds:
        return "other_format"
    if not (group.has_text if xla_writer.needs_text(layout, group.kind) else group.has_binary):
        return "unknown_fields"
    return None


async def _count(
    connection: AsyncConnection,
    chosen: ColumnElement[bool],
    groups: list[Group],
    kinds: tuple[str, ...],
    options: ExportOptions,
) -> Counter[str | None]:
    """How many entries are left out for each reason, and under None how many are carried."""
    counts: Counter[str | None] = Counter()
    fingerprints, classic_versions = 0, set()
    for group in groups:
        reason = _why_left_out(group, kinds, options.layout)
        counts[reason] += group.entries
        if reason is None and group.kind == xla.NAME:
            classic_versions.add(str(group.version))
        elif reason is None:
            fingerprints += group.entries
    if options.omit_version and len(classic_versions) > 1:
        raise InvalidInputError(
            f"the entries are of versions {', '.join(sorted(classic_versions))}. Without their versions "
            "they would pass for one another, so choose one version."
        )
    if options.layout == "directory" and fingerprints:
        targets = await exports.count_targets(connection, _carried(chosen, xla_fingerprint.NAME, options))
        counts["other_variant"] = fingerprints - targets
        counts[None] -= fingerprints - targets
    return counts


def _carried(chosen: ColumnElement[bool], kind: str, options: ExportOptions) -> ColumnElement[bool]:
    if options.layout != "directory":
        chosen &= selections.has_key(options.selection.as_of)
    return exports.of_kind(chosen, kind, as_text=xla_writer.needs_text(options.layout, kind))


async def _chunks(
    connection: AsyncConnection, chosen: ColumnElement[bool], kinds: tuple[str, ...], options: ExportOptions
) -> AsyncGenerator[bytes]:
    layout = options.layout
    if layout != "directory":
        yield xla_writer.file_head(layout, kinds[0])
    last_path: list[str] = []
    for kind in kinds:
        carried = _carried(chosen, kind, options)
        if kind == xla.NAME:
            batches = exports.oldest_first(connection, carried)
        else:
            # XLA takes the first variant that it can use, even if a later one would match exactly.
            batches = exports.by_target(connection, carried, options.toolchain, options.selection.as_of)
        async with aclosing(batches):
            async for batch in batches:
                yield b"".join(
                    _directory_line(entry, last_path)
                    if layout == "directory"
                    else _file_record(entry, options)
                    for entry in batch
                )


def _directory_line(entry: Entry, last_path: list[str]) -> bytes:
    """Nothing for a variant that has the same path as the better one before it."""
    file = xla_writer.directory_file(entry)
    if file is None or last_path == [file["path"]]:
        return b""
    last_path[:] = [file["path"]]
    return json.dumps(file).encode() + b"\n"


def _file_record(entry: Entry, options: ExportOptions) -> bytes:
    if options.omit_version and entry.kind == xla.NAME and entry.key:
        entry = replace(entry, key=replace(entry.key, version=None))
    return xla_writer.file_record(options.layout, entry)
