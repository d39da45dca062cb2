"""Queries on the audit log."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.tokens import EVERY_NAMESPACE
from tunecache.store.tables import audit


class AuditEvent(NamedTuple):
    """One row of the audit log, which says who changed what, when and why."""

    created_at: datetime
    namespace: str
    action: str
    actor: str
    reason: str | None
    details: Mapping[str, Any]


async def record(connection: AsyncConnection, event: AuditEvent) -> None:
    await connection.execute(insert(audit).values(event._asdict()))


async def find(connection: AsyncConnection, namespace_name: str, audit_id: int) -> AuditEvent | None:
    query = select(audit).where(audit.c.id == audit_id, audit.c.namespace == namespace_name)
    row = (await connection.execute(query)).first()
    return AuditEvent._make(row[1:]) if row else None


async def id_of(connection: AsyncConnection, namespace_name: str, created_at: datetime) -> int | None:
    query = select(audit.c.id).where(audit.c.namespace == namespace_name, audit.c.created_at == created_at)
    return (await connection.execute(query.order_by(audit.c.id.desc()).limit(1))).scalar()


async def page(
    connection: AsyncConnection, namespace_name: str, *, before: int | None, limit: int
) -> dict[int, AuditEvent]:
    """Return events by id, newest first."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    if namespace_name != EVERY_NAMESPACE:
        query = query.where(audit.c.namespace == namespace_name)
    if before is not None:
        query = query.where(audit.c.id < before)
    return {row[0]: AuditEvent._make(row[1:]) for row in await connection.execute(query)}
