"""Queries on the stored outcomes of replacements."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.tables import write_receipts


class StoredReceipt(NamedTuple):
    """What a replacement did, and the namespace's version and epoch after it."""

    namespace_id: int
    idempotency_key: str
    request_hash: str
    version: int
    epoch: str
    outcomes: bytes
    expires_at: datetime


async def find(connection: AsyncConnection, namespace_id: int, idempotency_key: str) -> StoredReceipt | None:
    c = write_receipts.c
    query = select(write_receipts).where(c.namespace_id == namespace_id, c.idempotency_key == idempotency_key)
    row = (await connection.execute(query)).first()
    return StoredReceipt(*row) if row else None


async def add(connection: AsyncConnection, receipt: StoredReceipt) -> None:
    await connection.execute(insert(write_receipts).values(receipt._asdict()))
