"""Builds the WHERE clauses that select entries."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Select,
    Table,
    and_,
    exists,
    func,
    or_,
    select,
    true,
    union_all,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.store.bulk import is_postgres, one_of
from tunecache.store.tables import entries, invalidations, kernels, links, toolchain_keys

_DIGEST_LENGTH = 43
_ELEMENT_TYPE = re.compile(r"[fsuc][0-9]", re.IGNORECASE)


def valid(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> ColumnElement[bool]:
    """Match the entries that pass the filter and have not been invalidated."""
    # Both conditions mean "since the last bump". One suits the primary key, and one the other indexes.
    if entry_filter.digests is not None or entry_filter.uses_links:
        current = entries.c.generation == namespace.generation
    else:
        current = and_(
            entries.c.namespace_id == namespace.id, entries.c.sequence > namespace.bumped_at_sequence
        )
    return and_(current, entries.c.invalidated_at.is_(None), matching(connection, namespace, entry_filter))


def invalidated(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter, since: datetime
) -> ColumnElement[bool]:
    """Match the entries that were invalidated after `since`. If a key has several, match only the last."""
    bumped = and_(
        entries.c.invalidated_at.is_(None),
        entries.c.sequence > last_bump(namespace.id, since).scalar_subquery(),
        entries.c.sequence < namespace.bumped_at_sequence,
    )
    in_namespace = entries.c.namespace_id == namespace.id
    last_of_each_key = (
        select(func.max(entries.c.sequence))
        .where(
            in_namespace,
            or_(entries.c.invalidated_at >= since, bumped),
            matching(connection, namespace, entry_filter),
        )
        .group_by(entries.c.digest)
        .correlate(None)
    )
    return and_(in_namespace, entries.c.sequence.in_(last_of_each_key))


def removed_after(namespace: Namespace, sequence: int) -> ColumnElement[bool]:
    """Match the entries that a change other than a bump has removed after a sequence number."""
    return and_(entries.c.generation == namespace.generation, entries.c.removal_sequence > sequence)


def at_sequences(
    connection: AsyncConnection, namespace: Namespace, sequences: Sequence[int]
) -> ColumnElement[bool]:
    # If its statistics are stale, Postgres uses only the range to narrow the scan of the primary key.
    in_range = entries.c.sequence.between(min(sequences), max(sequences))
    return and_(
        entries.c.namespace_id == namespace.id, in_range, one_of(connection, entries.c.sequence, sequences)
    )


def last_bump(namespace_id: int | ColumnElement[Any], before: datetime) -> Select[Any]:
    """Select the sequence number of the last bump before a time, or 0 if there was none."""
    c = invalidations.c
    return select(func.coalesce(func.max(c.sequence), 0)).where(
        c.namespace_id == namespace_id, c.action == "bump", c.created_at < before
    )


def digest_index_conditions() -> list[ColumnElement[bool]]:
    """Return the conditions of the two partial indexes on digest. A query must use each one separately."""
    return [entries.c.invalidated_at.is_(None), entries.c.invalidated_at.is_not(None)]


def of_namespace(namespace: Namespace) -> ColumnElement[bool]:
    """Match a namespace in a query that has a better index. Adding 0 stops Postgres using the primary key."""
    return entries.c.namespace_id + 0 == namespace.id


def has_key(as_of: int | None) -> ColumnElement[bool]:
    """Match the entries whose key was known at sequence number `as_of`."""
    known = entries.c.device.is_not(None)
    return known if as_of is None else and_(known, func.coalesce(entries.c.key_sequence, 0) <= as_of)


def used_by(toolchain: str | None, as_of: int | None) -> ColumnElement[bool]:
    """Match the entries that were tagged with `toolchain` at sequence number `as_of`."""
    use = exists().where(
        toolchain_keys.c.namespace_id == entries.c.namespace_id,
        toolchain_keys.c.toolchain == (toolchain or ""),
        toolchain_keys.c.digest == entries.c.digest,
    )
    return use if as_of is None else use.where(toolchain_keys.c.sequence <= as_of)


def _linked(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> list[ColumnElement[bool]]:
    c = links.c
    position_of = func.strpos if is_postgres(connection) else func.instr
    name_conditions: list[ColumnElement[bool]] = []
    if entry_filter.op_name is not None:
        # JAX wraps a step in its transformations, as in jvp(vmap(Layer)). Each counts as a step of its own.
        steps = entry_filter.op_name.strip("/").replace("(", "/").replace(")", "")
        path = func.replace(func.replace("/" + c.name + "/", "(", "/"), ")", "")
        name_conditions.append((c.role == "op_name") & (position_of(path, f"/{steps}/") > 0))
    if entry_filter.origin is not None:
        name_conditions.append(
            (c.role == "origin")
            & or_(
                c.name == entry_filter.origin, c.name + c.position == entry_filter.origin.replace(" {", "{")
            )
        )
    hlos = select(kernels.c.hlo).where(kernels.c.id == c.kernel_id, c.namespace_id == namespace.id)
    hlos = hlos if entry_filter.model is None else hlos.where(c.model == entry_filter.model)
    return [
        entries.c.digest.in_(_digests_of(namespace, hlos.where(condition)))
        for condition in name_conditions or [true()]
    ]


def _digests_of(namespace: Namespace, hlos: Select[Any]) -> CompoundSelect[Any]:
    """Select the digests of the entries that have one of these hlos, and the hlos that are digests.

    This is a union because an OR would stop Postgres from using the index of either condition.
    """
    keyed = entries.alias()
    with_hlo = select(keyed.c.digest).where(keyed.c.hlo.in_(hlos), keyed.c.namespace_id + 0 == namespace.id)
    return union_all(with_hlo, hlos.where(func.length(kernels.c.hlo) == _DIGEST_LENGTH))


def has_word(column: ColumnElement[Any], word: str) -> ColumnElement[bool]:
    """Match a text that has a word in any letter case. An element type must be whole: f16 is not bf16."""
    contains = column.icontains(word, autoescape=True)
    if not _ELEMENT_TYPE.match(word):
        return contains
    return contains & column.regexp_match(f"(?i)(^|[^a-z0-9]){re.escape(word)}")


def written_as(table: Table, entry_filter: EntryFilter) -> list[ColumnElement[bool]]:
    """Return the conditions on who wrote an entry or a conflicting result, with which labels, and when."""
    c = table.c
    conditions = [c.labels[name].as_string() == value for name, value in entry_filter.labels.items()]
    if entry_filter.writer is not None:
        conditions.append(c.writer == entry_filter.writer)
    if entry_filter.since is not None:
        conditions.append(c.created_at >= entry_filter.since)
    if entry_filter.until is not None:
        conditions.append(c.created_at < entry_filter.until)
    return conditions


def matching(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> ColumnElement[bool]:
    """Match the entries that pass the filter, whatever their namespace, and whether or not they are valid."""
    key_conditions = []
    if entry_filter.devices:
        key_conditions.append(one_of(connection, entries.c.device, entry_filter.devices))
    if entry_filter.version is not None:
        key_conditions.append(entries.c.version == entry_filter.version)
    if key_conditions and entry_filter.include_digest_only:
        key_conditions = [or_(~has_key(entry_filter.as_of), and_(*key_conditions))]
    conditions = written_as(entries, entry_filter)
    if entry_filter.digests is not None:
        conditions.append(one_of(connection, entries.c.digest, entry_filter.digests))
    if entry_filter.kind is not None:
        conditions.append(entries.c.kind == entry_filter.kind)
    if entry_filter.uses_links:
        conditions += _linked(connection, namespace, entry_filter)
    if entry_filter.as_of is not None:
        conditions.append(entries.c.sequence <= entry_filter.as_of)
    return and_(true(), *key_conditions, *conditions)
