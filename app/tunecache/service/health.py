"""Checks whether this replica can serve."""

import asyncio
import time
from typing import Literal

from tunecache.core.work import Work, current_work
from tunecache.service.coherence import Coherence
from tunecache.store.database import Database
from tunecache.store.queries import namespaces
from tunecache.store.tiers.redis import RedisTier

RedisStatus = Literal["up", "down", "not configured"]

_MIN_SECONDS_BETWEEN_PROBES = 0.05
_PROBE = "(probe)"  # No token can have this name, so the probe has a share of the connections to itself.


class HealthService:
    """Probes the replica's storage, for the readiness check and the metrics."""

    def __init__(self, database: Database, coherence: Coherence, redis: RedisTier | None) -> None:
        self._database = database
        self._coherence = coherence
        self._redis = redis
        self._probe: asyncio.Task[RedisStatus] | None = None
        self._last_probe_at = 0.0

    async def check(self) -> RedisStatus:
        """Raise UnavailableError unless the database takes this replica's writes and reads.

        Anyone may ask, so all who ask at the same time share one probe.
        """
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._run_probe())
        return await asyncio.shield(self._probe)

    async def _run_probe(self) -> RedisStatus:
        current_work.set(Work("builds", _PROBE))
        await asyncio.sleep(max(self._last_probe_at + _MIN_SECONDS_BETWEEN_PROBES - time.monotonic(), 0))
        self._last_probe_at = time.monotonic()
        await self._coherence.renew()  # This is a write, so it fails on a read-only node or a full disk.
        async with self._database.connect() as connection:
            await namespaces.last_change(connection)
        return await self.redis_status()

    async def redis_status(self) -> RedisStatus:
        if self._redis is None:
            return "not configured"
        return "up" if await self._redis.is_up() else "down"
