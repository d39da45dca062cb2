"""Cache coherence: leases and epochs let a replica answer from its caches without ever being stale.

The guarantee depends on the order of the steps in `renew` and `invalidating_transaction`. See
docs/internals/consistency.md.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import PreconditionError, UnavailableError
from tunecache.core.namespaces import Namespace
from tunecache.core.tokens import Token
from tunecache.store.database import Database
from tunecache.store.queries import leases, namespaces, tokens

_RENEW_SECONDS = 0.25
_POLL_SECONDS = 0.025
_STALL_SECONDS = 5.0
# A replica trusts only this fraction of its lease, to allow for drift between its clock and Postgres's.
_TRUSTED_FRACTION = 0.9
# Unlike the monotonic clock, Linux's boot clock keeps running while the machine is suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

log = logging.getLogger(__name__)


_now = partial(time.clock_gettime, _CLOCK)


class Coherence:
    """Keeps this replica's view of namespaces and tokens current, under a lease that it renews."""

    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self._lease_seconds = lease_seconds
        self._replica_id = secrets.token_hex(8)
        self._namespaces: dict[str, Namespace] = {}
        self._tokens: dict[str, Token] = {}  # The key is the hash of the secret.
        self._applied_change = 0  # This is the last change that both dicts reflect.
        self._trusted_until = 0.0
        self._renew_lock = asyncio.Lock()

    def cached_namespace(self, namespace_name: str) -> Namespace | None:
        """Return the cached namespace, or None if it is unknown or the lease has expired."""
        return self._namespaces.get(namespace_name) if _now() < self._trusted_until else None

    def cached_token(self, secret_hash: str) -> Token | None:
        """Return the cached token, or None if it is unknown, was revoked, or the lease has expired."""
        return self._tokens.get(secret_hash) if _now() < self._trusted_until else None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold a lease, and renew it in the background, until the block exits."""
        await self.renew()
        stopping = asyncio.Event()
        renewals = asyncio.create_task(self._keep_renewing(stopping))
        try:
            yield
        finally:
            stopping.set()
            await renewals
            self._trusted_until = 0.0
            if not self._database.embedded:
                with suppress(UnavailableError):
                    async with self._database.lease_connection() as connection:
                        await leases.release(connection, self._replica_id)

    @asynccontextmanager
    async def invalidating_transaction(self, seconds: float) -> AsyncIterator[AsyncConnection]:
        """Open a transaction that may end an epoch or revoke a token.

        On exit, wait until every replica has seen the change or lost its lease. A rejected call or a no-op
        waits too, because it may be the retry of a call that committed before its replica died.
        """
        try:
            async with self._database.transaction(seconds) as connection:
                yield connection
        except PreconditionError:
            await self._wait_for_replicas()
            raise
        await self._wait_for_replicas()

    async def _wait_for_replicas(self) -> None:
        change = await self.renew()
        if self._database.embedded:
            return
        # A replica that renews its lease after the first poll loads the new epochs before it trusts that
        # lease, so the wait never needs to be extended.
        give_up_at = float("inf")
        while (remaining := give_up_at - _now()) > 0:
            async with self._database.connect() as connection:
                lease_seconds_left = await leases.longest_lagging_lease(connection, change)
            if not lease_seconds_left:
                return
            give_up_at = min(give_up_at, _now() + lease_seconds_left)
            await asyncio.sleep(min(_POLL_SECONDS, remaining))

    async def renew(self) -> int:
        """Renew the lease and apply new changes.

        Return the last change that this replica has acknowledged.
        """
        async with self._renew_lock, self._database.lease_connection() as connection:
            for _ in range(2):
                started = _now()
                acknowledged = self._applied_change
                if not self._database.embedded:
                    await leases.renew(connection, self._replica_id, acknowledged, self._lease_seconds)
                change, changed = await namespaces.changed_since(connection, acknowledged)
                if change < acknowledged:
                    log.warning(
                        "The database has reverted to an earlier state. Run `tunecache migrate "
                        "--after-restore`."
                    )
                    self._namespaces = {}
                    self._tokens = {}
                    self._applied_change = 0
                    change, changed = await namespaces.changed_since(connection, 0)
                if change != self._applied_change:
                    await self._apply_token_changes(connection)
                self._namespaces.update((namespace.name, namespace) for namespace in changed)
                self._applied_change = change
                self._trusted_until = started + self._lease_seconds * _TRUSTED_FRACTION
                if change == acknowledged:
                    break
            return acknowledged

    async def _apply_token_changes(self, connection: AsyncConnection) -> None:
        for stored in await tokens.changed_since(connection, self._applied_change):
            if stored.revoked_at:
                self._tokens.pop(stored.hash, None)
            else:
                self._tokens[stored.hash] = stored.token

    async def _keep_renewing(self, stopping: asyncio.Event) -> None:
        failing = False
        next_sweep = 0.0
        while not stopping.is_set():
            try:
                await self.renew()
                if not self._database.embedded and _now() > next_sweep:
                    next_sweep = _now() + 1
                    await self._end_stalled_transactions()
            except Exception as error:
                if not failing:
                    log.warning("Cannot renew the lease: %r", error.__cause__ or error)
                failing = True
            else:
                if failing:
                    log.info("Lease renewal has recovered.")
                failing = False
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _RENEW_SECONDS)

    async def _end_stalled_transactions(self) -> None:
        """Stop a paused replica that holds a namespace's lock from blocking the others indefinitely."""
        async with self._database.lease_connection() as connection:
            if await leases.end_stalled_transactions(connection, _STALL_SECONDS):
                log.warning("Rolled back a transaction of a replica that had stalled.")
