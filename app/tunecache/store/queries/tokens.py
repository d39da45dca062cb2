"""Queries on tokens and dashboard sessions. Only a hash of each secret is stored."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.tokens import ADMIN, EVERY_NAMESPACE, Token
from tunecache.store.tables import sign_ins, tokens

_COLUMNS = [tokens.c[field.name] for field in fields(Token)]
_NOT_REVOKED = tokens.c.revoked_at.is_(None)


class StoredToken(NamedTuple):
    """A token with the hash of its secret and the record of its creation and revocation."""

    token: Token
    hash: str
    created_by: str
    created_at: datetime
    revoked_at: datetime | None
    last_used_at: datetime | None = None


async def _find(connection: AsyncConnection, *where: ColumnElement[bool]) -> list[StoredToken]:
    query = select(*_COLUMNS, *(tokens.c[name] for name in StoredToken._fields[1:])).where(*where)
    rows = await connection.execute(query.order_by(tokens.c.id))
    return [StoredToken(Token(*row[: len(_COLUMNS)]), *row[len(_COLUMNS) :]) for row in rows]


async def with_hash(connection: AsyncConnection, hash: str) -> StoredToken | None:
    return next(iter(await _find(connection, tokens.c.hash == hash)), None)


async def last_named(connection: AsyncConnection, name: str) -> StoredToken | None:
    return next(reversed(await _find(connection, tokens.c.name == name)), None)


async def of_namespace(connection: AsyncConnection, namespace_name: str) -> list[StoredToken]:
    if namespace_name == EVERY_NAMESPACE:
        return await _find(connection)
    return await _find(connection, tokens.c.namespace == namespace_name)


async def changed_since(connection: AsyncConnection, change: int) -> list[StoredToken]:
    return await _find(connection, tokens.c.last_change > change)


async def add(connection: AsyncConnection, stored: StoredToken, change: int) -> None:
    values = {name: value for name, value in asdict(stored.token).items() if name != "id"}
    await connection.execute(
        insert(tokens).values(
            **values,
            hash=stored.hash,
            created_by=stored.created_by,
            created_at=stored.created_at,
            last_change=change,
        )
    )


async def revoke(connection: AsyncConnection, token: Token, now: datetime, change: int) -> None:
    await connection.execute(
        update(tokens).where(tokens.c.id == token.id).values(revoked_at=now, last_change=change)
    )


async def record_use(connection: AsyncConnection, token_ids: Sequence[int], now: datetime) -> None:
    # A locked token is being revoked, or another replica is recording the same.
    unlocked = select(tokens.c.id).where(tokens.c.id.in_(token_ids)).with_for_update(skip_locked=True)
    await connection.execute(update(tokens).where(tokens.c.id.in_(unlocked)).values(last_used_at=now))


async def add_session(connection: AsyncConnection, hash: str, token: Token, until: datetime) -> None:
    await connection.execute(insert(sign_ins).values(hash=hash, token_id=token.id, expires_at=until))


async def token_of_session(connection: AsyncConnection, hash: str, now: datetime) -> Token | None:
    query = select(sign_ins.c.token_id).where(sign_ins.c.hash == hash, sign_ins.c.expires_at > now)
    row = (await connection.execute(query)).first()
    if row is None:
        return None
    if row.token_id is None:
        return ADMIN
    return next(
        (stored.token for stored in await _find(connection, tokens.c.id == row.token_id, _NOT_REVOKED)), None
    )


async def delete_session(connection: AsyncConnection, hash: str) -> None:
    await connection.execute(delete(sign_ins).where(sign_ins.c.hash == hash))
