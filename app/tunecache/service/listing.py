"""What is in the cache: namespaces, entries and conflicts, straight from the database."""

from dataclasses import dataclass, field

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, Rival, Selection
from tunecache.core.errors import NotFoundError
from tunecache.core.namespaces import Namespace
from tunecache.formats import kinds
from tunecache.store import conflicts, entries, namespaces
from tunecache.store.database import SCAN_SECONDS, Database


@dataclass(frozen=True, slots=True)
class Page:
    namespace: Namespace | None
    entries: list[tuple[Entry, list[Rival]]] = field(default_factory=list)
    device_names: dict[str, str] = field(default_factory=dict)  # readable names for fingerprints
    next_after: int | None = None


async def require_namespace(connection: AsyncConnection, name: str, *, lock: bool = False) -> Namespace:
    namespace = await namespaces.find(connection, name, lock=lock)
    if namespace is None:
        raise NotFoundError(f"namespace {name} does not exist. A namespace appears on its first write.")
    return namespace


class Listing:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def namespace(self, name: str) -> Namespace:
        async with self._database.reading() as connection:
            return await require_namespace(connection, name)

    async def namespaces(self) -> list[Namespace]:
        async with self._database.reading() as connection:
            return await namespaces.list_all(connection)

    async def page(self, name: str, selection: Selection, *, after: int, limit: int, contested: bool) -> Page:
        """Valid entries, oldest first. If `contested`, only those with rivals, and the rivals too."""
        async with self._database.reading() as connection:
            namespace = await namespaces.find(connection, name)
            if namespace is None:
                return Page(None)
            aliases = kinds.device_aliases(await entries.device_names(connection, namespace))
        async with self._database.reading(SCAN_SECONDS) as connection:
            found = await entries.page(
                connection, namespace, selection, after=after, limit=limit + 1, contested=contested
            )
            shown = list(found)[:limit]
            rivals = await conflicts.find(connection, namespace, shown if contested else [])
        devices = {key.device for sequence in shown if (key := found[sequence].key)}
        return Page(
            namespace,
            [(found[sequence], rivals[sequence]) for sequence in shown],
            {device: aliases[device] for device in devices & aliases.keys()},
            shown[-1] if len(found) > limit else None,
        )
