"""Statements that change entries. The caller must have locked the namespace's row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Executable, bindparam, func, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, Provenance, Result
from tunecache.core.errors import TooLargeError
from tunecache.core.keys import Key
from tunecache.core.limits import MIB
from tunecache.core.namespaces import Namespace
from tunecache.store import sizes
from tunecache.store.bulk import as_arrays, insert_rows, is_postgres, one_of_parameter, unnested
from tunecache.store.queries import artifact_writes, artifacts, filters, namespaces
from tunecache.store.tables import entries, toolchain_keys

_BATCH_DIGESTS = 5000
_MAX_WINNER_BYTES = 256 * MIB  # A result is stored in two encodings, so this fits any request of 128 MiB.
_BATCH_REMOVALS = 1000


@dataclass(slots=True)
class Winner:
    """The parts of a key's valid entry that a write needs in order to detect a conflict."""

    sequence: int
    kind: str
    has_key: bool
    result: Result


@cache
def _winners_query(postgres: bool) -> Executable:
    c = entries.c
    results = sizes.results_within(postgres, bindparam("allowed_bytes", type_=BigInteger))
    return select(c.digest, c.sequence, c.kind, c.device.is_not(None), *results).where(
        c.generation == bindparam("generation"),
        c.invalidated_at.is_(None),
        one_of_parameter(postgres, c.digest, "digests"),
    )


async def find_winners(
    connection: AsyncConnection, namespace: Namespace, digests: Sequence[str]
) -> dict[str, Winner]:
    query = _winners_query(is_postgres(connection))
    winners = {}
    allowed_bytes = _MAX_WINNER_BYTES
    for start in range(0, len(digests), _BATCH_DIGESTS):
        parameters = {
            "generation": namespace.generation,
            "digests": digests[start : start + _BATCH_DIGESTS],
            "allowed_bytes": allowed_bytes,
        }
        size = 0
        for digest, sequence, kind, has_key, size, text, binary in await connection.execute(
            query, parameters
        ):
            if size > allowed_bytes:
                raise TooLargeError(
                    f"the results that these keys already have are over {_MAX_WINNER_BYTES // MIB} MiB. "
                    "Send fewer entries at a time."
                )
            winners[digest] = Winner(sequence, kind, has_key, Result(text, binary))
        allowed_bytes -= size
    return winners


def result_columns(result: Result, provenance: Provenance) -> dict[str, Any]:
    return {
        "result_text": result.text,
        "result_binary": result.binary,
        "writer": provenance.writer,
        "labels": provenance.labels,
        "created_at": provenance.created_at,
        "tuning_seconds": provenance.tuning_seconds,
    }


def _key_columns(key: Key | None) -> dict[str, str | None]:
    if key is None:
        return dict.fromkeys(("device", "hlo", "version"))
    return {"device": key.device, "hlo": key.hlo, "version": str(key.version)}


async def insert(connection: AsyncConnection, namespace: Namespace, by_sequence: Mapping[int, Entry]) -> None:
    rows = (
        {
            "namespace_id": namespace.id,
            "sequence": sequence,
            "generation": namespace.generation,
            "digest": entry.digest,
            "kind": entry.kind,
            **_key_columns(entry.key),
            **result_columns(entry.result, entry.provenance),
            "stamped": entry.stamped,
        }
        for sequence, entry in by_sequence.items()
    )
    await insert_rows(connection, entries, rows)


async def supply_keys(
    connection: AsyncConnection, namespace: Namespace, by_sequence: Mapping[int, Key], sequence: int
) -> None:
    """Add keys to entries that were known only by digest."""
    if not by_sequence:
        return
    statement = update(entries).where(entries.c.namespace_id == namespace.id).values(key_sequence=sequence)
    if is_postgres(connection):
        # Use a single statement, because each statement runs the trigger that maintains the summary tables.
        rows = [{"sequence": entry, **_key_columns(key)} for entry, key in by_sequence.items()]
        given = unnested(entries, rows[0]).subquery().c
        keys = {"device": given.device, "hlo": given.hlo, "version": given.version}
        await connection.execute(
            statement.where(entries.c.sequence == given.sequence).values(keys), as_arrays(rows)
        )
    else:
        await connection.execute(
            statement.where(entries.c.sequence == bindparam("entry")),
            [{"entry": entry, **_key_columns(key)} for entry, key in by_sequence.items()],
        )


async def record_toolchains(
    connection: AsyncConnection, namespace: Namespace, sequences: Mapping[tuple[str, str], int]
) -> None:
    """Record each pair of a toolchain and a digest under its sequence number, unless it is known already."""
    rows = [
        {"namespace_id": namespace.id, "toolchain": toolchain, "digest": digest, "sequence": sequence}
        for (toolchain, digest), sequence in sequences.items()
    ]
    await insert_rows(connection, toolchain_keys, rows, skip_existing=True)


async def remove(
    connection: AsyncConnection, namespace: Namespace, sequences: Sequence[int], now: datetime
) -> Namespace:
    """Mark entries as invalidated, and give each removal the namespace's next sequence number.

    The artifacts that depend on them are retired, so that they no longer count towards the namespace's limit.
    """
    statement = update(entries).values(invalidated_at=now)
    for start in range(0, len(sequences), _BATCH_REMOVALS):
        batch = list(sequences[start : start + _BATCH_REMOVALS])
        last_used = namespace.sequence + start
        if is_postgres(connection):
            # Use a single statement, because each statement runs the trigger that maintains the summaries.
            position = func.array_position(literal(batch, ARRAY(BigInteger)), entries.c.sequence)
            await connection.execute(
                statement.where(filters.at_sequences(connection, namespace, batch)).values(
                    removal_sequence=literal(last_used, BigInteger) + position
                )
            )
        else:
            await connection.execute(
                statement.where(
                    entries.c.namespace_id == namespace.id, entries.c.sequence == bindparam("entry")
                ),
                [
                    {"entry": entry, "removal_sequence": number}
                    for number, entry in enumerate(batch, last_used + 1)
                ],
            )
    if sequences:
        removed = filters.removed_after(namespace, namespace.sequence)
        await artifact_writes.retire(connection, namespace, artifacts.built_on(removed))
    return await namespaces.advance_sequence(connection, namespace, namespace.sequence + len(sequences))
