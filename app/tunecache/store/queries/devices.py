"""Queries on the devices that a namespace has seen, and on their models."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.bulk import insert_rows
from tunecache.store.tables import device_models, devices, namespaces


async def with_entries(connection: AsyncConnection, namespace_name: str) -> Sequence[str]:
    """Return every device for which the namespace has ever had an entry."""
    query = select(devices.c.name).where(
        devices.c.namespace_id == namespaces.c.id, namespaces.c.name == namespace_name
    )
    return (await connection.execute(query.order_by(devices.c.name))).scalars().all()


async def models(connection: AsyncConnection, namespace_name: str) -> dict[str, str]:
    c = device_models.c
    rows = await connection.execute(select(c.fingerprint, c.model).where(c.namespace == namespace_name))
    return {row.fingerprint: row.model for row in rows}


async def add_models(connection: AsyncConnection, new_models: Mapping[tuple[str, str], str]) -> None:
    """Record the model of each (namespace, fingerprint). The first one stays, so a filter never narrows."""
    rows = (
        {"namespace": namespace_name, "fingerprint": fingerprint, "model": model}
        for (namespace_name, fingerprint), model in sorted(new_models.items())
    )
    await insert_rows(connection, device_models, rows, skip_existing=True)
