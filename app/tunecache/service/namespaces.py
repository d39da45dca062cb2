"""Namespace lookups that several services share."""

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import NotFoundError, QuotaError
from tunecache.core.namespaces import Namespace
from tunecache.store.queries import namespaces


async def require_namespace(
    connection: AsyncConnection, namespace_name: str, *, lock: bool = False
) -> Namespace:
    namespace = await namespaces.find(connection, namespace_name, lock=lock)
    if namespace is None:
        raise NotFoundError(
            f"namespace {namespace_name} does not exist. A namespace is created by its first write."
        )
    return namespace


async def check_room_for(connection: AsyncConnection, namespace_name: str, limit: int) -> None:
    """Refuse to create a namespace past the limit. Concurrent first writes may exceed it a little."""
    if not await namespaces.find(connection, namespace_name) and await namespaces.count(connection) >= limit:
        raise QuotaError(
            f"the server has its limit of {limit:,} namespaces. Use one that exists, or raise "
            "TUNECACHE_MAX_NAMESPACES."
        )
