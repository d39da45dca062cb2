"""Queries on the links between kernels and the names that a model has for them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Link
from tunecache.core.namespaces import Namespace
from tunecache.store.bulk import insert_rows, one_of
from tunecache.store.tables import links


async def add(
    connection: AsyncConnection, namespace: Namespace, new_links: Iterable[tuple[Link, int]]
) -> None:
    rows = (
        {"namespace_id": namespace.id, **link._asdict(), "kernel_id": kernel_id}
        for link, kernel_id in new_links
    )
    await insert_rows(connection, links, rows, skip_existing=True)


async def by_kernel(connection: AsyncConnection, kernel_ids: Sequence[int]) -> dict[int, list[Link]]:
    query = select(links.c.kernel_id, *(links.c[name] for name in Link._fields))
    found = defaultdict(list)
    for kernel_id, *fields in await connection.execute(
        query.where(one_of(connection, links.c.kernel_id, kernel_ids))
    ):
        found[kernel_id].append(Link._make(fields))
    return dict(found)


async def of_kernels(connection: AsyncConnection, kernel_ids: Sequence[int], limit: int) -> list[Link]:
    columns = [links.c[name] for name in Link._fields]
    query = select(*columns).where(links.c.kernel_id.in_(kernel_ids)).distinct()
    query = query.order_by(links.c.model, *columns[:3])
    return [Link._make(row) for row in await connection.execute(query.limit(limit))]
