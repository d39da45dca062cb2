"""Queries on namespaces, and on the counter of their changes."""

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.namespaces import FIRST_VERSION, Namespace, new_epoch
from tunecache.store.bulk import insert_rows, one_of
from tunecache.store.tables import change_counter, namespaces

COLUMNS = [namespaces.c[field.name] for field in fields(Namespace)]

# Every write or renewal runs these, so they are built once.
_FIND = select(*COLUMNS).where(namespaces.c.name == bindparam("name"))
_LOCK = _FIND.with_for_update()
_UPDATE = update(namespaces).where(namespaces.c.id == bindparam("which"))
_CHANGED = select(*COLUMNS, change_counter.c.value).select_from(
    change_counter.outerjoin(namespaces, namespaces.c.last_change > bindparam("change"))
)


def from_row(row: Sequence[Any]) -> Namespace:
    """Build a namespace from a row that starts with `COLUMNS`."""
    return Namespace(*row[: len(COLUMNS)])


async def find(connection: AsyncConnection, namespace_name: str, *, lock: bool = False) -> Namespace | None:
    row = (await connection.execute(_LOCK if lock else _FIND, {"name": namespace_name})).first()
    return from_row(row) if row else None


async def count(connection: AsyncConnection) -> int:
    return (await connection.execute(select(func.count()).select_from(namespaces))).scalar_one()


async def list_all(connection: AsyncConnection) -> list[Namespace]:
    return [from_row(row) for row in await connection.execute(select(*COLUMNS).order_by(namespaces.c.name))]


async def existing(connection: AsyncConnection, namespace_names: Collection[str]) -> set[str]:
    query = select(namespaces.c.name).where(one_of(connection, namespaces.c.name, list(namespace_names)))
    return set((await connection.execute(query)).scalars())


async def create_and_lock(connection: AsyncConnection, namespace_name: str) -> Namespace:
    """Create and lock a namespace. If another replica is creating it too, wait and lock that one."""
    row = {
        "name": namespace_name,
        "version": FIRST_VERSION,
        "epoch": new_epoch(),
        "generation": 0,
        "sequence": 0,
    }
    await insert_rows(
        connection, namespaces, [{**row, "bumped_at_sequence": 0, "last_change": 0}], skip_existing=True
    )
    namespace = await find(connection, namespace_name, lock=True)
    assert namespace is not None
    if namespace.generation:
        return namespace
    change = await next_change(connection)
    return await save(connection, replace(namespace, generation=change), change)


async def advance_sequence(connection: AsyncConnection, namespace: Namespace, last: int) -> Namespace:
    """Record that the locked namespace has assigned sequence numbers up to `last`."""
    if last != namespace.sequence:
        await connection.execute(_UPDATE, {"which": namespace.id, "sequence": last})
    return replace(namespace, sequence=last)


async def last_change(connection: AsyncConnection) -> int:
    return int((await connection.execute(select(change_counter.c.value))).scalar_one())


async def changed_since(connection: AsyncConnection, change: int) -> tuple[int, list[Namespace]]:
    """Return the last change's number and the namespaces changed after `change`, from one statement."""
    rows = (await connection.execute(_CHANGED, {"change": change})).all()
    return rows[0].value, [from_row(row) for row in rows if row.id is not None]


async def next_change(connection: AsyncConnection) -> int:
    """Increment and lock the change counter.

    A caller that also locks a namespace's row must lock that first, so that the two locks cannot deadlock.
    """
    count = update(change_counter).values(value=change_counter.c.value + 1).returning(change_counter.c.value)
    return int((await connection.execute(count)).scalar_one())


async def save(connection: AsyncConnection, namespace: Namespace, change: int) -> Namespace:
    """Store the locked namespace's state, as a change that every replica must apply."""
    values = {column.name: getattr(namespace, column.name) for column in COLUMNS[2:]}
    await connection.execute(_UPDATE, {"which": namespace.id, **values, "last_change": change})
    return namespace
