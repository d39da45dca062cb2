"""Queries that read artifacts.

An artifact is current while it has its namespace's code epoch. It is served only while, in addition, every
entry that it depends on is valid. An entry that has been removed never becomes valid again, because a
promotion, a replacement and an undo all store a new one.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, and_, bindparam, func, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.artifacts import Artifact, ArtifactKey
from tunecache.core.entries import EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.store import tables
from tunecache.store.bulk import has_rows, is_postgres, one_of, one_of_parameter
from tunecache.store.queries import filters, namespaces
from tunecache.store.tables import artifact_dependencies, artifact_totals, artifacts, entries, snapshots

_DIGEST_LENGTH = 43


class Blob(NamedTuple):
    """Where an artifact's content is stored, and what that content must be."""

    name: str
    sha256: str
    size: int


class ListedArtifact(NamedTuple):
    """An artifact, as a list shows it."""

    number: int  # This gives the order of the list.
    id: str
    kind: str
    key: str
    variant: str
    name: str
    device: str
    size: int
    build_seconds: float
    writer: str
    labels: dict[str, str]
    created_at: datetime
    used_at: datetime
    dependencies: int


class Totals(NamedTuple):
    """The number and the size of a namespace's artifacts."""

    artifacts: int = 0
    bytes: int = 0


def current(namespace: Namespace, *, has_better_index: bool = False) -> ColumnElement[bool]:
    """Match a namespace's current artifacts.

    A new code epoch is missing from Postgres's statistics, so it would assume that there are no such rows,
    and scan them all. With `has_better_index`, the condition is written so that it can use no index.
    """
    c = artifacts.c
    if has_better_index:
        return and_(c.namespace_id + 0 == namespace.id, c.code_epoch + "" == namespace.code_epoch)
    return and_(c.namespace_id == namespace.id, c.code_epoch == namespace.code_epoch)


def _served(last_sequence: ColumnElement[Any] | None = None) -> ColumnElement[bool]:
    """Match the artifacts that are served, in a statement that also reads their namespace's row."""
    c, owner, dependency = artifacts.c, tables.namespaces.c, artifact_dependencies.c
    winner = select(entries.c.sequence).where(
        entries.c.namespace_id == owner.id,
        entries.c.sequence == dependency.entry_sequence,
        entries.c.generation + 0 == owner.generation,
        entries.c.invalidated_at.is_(None),
    )
    is_unmet = ~has_rows(winner.correlate_except(entries))
    if last_sequence is not None:
        is_unmet |= dependency.entry_sequence > last_sequence
    unmet = select(dependency.entry_sequence).where(dependency.artifact_number == c.number, is_unmet)
    return and_(
        c.namespace_id + 0 == owner.id,
        c.code_epoch + "" == owner.code_epoch,
        ~has_rows(unmet.correlate_except(artifact_dependencies)),
    )


# The statements that jobs wait for are built once.
@cache
def _find_query(postgres: bool, has_snapshot: bool) -> Executable:
    c = artifacts.c
    pinned = select(snapshots.c.sequence).where(
        snapshots.c.namespace == bindparam("namespace_name"), snapshots.c.name == bindparam("snapshot")
    )
    served = _served(func.coalesce(pinned.scalar_subquery(), 0) if has_snapshot else None)
    columns = (c.kind, c.key, c.id, c.variant, c.sha256, c.size, c.build_seconds, c.digests)
    return (
        select(*namespaces.COLUMNS, *columns)
        .select_from(
            tables.namespaces.outerjoin(artifacts, one_of_parameter(postgres, c.key, "keys") & served)
        )
        .where(tables.namespaces.c.name == bindparam("namespace_name"))
        .order_by(c.number.desc())
    )


_BLOB_COLUMNS = (artifacts.c.blob, artifacts.c.sha256, artifacts.c.size)
_SERVED_BLOB = (
    select(*_BLOB_COLUMNS)
    .join_from(tables.namespaces, artifacts, (artifacts.c.id == bindparam("artifact_id")) & _served())
    .where(tables.namespaces.c.name == bindparam("namespace_name"))
)


async def find(
    connection: AsyncConnection, namespace_name: str, keys: Collection[ArtifactKey], snapshot: str | None
) -> tuple[Namespace | None, dict[ArtifactKey, list[Artifact]]]:
    """Read a namespace and the artifacts that it serves for these keys in one statement, the newest first.

    With a snapshot, an artifact's dependencies must all be in it. A snapshot that is not pinned is empty.
    """
    wanted = set(keys)
    parameters = {"namespace_name": namespace_name, "keys": [key.key for key in wanted], "snapshot": snapshot}
    query = _find_query(is_postgres(connection), snapshot is not None)
    rows = (await connection.execute(query, parameters)).all()
    found = defaultdict(list)
    for row in rows:
        kind, key, artifact_id, variant, sha256, size, seconds, digests = row[len(namespaces.COLUMNS) :]
        if (kind, key) in wanted:
            artifact = Artifact(artifact_id, variant, sha256, size, seconds, digests.split())
            found[ArtifactKey(kind, key)].append(artifact)
    return namespaces.from_row(rows[0]) if rows else None, dict(found)


