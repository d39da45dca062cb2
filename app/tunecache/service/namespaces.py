"""Namespace lookups that several services share."""

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import NotFoundError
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
