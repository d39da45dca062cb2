"""Indexes stored HLO by its similarity signatures. Indexing runs after the write, and changes no entry."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from itertools import accumulate

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import batching
from tunecache.core.namespaces import Namespace
from tunecache.hlo.similarity import signatures
from tunecache.kinds import registry
from tunecache.service import threads
from tunecache.service.namespaces import require_namespace
from tunecache.service.periodic import in_turns
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import namespaces, similarity
from tunecache.store.queries.similarity import KernelRow, hash64

_BATCH_ENTRIES = 1000
# A transaction that is idle for long is rolled back as stalled, so signatures are computed in small batches.
_BATCH_KERNELS = 100
_BATCH_CHARACTERS = 256 << 10
_CATCH_UP_SECONDS = 1

_TEXT_KINDS = [kind.name for kind in registry.KINDS if kind.hlo_is_text]
# A link can supply the HLO text for these kinds, whose keys hold only a hash of it.
_HASH_KINDS = [kind.name for kind in registry.KINDS if kind.in_xla_files and not kind.hlo_is_text]

log = logging.getLogger(__name__)


async def index_batch(database: Database) -> bool:
    """Index one batch in each namespace that has new entries, and return whether more may remain."""
    async with database.connect() as connection:
        namespace_names = await similarity.unindexed_namespaces(connection)
    return await in_turns(namespace_names, partial(_index_namespace_batch, database))


async def catch_up(database: Database, namespace_name: str) -> int:
    """Index one namespace for about a second, and return how many entries may still be unindexed."""
    async with database.connect() as connection:
        namespace = await namespaces.find(connection, namespace_name)
        remaining = namespace.sequence - await similarity.progress(connection, namespace) if namespace else 0
    until = time.monotonic() + _CATCH_UP_SECONDS
    while remaining > 0 and time.monotonic() < until:
        remaining = await _index_namespace_batch(database, namespace_name)
    return max(remaining, 0)


async def _index_namespace_batch(database: Database, namespace_name: str) -> int:
    async with database.transaction(SCAN_SECONDS) as connection:
        namespace = await require_namespace(connection, namespace_name)
        done = await similarity.progress(connection, namespace, lock=True)
        last = max(done, min(done + _BATCH_ENTRIES, namespace.sequence))
        lengths = await similarity.hlo_lengths(
            connection, namespace, range(done + 1, last + 1), _TEXT_KINDS, signatures.MAX_LENGTH
        )
        totals = accumulate(length for _, length in lengths)
        past_the_limit = (
            sequence
            for (sequence, _), total in zip(lengths, totals, strict=True)
            if total > _BATCH_CHARACTERS
        )
        last = next(past_the_limit, last)
        span = range(done + 1, last + 1)
        hlos = await similarity.hlos_written(connection, namespace, span, _TEXT_KINDS, signatures.MAX_LENGTH)
        await add(connection, namespace, dict.fromkeys(hlos))
        await similarity.save_progress(connection, namespace, last)
    return max(namespace.sequence - last, 0)


async def add(connection: AsyncConnection, namespace: Namespace, hlos: Mapping[str, str | None]) -> None:
    """Index each hlo. The caller must have locked `similarity.progress`.

    `hlos` maps a fingerprint to its HLO text, and any other hlo to None.
    """
    given = [KernelRow(hash64(namespace.id, hlo), hlo, classic) for hlo, classic in hlos.items()]
    known = await similarity.existing(connection, [kernel.id for kernel in given])
    new = [kernel for kernel in given if kernel.id not in known]
    for kernels in batching.by_size(new, lambda kernel: len(kernel.text), _BATCH_CHARACTERS, _BATCH_KERNELS):
        await similarity.add(connection, namespace, kernels, await threads.run(_signature_rows, kernels))


def kind_of(kernel: KernelRow) -> str:
    """Return the kind to hash into a kernel's signatures, because an entry never hits for another kind."""
    return _HASH_KINDS[0] if kernel.classic_hlo else _TEXT_KINDS[0]


def _signature_rows(kernels: list[KernelRow]) -> list[tuple[int, int, int]]:
    rows = []
    for kernel in kernels:
        try:
            found = signatures.for_indexing(kernel.text)
            rows += [
                (hash64(kind_of(kernel), signature.text), signature.size, kernel.id) for signature in found
            ]
        except Exception:
            log.exception("Skipped a kernel that could not be indexed. Explanations will not suggest it.")
    return rows
