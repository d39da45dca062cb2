"""Produces the bytes of a JSON Lines export.

The entries are in write order, so that the newest variant is still the newest after a push.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from tunecache.core.entries import Entry, Metadata, Provenance
from tunecache.core.keys import KeyOrDigest
from tunecache.core.namespaces import Namespace
from tunecache.formats import jsonl
from tunecache.service.sync.xla_exports import exported_key
from tunecache.store.database import SCAN_SECONDS, deadline
from tunecache.store.queries import conflicts, exports, links, similarity
from tunecache.store.queries.exports import Selection
from tunecache.store.queries.similarity import hash64


async def keys_and_results(selection: Selection, omit_version: bool) -> AsyncGenerator[bytes]:
    async with aclosing(exports.of_every_kind(selection)) as batches:
        async for rows in batches:
            lines = []
            for digest, has_key, kind, device, hlo, version, text, binary in rows:
                key = exported_key(kind, device, hlo, version, omit_version) if has_key else digest
                lines.append(jsonl.format_line(key, binary if text is None else text))
            yield b"".join(lines)


async def with_metadata(
    selection: Selection, namespace: Namespace, omit_version: bool
) -> AsyncGenerator[bytes]:
    async with aclosing(exports.whole_entries(selection)) as batches:
        async for by_sequence in batches:
            async with deadline(selection.connection, SCAN_SECONDS):
                metadata = await _metadata(selection, namespace, by_sequence)
            yield b"".join(
                jsonl.format_line(_key(entry, omit_version), entry.result.value, entry_metadata)
                for entry, entry_metadata in zip(by_sequence.values(), metadata, strict=True)
            )


def _key(entry: Entry, omit_version: bool) -> KeyOrDigest:
    key = entry.key
    if key is None:
        return entry.digest
    return exported_key(key.kind, key.device, key.hlo, str(key.version), omit_version)


async def _metadata(
    selection: Selection, namespace: Namespace, by_sequence: dict[int, Entry]
) -> list[Metadata]:
    connection = selection.connection
    digests = [entry.digest for entry in by_sequence.values()]
    toolchains = await exports.toolchains_of(connection, namespace, digests, selection.as_of)
    # A link refers to an entry's digest or to its hlo.
    kernel_ids = {
        sequence: [hash64(namespace.id, name) for name in (entry.digest, entry.key and entry.key.hlo) if name]
        for sequence, entry in by_sequence.items()
    }
    # Conflicts and links have no sequence numbers, so a snapshot cannot tell which ones it includes.
    sequences = list(by_sequence) if selection.as_of is None else []
    all_ids = [kernel_id for sequence in sequences for kernel_id in kernel_ids[sequence]]
    conflicting = await conflicts.find(connection, namespace, sequences)
    kernel_links = await links.by_kernel(connection, all_ids)
    classic_hlos = await similarity.classic_hlos(connection, list(kernel_links))
    return [
        Metadata(
            writer=entry.provenance.writer,
            labels=entry.provenance.labels,
            created_at=entry.provenance.created_at,
            toolchains=toolchains.get(entry.digest, ()),
            conflicts=[
                (conflict.result, _of_conflict(conflict.provenance))
                for conflict in conflicting.get(sequence, ())
            ],
            links=sorted({link for id_ in kernel_ids[sequence] for link in kernel_links.get(id_, ())}),
            classic_hlo=classic_hlos.get(kernel_ids[sequence][-1]),
            namespace_version=namespace.version,
            tuning_seconds=entry.provenance.tuning_seconds,
        )
        for sequence, entry in by_sequence.items()
    ]


def _of_conflict(provenance: Provenance) -> Metadata:
    return Metadata(
        writer=provenance.writer,
        labels=provenance.labels,
        created_at=provenance.created_at,
        tuning_seconds=provenance.tuning_seconds,
    )