async def served_blob(connection: AsyncConnection, namespace_name: str, artifact_id: str) -> Blob | None:
    parameters = {"namespace_name": namespace_name, "artifact_id": artifact_id}
    row = (await connection.execute(_SERVED_BLOB, parameters)).first()
    return Blob._make(row) if row else None


async def blob_with_content(connection: AsyncConnection, namespace: Namespace, sha256: str) -> Blob | None:
    """Return the blob of any current artifact that has this content."""
    query = select(*_BLOB_COLUMNS).where(
        artifacts.c.sha256 == sha256, current(namespace, has_better_index=True)
    )
    row = (await connection.execute(query.limit(1))).first()
    return Blob._make(row) if row else None


async def blobs_in_use(connection: AsyncConnection, names: Collection[str]) -> set[str]:
    """Return those of the blobs that belong to an artifact that has not been marked as retired."""
    c = artifacts.c
    query = select(c.blob).where(one_of(connection, c.blob, list(names)), (c.code_epoch + "").is_not(None))
    return set((await connection.execute(query)).scalars())


async def variants(connection: AsyncConnection, namespace: Namespace, key: ArtifactKey) -> dict[str, str]:
    """Map the variants of a key to the ids of their current artifacts, the least recently used first."""
    c = artifacts.c
    query = select(c.variant, c.id).where(
        c.key == key.key, c.kind == key.kind, current(namespace, has_better_index=True)
    )
    rows = await connection.execute(query.order_by(c.used_at, c.number))
    return {row.variant: row.id for row in rows}


def matching(connection: AsyncConnection, entry_filter: EntryFilter) -> ColumnElement[bool]:
    """Match the artifacts by their own device, writer, labels and time. Other conditions are ignored."""
    devices = [one_of(connection, artifacts.c.device, entry_filter.devices)] if entry_filter.devices else []
    return and_(true(), *devices, *filters.written_as(artifacts, entry_filter))


def built_on(removed: ColumnElement[bool]) -> ColumnElement[bool]:
    """Match the artifacts that depend on one of the `removed` entries. Combine this with `current`."""
    c = artifact_dependencies.c
    sequences = select(entries.c.sequence).where(removed)
    return artifacts.c.number.in_(select(c.artifact_number).where(c.entry_sequence.in_(sequences)))


async def count_invalidated(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> int:
    """Count the artifacts that an invalidation would retire."""
    if entry_filter.writer is not None:
        return (await totals(connection, [namespace.name]))[namespace.name].artifacts
    selected = built_on(filters.valid(connection, namespace, entry_filter))
    if entry_filter.applies_to_artifacts:
        selected |= matching(connection, entry_filter)
    query = select(func.count()).where(current(namespace, has_better_index=True), selected)
    return (await connection.execute(query)).scalar_one()


async def page(
    connection: AsyncConnection,
    namespace: Namespace,
    kind: str | None,
    entry_filter: EntryFilter,
    *,
    before: int | None,
    limit: int,
) -> list[ListedArtifact]:
    """Return current artifacts, the newest first."""
    c = artifacts.c
    dependencies = (func.length(c.digests) + 1) // (_DIGEST_LENGTH + 1)
    query = select(*(c[name] for name in ListedArtifact._fields[:-1]), dependencies)
    query = query.where(current(namespace), matching(connection, entry_filter))
    if kind is not None:
        query = query.where(c.kind == kind)
    if before is not None:
        query = query.where(c.number < before)
    rows = await connection.execute(query.order_by(c.number.desc()).limit(limit))
    return list(map(ListedArtifact._make, rows))


async def devices(connection: AsyncConnection, namespace: Namespace) -> set[str]:
    query = select(artifacts.c.device).where(current(namespace)).distinct()
    return set((await connection.execute(query)).scalars())


async def totals(connection: AsyncConnection, namespace_names: Sequence[str]) -> dict[str, Totals]:
    """Return the totals of each namespace, which are zero for one that does not exist."""
    c, owner = artifact_totals.c, tables.namespaces.c
    query = select(owner.name, c.artifacts, c.bytes).where(
        c.namespace_id == owner.id,
        c.code_epoch == owner.code_epoch,
        one_of(connection, owner.name, namespace_names),
    )
    stored = {name: Totals(count, size) for name, count, size in await connection.execute(query)}
    return dict.fromkeys(namespace_names, Totals()) | stored
