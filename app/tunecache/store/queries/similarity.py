"""Queries on each distinct hlo of a namespace, and on the signatures that find similar ones."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, delete, func, select, union, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.namespaces import Namespace
from tunecache.store.bulk import has_rows, insert_rows, is_postgres, one_of
from tunecache.store.queries.entries import COLUMNS, from_row
from tunecache.store.queries.filters import has_word, of_namespace
from tunecache.store.sizes import bytes_of
from tunecache.store.tables import entries, indexed_up_to, kernels, links, namespaces, signatures

_MAX_FINGERPRINT_LENGTH = 100
_MAX_SCANNED_KERNELS = 1000  # A search looks at this many kernels of a signature to find valid entries.

DeviceVersion = tuple[str, str | None]  # A version of None matches any version.


class KernelRow(NamedTuple):
    """One distinct hlo of a namespace."""

    id: int
    hlo: str  # This is the hlo of the entries' keys, so it may be a fingerprint.
    classic_hlo: str | None  # If `hlo` is a fingerprint, this is the HLO text that it stands for.

    @property
    def text(self) -> str:
        return self.classic_hlo or self.hlo


def hash64(*parts: object) -> int:
    """Compute a kernel id or a signature. A collision can lose a hint, but cannot cause a wrong hit."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


async def unindexed_namespaces(connection: AsyncConnection) -> Sequence[str]:
    """Return the names of the namespaces that have entries which are not indexed yet."""
    joined = namespaces.outerjoin(indexed_up_to, indexed_up_to.c.namespace_id == namespaces.c.id)
    lagging = namespaces.c.sequence > func.coalesce(indexed_up_to.c.sequence, 0)
    query = select(namespaces.c.name).select_from(joined).where(lagging)
    return (await connection.execute(query)).scalars().all()


async def progress(connection: AsyncConnection, namespace: Namespace, *, lock: bool = False) -> int:
    """Return the sequence number up to which the namespace is indexed. `lock` locks its whole index."""
    query = select(indexed_up_to.c.sequence).where(indexed_up_to.c.namespace_id == namespace.id)
    if lock:
        await insert_rows(
            connection, indexed_up_to, [{"namespace_id": namespace.id, "sequence": 0}], skip_existing=True
        )
    indexed = (await connection.execute(query.with_for_update() if lock else query)).scalar() or 0
    return max(indexed, namespace.bumped_at_sequence)


async def save_progress(connection: AsyncConnection, namespace: Namespace, sequence: int) -> None:
    await connection.execute(
        update(indexed_up_to).where(indexed_up_to.c.namespace_id == namespace.id).values(sequence=sequence)
    )


async def hlo_lengths(
    connection: AsyncConnection, namespace: Namespace, span: range, kinds: Collection[str], max_length: int
) -> list[tuple[int, int]]:
    """Return the sequence number and the hlo's length of each entry of `kinds` in `span`."""
    c = entries.c
    length = bytes_of(is_postgres(connection), c.hlo)
    query = select(c.sequence, length).where(
        c.namespace_id == namespace.id,
        c.sequence.between(span.start, span.stop - 1),
        c.kind.in_(kinds),
        length <= max_length,
    )
    return [(sequence, size) for sequence, size in await connection.execute(query.order_by(c.sequence))]


async def hlos_written(
    connection: AsyncConnection, namespace: Namespace, span: range, kinds: Collection[str], max_length: int
) -> Sequence[str]:
    """Return the hlos of the entries of `kinds` that were stored, or were given their keys, during `span`."""
    c = entries.c
    hlos = select(c.hlo).where(
        c.kind.in_(kinds), c.hlo.is_not(None), bytes_of(is_postgres(connection), c.hlo) <= max_length
    )
    stored = hlos.where(c.namespace_id == namespace.id, c.sequence.between(span.start, span.stop - 1))
    supplied = hlos.where(of_namespace(namespace), c.key_sequence.between(span.start, span.stop - 1))
    return (await connection.execute(union(stored, supplied))).scalars().all()


async def existing(connection: AsyncConnection, ids: Collection[int]) -> set[int]:
    query = select(kernels.c.id).where(one_of(connection, kernels.c.id, list(ids)))
    return set((await connection.execute(query)).scalars())


async def add(
    connection: AsyncConnection,
    namespace: Namespace,
    new_kernels: Iterable[KernelRow],
    signature_rows: Iterable[tuple[int, int, int]],
) -> None:
    """Store kernels and their (signature, size, kernel id) rows. The caller must have locked `progress`."""
    await insert_rows(connection, kernels, (kernel._asdict() for kernel in new_kernels), skip_existing=True)
    rows = (
        dict(zip(signatures.c.keys(), (namespace.id, *row), strict=True)) for row in sorted(signature_rows)
    )
    await insert_rows(connection, signatures, rows, skip_existing=True)


async def delete_unused(connection: AsyncConnection, namespace: Namespace, hlos: Iterable[str]) -> None:
    """Delete the kernels among `hlos` that have no entry and are not linked to a model.

    A linked kernel stays, so that it still belongs to its model when it is tuned again.
    """
    ids = [hash64(namespace.id, hlo) for hlo in hlos]
    used = has_rows(select(entries.c.sequence).where(entries.c.hlo == kernels.c.hlo, of_namespace(namespace)))
    linked = has_rows(select(links.c.kernel_id).where(links.c.kernel_id == kernels.c.id))
    unused = delete(kernels).where(one_of(connection, kernels.c.id, ids), ~used, ~linked)
    deleted_ids = (await connection.execute(unused.returning(kernels.c.id))).scalars().all()
    await connection.execute(
        delete(signatures).where(one_of(connection, signatures.c.kernel_id, deleted_ids))
    )


