"""Queries that count and stream entries in the shapes that XLA's export formats need."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from sqlalchemy import func, select

from tunecache.core.keys import XLA, XLA_FINGERPRINT
from tunecache.store.queries import filters
from tunecache.store.queries.exports import Selection
from tunecache.store.tables import entries


async def count_fingerprint_targets(selection: Selection) -> int:
    """Count the distinct (device, hlo) pairs. XLA calls such a pair a target, and stores one file for it."""
    c = entries.c
    has_file = (c.kind == XLA_FINGERPRINT) & c.result_binary.is_not(None)
    targets = select(c.device, c.hlo).where(selection.condition, has_file).distinct().subquery()
    return (await selection.connection.execute(select(func.count()).select_from(targets))).scalar_one()


def classic_directory_rows(selection: Selection) -> AsyncGenerator[Sequence[tuple[str, str]]]:
    """Stream (digest, result), oldest first. A classic directory needs no keys, which are most of a row."""
    c = entries.c
    query = select(c.digest, c.result_text).where(c.kind == XLA, c.result_text.is_not(None))
    return selection.stream(query.order_by(c.sequence))


def keys_and_results(
    selection: Selection, kind: str, toolchain: str | None, *, as_text: bool
) -> AsyncGenerator[Sequence[tuple[str, str, str, Any]]]:
    """Stream (device, hlo, version, result) for the entries whose result exists in the requested encoding.

    Building a whole `Entry` would take longer than exporting it. Classic entries come oldest first. The
    variants of a target come together: first those that `toolchain` uses, and then the newest.
    """
    c = entries.c
    result = c.result_text if as_text else c.result_binary
    query = select(c.device, c.hlo, c.version, result).where(
        c.kind == kind, result.is_not(None), filters.has_key(selection.as_of)
    )
    if kind == XLA:
        return selection.stream(query.order_by(c.sequence))
    # XLA takes the first variant that it can use, even if a later one would match exactly.
    preferred = [filters.used_by(toolchain, selection.as_of).desc()] if toolchain else []
    return selection.stream(query.order_by(c.device, c.hlo, *preferred, c.sequence.desc()))
