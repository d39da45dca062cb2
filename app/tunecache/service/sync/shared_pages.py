"""Keeps compressed pages of changes, so that a fleet's first syncs are read from the database only once.

Nothing is removed within an epoch, so a page stays true until its epoch ends. A client that gets an earlier
page is in the same state as one that asked when the page was built, and its next request brings the rest.
"""

import asyncio
import hashlib
import struct
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from tunecache.core.errors import RateLimitedError
from tunecache.core.limits import MIB
from tunecache.core.statistics import KeyDimensions
from tunecache.core.tokens import Token
from tunecache.service import threads
from tunecache.service.auth.rate_limiter import RateLimiter
from tunecache.store.queries.changes import ChangeRow, RemovalRow
from tunecache.store.tiers.memory import CachedEntry, MemoryTier
from tunecache.store.tiers.redis import RedisTier

_FORMAT = "page1"  # Redis keeps pages across an upgrade, so a changed format needs a new name.
_NUMBERS = struct.Struct("<QIII")
_MAX_REDIS_BYTES = MIB
_REDIS_SECONDS = 3600

# This returns the start of the response, up to the end of its list of changes.
Render = Callable[[Sequence[ChangeRow | RemovalRow]], bytes]


class SharedPage(NamedTuple):
    """The start of a response, as an unfinished gzip stream to which each request adds its own fields."""

    last_sequence: int
    entries: int
    plain_size: int
    checksum: int
    compressed: bytes

    def gzipped_with(self, ending: bytes) -> bytes:
        trailer = struct.pack("<II", zlib.crc32(ending, self.checksum), self.plain_size + len(ending))
        return self.compressed + zlib.compress(ending, wbits=-zlib.MAX_WBITS) + trailer


@dataclass(slots=True)
class CacheEntry:
    """The page of one query, or its place if there is none yet."""

    page: SharedPage | None

    async def fill(self, rows: Sequence[ChangeRow | RemovalRow], last_sequence: int, render: Render) -> None:
        def compress() -> SharedPage:
            plain = render(rows)
            gzip = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
            # This flush ends on a byte, so that blocks from another compressor can follow.
            compressed = gzip.compress(plain) + gzip.flush(zlib.Z_SYNC_FLUSH)
            return SharedPage(last_sequence, len(rows), len(plain), zlib.crc32(plain), compressed)

        self.page = await threads.run(compress)


class SharedPages:
    """The pages in this process's memory, and those that all replicas have put in Redis."""

    def __init__(self, memory: MemoryTier, redis: RedisTier | None) -> None:
        self._memory = memory
        self._redis = redis
        self._locks: WeakValueDictionary[tuple[str, str, str], asyncio.Lock] = WeakValueDictionary()
        # A reader can make up any number of queries, and must not fill Redis with their pages.
        self._redis_writes = RateLimiter(0.2, burst_seconds=2500)

    @asynccontextmanager
    async def entry(self, epoch: str, query: object, caller: Token) -> AsyncIterator[CacheEntry]:
        """Yield a query's entry, and keep a page that the block fills in. The same query waits for that."""
        scope = f"{_FORMAT}:{epoch}:"
        name = hashlib.sha256(repr(query).encode()).hexdigest()
        # Each token waits only for itself, since another may be waiting for its share of the server.
        async with self._locks.setdefault((scope, name, caller.name), asyncio.Lock()):
            found = await self._find(scope, name)
            yield (entry := CacheEntry(found))
            if entry.page and not found:
                self._keep(scope, name, entry.page, caller)

    async def _find(self, scope: str, name: str) -> SharedPage | None:
        if in_memory := self._memory.get(scope, name):
            packed = in_memory.json
        elif self._redis and (in_redis := await self._redis.get(scope, [name])):
            packed = in_redis[name]
            self._memory.put(scope, {name: CachedEntry(KeyDimensions(), packed)})
        else:
            return None
        return SharedPage._make((*_NUMBERS.unpack_from(packed), packed[_NUMBERS.size :]))

    def _keep(self, scope: str, name: str, page: SharedPage, caller: Token) -> None:
        packed = _NUMBERS.pack(*page[:-1]) + page.compressed
        self._memory.put(scope, {name: CachedEntry(KeyDimensions(), packed)})
        if self._redis and len(packed) <= _MAX_REDIS_BYTES:
            with suppress(RateLimitedError):
                self._redis_writes.acquire(caller)
                self._redis.put_later(scope, {name: packed}, _REDIS_SECONDS)