async def in_use(connection: AsyncConnection, namespace: Namespace, candidates: Collection[int]) -> set[int]:
    """Return those of the candidate signatures that at least one kernel has."""
    c = signatures.c
    query = select(c.signature).where(
        c.namespace_id == namespace.id, one_of(connection, c.signature, list(candidates))
    )
    return set((await connection.execute(query.distinct())).scalars())


async def largest_families(
    connection: AsyncConnection, namespace: Namespace, at_least: int, limit: int
) -> Sequence[int]:
    """Return the signatures of the largest families."""
    c = signatures.c
    query = select(c.signature).where(c.namespace_id == namespace.id, c.size > 0).group_by(c.signature)
    query = query.having(func.count() >= at_least).order_by(func.count().desc(), c.signature).limit(limit)
    return (await connection.execute(query)).scalars().all()


class SimilaritySearch(NamedTuple):
    """A search for the kernels that share a signature and have a valid entry, by size from `start`."""

    signature: int
    start: int = 0
    downwards: bool = False
    device_version: DeviceVersion | None = None  # If this is given, the entry must match it.


def _valid(namespace: Namespace, device_version: DeviceVersion | None) -> list[ColumnElement[bool]]:
    c = entries.c
    conditions = [c.generation + 0 == namespace.generation, c.invalidated_at.is_(None)]
    if device_version is not None:
        device, version = device_version
        conditions.append(c.device == device)
        if version is not None:
            conditions.append(c.version == version)
    return conditions


def _search_query(namespace: Namespace, search: SimilaritySearch) -> Select[Any, Any, Any, Any]:
    c = signatures.c
    near = select(c.size, c.kernel_id).where(
        c.namespace_id == namespace.id,
        c.signature == search.signature,
        c.size <= search.start if search.downwards else c.size >= search.start,
    )
    scanned = (
        near.order_by(c.size.desc() if search.downwards else c.size).limit(_MAX_SCANNED_KERNELS).subquery()
    )
    has_entry = select(entries.c.sequence).where(
        entries.c.hlo == kernels.c.hlo, *_valid(namespace, search.device_version)
    )
    query = select(scanned.c.size, kernels).where(kernels.c.id == scanned.c.kernel_id, has_rows(has_entry))
    return query.order_by(scanned.c.size.desc() if search.downwards else scanned.c.size)


async def find(
    connection: AsyncConnection, namespace: Namespace, search: SimilaritySearch, limit: int
) -> list[KernelRow]:
    return [
        KernelRow._make(row[1:])
        for row in await connection.execute(_search_query(namespace, search).limit(limit))
    ]


async def sizes(connection: AsyncConnection, namespace: Namespace, search: SimilaritySearch) -> Sequence[int]:
    query = _search_query(namespace, search)
    return (await connection.execute(query.with_only_columns(query.selected_columns[0]))).scalars().all()


async def entries_with(
    connection: AsyncConnection,
    namespace: Namespace,
    hlo: str,
    device_version: DeviceVersion | None,
    limit: int,
) -> list[Entry]:
    """Return the valid entries that have this hlo, newest first."""
    query = select(*COLUMNS).where(entries.c.hlo == hlo, *_valid(namespace, device_version))
    # Entries of one write share a timestamp, so the sequence number orders them. Adding 0 stops the database
    # from scanning the primary key.
    rows = await connection.execute(query.order_by((entries.c.sequence + 0).desc()).limit(limit))
    return [from_row(row) for row in rows]


async def classic_hlos(connection: AsyncConnection, kernel_ids: Sequence[int]) -> dict[int, str]:
    """Return the HLO text behind each of these kernels that is a fingerprint."""
    c = kernels.c
    query = select(c.id, c.classic_hlo).where(
        one_of(connection, c.id, kernel_ids), c.classic_hlo.is_not(None)
    )
    return {row.id: row.classic_hlo for row in await connection.execute(query)}


async def texts_of_fingerprints(
    connection: AsyncConnection, namespace: Namespace, hlos: Iterable[str]
) -> dict[str, str]:
    """Return the HLO text behind each of `hlos` that is a linked fingerprint."""
    ids = {hash64(namespace.id, hlo): hlo for hlo in hlos if len(hlo) <= _MAX_FINGERPRINT_LENGTH}
    return {ids[kernel_id]: text for kernel_id, text in (await classic_hlos(connection, list(ids))).items()}


async def fingerprints_with(
    connection: AsyncConnection, namespace: Namespace, word: str, limit: int
) -> Sequence[str]:
    """Return the namespace's linked fingerprints whose HLO text has a word."""
    linked = select(links.c.kernel_id).where(links.c.namespace_id == namespace.id)
    query = select(kernels.c.hlo).where(kernels.c.id.in_(linked), has_word(kernels.c.classic_hlo, word))
    return (await connection.execute(query.limit(limit))).scalars().all()
