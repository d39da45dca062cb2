"""Exports entries from one consistent view of the database."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, false
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.errors import InvalidInputError
from tunecache.core.namespaces import HISTORY_KEPT_FOR, Namespace
from tunecache.formats.export_formats import ExportFormat
from tunecache.kinds.registry import XLA_KINDS
from tunecache.service.sync import jsonl_exports, snapshots, xla_exports
from tunecache.store.database import READ_SECONDS, SCAN_SECONDS, Database, deadline
from tunecache.store.queries import exports, filters, namespaces


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """Which entries to export, and in which format."""

    export_format: ExportFormat
    entry_filter: EntryFilter
    toolchain: str | None = None
    omit_version: bool = False
    invalidated_since: datetime | None = None  # If this is given, only invalidated entries are exported.
    snapshot: str | None = None
    full: bool = False  # If this is true, JSON Lines include each entry's metadata.


@dataclass(frozen=True, slots=True)
class Export:
    """An open export, with its totals and the stream of its bytes."""

    namespace: Namespace | None
    entries: int
    left_out: dict[str, int]  # This counts, by reason, the entries that the format cannot hold.
    toolchain_known: bool
    chunks: AsyncGenerator[bytes]


class ExportService:
    """Streams a namespace's entries, as JSON Lines or in one of XLA's formats."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @asynccontextmanager
    async def open(self, namespace_name: str, options: ExportOptions) -> AsyncIterator[Export]:
        """Start an export, which holds a database connection until the block exits."""
        if options.omit_version and options.export_format == "directory":
            raise InvalidInputError("a directory's file names include the version, so it cannot be omitted.")
        if options.full and options.export_format != "jsonl":
            raise InvalidInputError("only JSON Lines can hold a full export. Ask for format=jsonl.")
        if options.snapshot and options.invalidated_since:
            raise InvalidInputError(
                "a snapshot holds valid entries, not invalidated ones. Ask for one or the other."
            )
        # An entry known only by digest may be for any device or version. It is included, because an extra
        # file in a cache directory does no harm, while a missing one must be tuned again.
        options = replace(options, entry_filter=replace(options.entry_filter, include_digest_only=True))
        selected_kinds = None if options.export_format == "jsonl" else XLA_KINDS
        async with self._database.snapshot(seconds=None) as connection:
            async with deadline(connection, READ_SECONDS):
                namespace = await namespaces.find(connection, namespace_name)
                as_of = await snapshots.pinned_sequence(
                    connection,
                    namespace_name,
                    namespace,
                    options.snapshot,
                    options.entry_filter,
                    selected_kinds,
                )
            condition = _condition(connection, namespace, options, as_of)
            async with deadline(connection, SCAN_SECONDS):
                selection = await exports.select_entries(
                    connection, condition, as_of, with_conflicts=options.full
                )
                included = groups = selection.groups
                left_out: dict[str, int] = {}
                if options.export_format != "jsonl":
                    kinds = xla_exports.kinds_in(options.export_format, groups, options.entry_filter.kind)
                    included, left_out = await xla_exports.partition(selection, options.export_format, kinds)
                    chunks = xla_exports.chunks(
                        selection, options.export_format, kinds, options.toolchain, options.omit_version
                    )
                elif options.full and namespace:
                    chunks = jsonl_exports.with_metadata(selection, namespace, options.omit_version)
                else:
                    chunks = jsonl_exports.keys_and_results(selection, options.omit_version)
                toolchain_known = await exports.knows_toolchain(connection, namespace, options.toolchain)
            if options.omit_version:
                xla_exports.check_single_version(included)
            async with aclosing(chunks):
                yield Export(
                    namespace=namespace,
                    entries=sum(group.entries for group in groups) - sum(left_out.values()),
                    left_out=left_out,
                    toolchain_known=toolchain_known,
                    chunks=chunks,
                )


def _condition(
    connection: AsyncConnection, namespace: Namespace | None, options: ExportOptions, as_of: int | None
) -> ColumnElement[bool]:
    if namespace is None:
        return false()
    entry_filter = replace(options.entry_filter, as_of=as_of)
    if options.invalidated_since is None:
        return filters.valid(connection, namespace, entry_filter)
    since = max(options.invalidated_since, datetime.now(UTC) - HISTORY_KEPT_FOR)
    return filters.invalidated(connection, namespace, entry_filter, since)
