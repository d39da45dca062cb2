"""Statements that add, retire and delete artifacts.

The caller of `insert`, `retire` and `evict` must have locked the namespace's row, which keeps its totals
exact. Retiring an artifact only clears its code epoch. Its rows and its blob are deleted in the background.
"""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy import insert as insert_into
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.artifacts import Upload
from tunecache.core.namespaces import Namespace
from tunecache.store.bulk import increment_rows, insert_rows, one_of
from tunecache.store.queries.artifacts import current, totals
from tunecache.store.tables import artifact_dependencies, artifact_totals, artifacts, namespaces

_BATCH_ARTIFACTS = 500
_INSERT = insert_into(artifacts).returning(artifacts.c.number)


async def insert(
    connection: AsyncConnection,
    namespace: Namespace,
    upload: Upload,
    *,
    artifact_id: str,
    blob_name: str,
    winners: Mapping[str, int],
    writer: str,
    now: datetime,
) -> None:
    """Add an artifact. `winners` maps the digest of each dependency to the sequence number of its entry."""
    row = {
        "id": artifact_id,
        "namespace_id": namespace.id,
        "code_epoch": namespace.code_epoch,
        "kind": upload.key.kind,
        "key": upload.key.key,
        "variant": upload.variant,
        "name": upload.name,
        "device": upload.device,
        "sha256": upload.sha256,
        "blob": blob_name,
        "size": upload.size,
        "build_seconds": upload.build_seconds,
        "digests": " ".join(winners),
        "writer": writer,
        "labels": upload.labels,
        "created_at": now,
        "used_at": now,
    }
    number = (await connection.execute(_INSERT, row)).scalar_one()
    dependencies = ({"artifact_number": number, "entry_sequence": sequence} for sequence in winners.values())
    await insert_rows(connection, artifact_dependencies, dependencies)
    await _add_to_totals(connection, namespace, 1, upload.size)


async def retire(connection: AsyncConnection, namespace: Namespace, selected: ColumnElement[bool]) -> None:
    statement = update(artifacts).where(current(namespace, has_better_index=True), selected)
    sizes = (await connection.scalars(statement.values(code_epoch=None).returning(artifacts.c.size))).all()
    if sizes:
        await _add_to_totals(connection, namespace, -len(sizes), -sum(sizes))


async def retire_ids(connection: AsyncConnection, namespace: Namespace, ids: Collection[str]) -> None:
    await retire(connection, namespace, one_of(connection, artifacts.c.id, list(ids)))


async def retire_with_blob(connection: AsyncConnection, namespace: Namespace, blob_name: str) -> None:
    await retire(connection, namespace, artifacts.c.blob == blob_name)


async def evict(connection: AsyncConnection, namespace: Namespace, kept_bytes: int) -> int:
    """Retire the least recently used artifacts until the rest have at most `kept_bytes`, and count them."""
    c = artifacts.c
    count = 0
    excess = (await totals(connection, [namespace.name]))[namespace.name].bytes - kept_bytes
    while excess > 0:
        oldest = select(c.id, c.size).where(current(namespace)).order_by(c.used_at).limit(_BATCH_ARTIFACTS)
        evicted = []
        for artifact_id, size in await connection.execute(oldest):
            if excess > 0:
                evicted.append(artifact_id)
                excess -= size
        if not evicted:
            break
        await retire_ids(connection, namespace, evicted)
        count += len(evicted)
    return count


async def _add_to_totals(connection: AsyncConnection, namespace: Namespace, count: int, size: int) -> None:
    await increment_rows(connection, artifact_totals, {(namespace.id, namespace.code_epoch): (count, size)})


async def record_use(connection: AsyncConnection, ids: Collection[str], now: datetime) -> None:
    """Locked rows are skipped, so that the statement can neither wait nor deadlock."""
    c = artifacts.c
    unlocked = select(c.number).where(one_of(connection, c.id, list(ids))).with_for_update(skip_locked=True)
    await connection.execute(update(artifacts).where(c.number.in_(unlocked)).values(used_at=now))


async def ended_code_epochs(connection: AsyncConnection) -> list[tuple[int, str]]:
    """Return the namespace's id and the code epoch for each ended one that may still have artifacts."""
    c = artifact_totals.c
    query = select(c.namespace_id, c.code_epoch).where(
        c.namespace_id == namespaces.c.id, c.code_epoch != namespaces.c.code_epoch
    )
    return [(row.namespace_id, row.code_epoch) for row in await connection.execute(query)]


async def retire_ended(connection: AsyncConnection, namespace_id: int, code_epoch: str) -> None:
    """Mark one batch of an ended code epoch's artifacts as retired. After the last, forget the code epoch."""
    c = artifacts.c
    left = select(c.number).where(c.namespace_id == namespace_id, c.code_epoch == code_epoch)
    batch = left.limit(_BATCH_ARTIFACTS).with_for_update(skip_locked=True)
    await connection.execute(update(artifacts).where(c.number.in_(batch)).values(code_epoch=None))
    await connection.execute(
        delete(artifact_totals).where(
            artifact_totals.c.namespace_id == namespace_id,
            artifact_totals.c.code_epoch == code_epoch,
            ~left.exists(),
        )
    )


async def namespaces_over(connection: AsyncConnection, limit_bytes: int) -> list[str]:
    c = artifact_totals.c
    query = select(namespaces.c.name).where(
        c.namespace_id == namespaces.c.id, c.code_epoch == namespaces.c.code_epoch, c.bytes > limit_bytes
    )
    return list((await connection.execute(query)).scalars())


async def retired(connection: AsyncConnection, limit: int) -> dict[str, str]:
    """Map the ids of some artifacts that are marked as retired to the names of their blobs."""
    c = artifacts.c
    rows = await connection.execute(select(c.id, c.blob).where(c.code_epoch.is_(None)).limit(limit))
    return {row.id: row.blob for row in rows}


async def delete_retired(connection: AsyncConnection, ids: Collection[str]) -> None:
    c = artifacts.c
    unlocked = select(c.number).where(one_of(connection, c.id, list(ids))).with_for_update(skip_locked=True)
    numbers = await connection.scalars(delete(artifacts).where(c.number.in_(unlocked)).returning(c.number))
    owned = one_of(connection, artifact_dependencies.c.artifact_number, numbers.all())
    await connection.execute(delete(artifact_dependencies).where(owned))
