"""Lookups through the tiers: memory, then Redis, then the database."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache, partial

from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import entry_fields, result_fields, tuning_time_fields
from tunecache.core.keys import KeyOrDigest, digest_of, with_default_version
from tunecache.core.namespaces import FIRST_VERSION, Namespace
from tunecache.core.statistics import KeyDimensions, Tier
from tunecache.service.coherence import Coherence
from tunecache.service.entries.lookup import Lookup
from tunecache.store.database import READ_SECONDS, Database
from tunecache.store.queries import entries, namespaces
from tunecache.store.tiers.memory import CachedEntry as CachedEntry
from tunecache.store.tiers.memory import MemoryTier
from tunecache.store.tiers.redis import RedisTier

# These name the two JSON formats of cached values. Redis keeps them across an upgrade, so a changed
# format needs a new name.
_RESULTS = "result4"
_ENTRIES = "entry4"
# Redis cannot say how large a reply will be, so only small values go there. Results are read in thousands.
_MAX_REDIS_RESULT_BYTES = 8 << 10
_MAX_REDIS_ENTRY_BYTES = 256 << 10

# A fetch returns the current namespace, the entries that it found, and those of them that may be cached.
_Fetched = tuple[Namespace, dict[str, CachedEntry], dict[str, CachedEntry]]


class ReadService:
    """Looks entries up, and fills the memory and Redis tiers with what it reads from the database."""

    def __init__(
        self, database: Database, coherence: Coherence, memory: MemoryTier, redis: RedisTier | None
    ) -> None:
        self._database = database
        self._coherence = coherence
        self._memory = memory
        self._redis = redis

    async def lookup(self, namespace_name: str, keys: Sequence[KeyOrDigest]) -> Lookup:
        """Return the stored results for `keys`, all from one epoch."""
        return await self._read(namespace_name, keys, _RESULTS, _fetch_results)

    async def entry(self, namespace_name: str, digest: str) -> Lookup:
        """Like `lookup`, but the JSON holds the whole entry, with its key and writer."""
        return await self._read(namespace_name, [digest], _ENTRIES, _fetch_entries)

    def entry_in_memory(self, namespace_name: str, digest: str) -> CachedEntry | None:
        """Like `entry`, but with no I/O. None means that the caller must use `entry`."""
        namespace = self._coherence.cached_namespace(namespace_name)
        return self._memory.get(f"{_ENTRIES}:{namespace.epoch}:", digest) if namespace else None

    async def _read(
        self,
        namespace_name: str,
        keys: Sequence[KeyOrDigest],
        value_format: str,
        fetch: Callable[[AsyncConnection, str, list[str]], Awaitable[_Fetched]],
    ) -> Lookup:
        namespace = self._coherence.cached_namespace(namespace_name)
        if namespace is None:
            async with self._database.connect() as connection:
                namespace = await namespaces.find(connection, namespace_name)
        if namespace is None:
            return Lookup(None, _digests(keys, FIRST_VERSION))
        digests = _digests(keys, namespace.version)
        hits, tiers = await self._read_caches(f"{value_format}:{namespace.epoch}:", digests)
        while missing := _missing(digests, hits):
            async with self._database.connect(READ_SECONDS + len(missing) / 2000) as connection:
                current, fetched, cacheable = await fetch(connection, namespace_name, missing)
            self._fill_caches(f"{value_format}:{current.epoch}:", cacheable)
            if current.version == namespace.version and (current.epoch == namespace.epoch or not hits):
                return Lookup(current, digests, hits | fetched, tiers | dict.fromkeys(fetched, "database"))
            # The epoch has changed, so the hits so far are stale, and keys without a version may have new
            # digests.
            namespace = current
            digests = _digests(keys, current.version)
            hits = {}
            tiers = {}
        return Lookup(namespace, digests, hits, tiers)

    async def _read_caches(
        self, scope: str, digests: list[str]
    ) -> tuple[dict[str, CachedEntry], dict[str, Tier]]:
        hits = self._memory.get_many(scope, digests)
        if not (self._redis and (missing := _missing(digests, hits))):
            return hits, {}
        from_redis = _unpack_all(await self._redis.get(scope, missing))
        self._memory.put(scope, from_redis)
        return hits | from_redis, dict.fromkeys(from_redis, "redis")

    def _fill_caches(self, scope: str, cached: dict[str, CachedEntry]) -> None:
        self._memory.put(scope, cached)
        if self._redis:
            largest = _MAX_REDIS_RESULT_BYTES if scope.startswith(_RESULTS) else _MAX_REDIS_ENTRY_BYTES
            packed = {digest: _pack(entry) for digest, entry in cached.items() if len(entry.json) <= largest}
            self._redis.put_later(scope, packed)


def _digests(keys: Sequence[KeyOrDigest], version: int) -> list[str]:
    return [key if isinstance(key, str) else digest_of(with_default_version(key, version)) for key in keys]


def _missing(digests: list[str], hits: Mapping[str, CachedEntry]) -> list[str]:
    if len(hits) == len(digests):
        return []
    if not hits:
        return list(dict.fromkeys(digests))
    return [digest for digest in dict.fromkeys(digests) if digest not in hits]


async def _fetch_results(connection: AsyncConnection, namespace_name: str, digests: list[str]) -> _Fetched:
    namespace, results = await entries.find_results(connection, namespace_name, digests)
    cached = {
        digest: CachedEntry(
            _intern(group),
            to_json(
                {"digest": digest, "status": "hit", **result_fields(result), **tuning_time_fields(seconds)}
            ),
            seconds,
        )
        for digest, (group, result, seconds) in results.items()
    }
    return namespace, cached, cached


async def _fetch_entries(connection: AsyncConnection, namespace_name: str, digests: list[str]) -> _Fetched:
    namespace, stored = await entries.find(connection, namespace_name, digests)
    cached = {
        entry.digest: CachedEntry(
            _intern(KeyDimensions.of(entry.key, entry.kind)),
            to_json(entry_fields(entry)),
            entry.provenance.tuning_seconds,
        )
        for entry in stored
    }
    # An entry without a key is not cached, because gaining a key is the only way that an entry changes within
    # an epoch.
    return namespace, cached, {entry.digest: cached[entry.digest] for entry in stored if entry.key}


@lru_cache(1024)
def _intern(group: KeyDimensions) -> KeyDimensions:
    """Return one shared object for equal groups, to save memory."""
    return group


@lru_cache(1024)
def _parse_group(line: bytes) -> KeyDimensions:
    return KeyDimensions(*json.loads(line))


def _pack(entry: CachedEntry) -> bytes:
    seconds = b"" if entry.tuning_seconds is None else b"%r" % entry.tuning_seconds
    return b"%b\n%b\n%b" % (to_json(entry.group), seconds, entry.json)


def _unpack_all(packed: Mapping[str, bytes]) -> dict[str, CachedEntry]:
    # The constructor of a named tuple is Python code, and would double the cost of this loop.
    new_entry = partial(tuple.__new__, CachedEntry)
    return {
        digest: new_entry((_parse_group(group), ready_json, float(seconds) if seconds else None))
        for digest, value in packed.items()
        for group, seconds, ready_json in [value.split(b"\n", 2)]
    }
