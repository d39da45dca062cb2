"""The cache of entries that the replicas share.

Every Redis failure is handled in this module, and only makes requests slower.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from zlib import crc32

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    NoPermissionError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from tunecache.core.work import current_work
from tunecache.store.tiers import redis_url

_TIMEOUT_SECONDS = 0.25
# Redis is skipped for this long after a failure, so that an outage does not slow every request.
_BACKOFF_SECONDS = 2.0
_TTL_SECONDS = 24 * 3600  # Expiry removes the entries of past epochs.
_BATCH_KEYS = 1000
_MAX_PENDING_WRITES = 16
_SET_ALL = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'EX', ARGV[1]) end"
# Any bytes that end in their own CRC-32 have this CRC-32, so a check needs no copy of the value.
_CHECKSUM_RESIDUE = 0x2144DF1C
_FAILURES = (RedisError, RedisClusterException, OSError)

log = logging.getLogger(__name__)


class RedisTier:
    """A best-effort cache of bytes by scope and digest, on one Redis server or a Redis Cluster."""

    def __init__(self, url: str) -> None:
        self._url, credentials = redis_url.parse(url)
        self._options: dict[str, Any] = {
            **credentials,
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
        }
        pool = BlockingConnectionPool.from_url(self._url, max_connections=32, timeout=None, **self._options)
        self._node = Redis.from_pool(pool)
        self._client: Redis | RedisCluster | None = None
        self._skip_until = 0.0
        self._failing = False
        self._skip_writes_until = 0.0
        self._refusing_writes = False
        self._may_run_scripts = True
        self._pending_writes: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._pending_writes)
        with suppress(*_FAILURES):
            await self._node.aclose()
            if self._client is not None:
                await self._client.aclose()

    async def is_up(self) -> bool:
        async with self._handle_failures():
            await (await self._connected()).mget(["tunecache:probe"])
            return True
        return False

    async def get(self, scope: str, digests: Iterable[str]) -> dict[str, bytes]:
        hits: dict[str, bytes] = {}
        for prefix, batch in self._batches(scope, digests):
            found = {}
            async with self._handle_failures():
                values = await (await self._connected()).mget(keys := [prefix + d.encode() for d in batch])
                found = {
                    digest: value[:-4]
                    for digest, key, value in zip(batch, keys, values, strict=True)
                    if isinstance(value, bytes) and crc32(value, crc32(key)) == _CHECKSUM_RESIDUE
                }
            current_work.get().hold(2 * sum(map(len, found.values())))
            hits |= found
        return hits

    def put_later(self, scope: str, by_digest: Mapping[str, bytes], ttl_seconds: int = _TTL_SECONDS) -> None:
        """Store the values in the background, or drop them if too many writes are already pending."""
        has_room = len(self._pending_writes) < _MAX_PENDING_WRITES
        if by_digest and has_room and time.monotonic() >= self._skip_writes_until:
            task = asyncio.create_task(self._put(scope, by_digest, ttl_seconds))
            self._pending_writes.add(task)
            task.add_done_callback(self._pending_writes.discard)

    async def _put(self, scope: str, by_digest: Mapping[str, bytes], ttl_seconds: int) -> None:
        for prefix, batch in self._batches(scope, by_digest):
            keys = [prefix + digest.encode() for digest in batch]
            values = list(map(_with_checksum, keys, map(by_digest.__getitem__, batch)))
            async with self._handle_failures():
                client = await self._connected()
                try:
                    await self._set_all(client, keys, values, ttl_seconds)
                except ResponseError as error:
                    await self._pause_writes(error)
                    return
                self._refusing_writes = False

    async def _set_all(
        self, client: Redis | RedisCluster, keys: list[bytes], values: list[bytes], ttl_seconds: int
    ) -> None:
        """Use a script if that is allowed, since a pipeline costs this process several times as much."""
        if self._may_run_scripts:
            try:
                await client.eval(_SET_ALL, len(keys), *keys, ttl_seconds, *values)
            except ResponseError as error:
                if not (isinstance(error, NoPermissionError) or "unknown command" in str(error)):
                    raise
                self._may_run_scripts = False
            else:
                return
        pipeline = client.pipeline(transaction=False)
        for key, value in zip(keys, values, strict=True):
            pipeline.set(key, value, ex=ttl_seconds)
        for reply in await pipeline.execute(raise_on_error=False):  # Its own error would quote a value.
            if isinstance(reply, Exception):
                raise reply

    async def _pause_writes(self, error: ResponseError) -> None:
        """Keep reading from a Redis that refuses writes, as one does when it is full and may not evict."""
        self._skip_writes_until = time.monotonic() + _BACKOFF_SECONDS
        if not self._refusing_writes:
            log.warning("Redis refuses writes, so it serves only what it has: %s", _describe(error))
        self._refusing_writes = True
        if isinstance(error, ReadOnlyError):  # After a failover, the name leads to the new primary.
            await self._node.connection_pool.disconnect(inuse_connections=False)

    def _batches(self, scope: str, digests: Iterable[str]) -> Iterator[tuple[bytes, list[str]]]:
        """Yield digests of one cluster slot at a time, with their keys' prefix. Stop after a failure."""
        slots: dict[int, list[str]] = defaultdict(list)
        for digest in digests:
            slots[ord(digest[0]) % 16].append(digest)
        for slot, members in slots.items():
            prefix = f"tunecache:{{{scope}{slot}}}:".encode()
            for start in range(0, len(members), _BATCH_KEYS):
                if time.monotonic() < self._skip_until:
                    return
                yield prefix, members[start : start + _BATCH_KEYS]

    async def _connected(self) -> Redis | RedisCluster:
        if self._client is None:
            try:
                # INFO would say so too, but it is among the dangerous commands that ACLs often forbid.
                await self._node.cluster("SLOTS")
                clustered = True
            except ResponseError:
                clustered = False
            self._client = self._client or (
                RedisCluster.from_url(self._url, **self._options) if clustered else self._node
            )
        return self._client

    @asynccontextmanager
    async def _handle_failures(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(2 * _TIMEOUT_SECONDS):
                yield
        except _FAILURES as error:
            self._skip_until = time.monotonic() + _BACKOFF_SECONDS
            if not self._failing:
                log.warning("Redis is unavailable, and is skipped until it recovers: %s", _describe(error))
            self._failing = True
        else:
            if self._failing:
                log.info("Redis is available again.")
            self._failing = False


def _describe(error: Exception) -> str:
    """Leave out the arguments that Redis quotes for an unknown command, since HELLO's hold the password."""
    return f"{type(error).__name__}: {str(error).partition(', with args')[0]}"


def _with_checksum(redis_key: bytes, value: bytes) -> bytes:
    """Append a checksum of the key and the value, so that a corrupt or foreign value is treated as a miss."""
    return value + crc32(value, crc32(redis_key)).to_bytes(4, "little")
