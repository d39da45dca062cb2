"""Lookups through the tiers: memory, then Redis, then the database."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, Provenance, Result
from tunecache.core.errors import NotFoundError
from tunecache.core.keys import Key, digest_of, stamped
from tunecache.core.namespaces import FIRST_VERSION, Namespace
from tunecache.service.coherence import Coherence
from tunecache.store import entries, namespaces
from tunecache.store.database import READ_SECONDS, Database
from tunecache.store.memory_tier import MemoryTier
from tunecache.store.redis_tier import RedisTier

# The namespace as the database has it, the copies found, and those of them that may be kept.
_Fetched = tuple[Namespace, dict[str, bytes], dict[str, bytes]]


@dataclass(frozen=True, slots=True)
class Lookup:
    namespace: Namespace | None
    digests: list[str]
    hits: dict[str, str | bytes]


class Reads:
    def __init__(
        self, database: Database, coherence: Coherence, memory: MemoryTier, redis: RedisTier | None
    ) -> None:
        self._database = database
        self._coherence = coherence
        self._memory = memory
        self._redis = redis

    async def lookup(self, name: str, keys: Sequence[Key | str]) -> Lookup:
        """The results that are stored for `keys`, all as of one epoch."""
        namespace, digests, copies = await self._read(name, keys, "result1", _fetch_results)
        hits = {
            digest: copy[1:].decode() if copy[:1] == b"t" else copy[1:] for digest, copy in copies.items()
        }
        return Lookup(namespace, digests, hits)

    async def entry(self, name: str, digest: str) -> Entry:
        namespace, _, copies = await self._read(name, [digest], "entry1", _fetch_entries)
        if digest not in copies:
            where = f"namespace {name}" if namespace else f"namespace {name}, which does not exist"
            raise NotFoundError(f"there is no entry {digest} in {where}.")
        return _unpack_entry(digest, copies[digest])

    async def _read(
        self,
        name: str,
        keys: Sequence[Key | str],
        layout: str,  # of the copies. Replicas of two releases share Redis, so a new layout needs a new name.
        fetch: Callable[[AsyncConnection, str, list[str]], Awaitable[_Fetched]],
    ) -> tuple[Namespace | None, list[str], dict[str, bytes]]:
        namespace = self._coherence.known(name)
        if namespace is None:
            async with self._database.reading() as connection:
                namespace = await namespaces.find(connection, name)
        if namespace is None:
            return None, _digests(keys, FIRST_VERSION), {}
        digests = _digests(keys, namespace.version)
        found = await self._cached(f"{layout}:{namespace.epoch}:", digests)
        while missing := [digest for digest in dict.fromkeys(digests) if digest not in found]:
            async with self._database.reading(READ_SECONDS + len(missing) / 2000) as connection:
                current, fetched, lasting = await fetch(connection, name, missing)
            self._keep(f"{layout}:{current.epoch}:", lasting)
            if current.version == namespace.version and (current.epoch == namespace.epoch or not found):
                return current, digests, found | fetched
            # The epoch moved on: the copies in hand are void, and keys with no version have other digests.
            namespace, digests, found = current, _digests(keys, current.version), {}
        return namespace, digests, found

    async def _cached(self, scope: str, digests: list[str]) -> dict[str, bytes]:
        found = self._memory.get(scope, digests)
        if self._redis and len(found) < len(digests):
            shared = await self._redis.get(scope, set(digests) - found.keys())
            self._memory.put(scope, shared)
            found |= shared
        return found

    def _keep(self, scope: str, copies: dict[str, bytes]) -> None:
        self._memory.put(scope, copies)
        if self._redis:
            self._redis.put_later(scope, copies)


def _digests(keys: Sequence[Key | str], version: int) -> list[str]:
    return [digest_of(stamped(key, version)) for key in keys]


async def _fetch_results(connection: AsyncConnection, name: str, digests: list[str]) -> _Fetched:
    namespace, results = await entries.find_results(connection, name, digests)
    copies = {
        digest: b"t" + result.encode() if isinstance(result, str) else b"b" + result
        for digest, result in results.items()
    }
    return namespace, copies, copies


async def _fetch_entries(connection: AsyncConnection, name: str, digests: list[str]) -> _Fetched:
    namespace, found = await entries.find(connection, name, digests)
    copies = {entry.digest: _pack_entry(entry) for entry in found}
    # Gaining its key is the one way in which an entry changes within an epoch.
    return namespace, copies, {entry.digest: copies[entry.digest] for entry in found if entry.key}


def _pack_entry(entry: Entry) -> bytes:
    key, result, by = entry.key, entry.result, entry.provenance
    slots = key and [key.device, key.hlo, key.version]
    binary = result.binary and result.binary.hex()
    return json.dumps(
        [entry.kind, slots, result.text, binary, by.writer, by.labels, by.created_at.isoformat()]
    ).encode()


def _unpack_entry(digest: str, copy: bytes) -> Entry:
    kind, slots, text, binary, writer, labels, created_at = json.loads(copy)
    key = slots and Key(slots[0], slots[1], slots[2], kind)
    provenance = Provenance(writer, labels, datetime.fromisoformat(created_at))
    return Entry(digest, kind, key, Result(text, binary and bytes.fromhex(binary)), provenance)
