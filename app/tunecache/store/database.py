"""Database connections with timeouts, shared fairly among callers.

This is the only place where a database outage is converted to UnavailableError.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import asyncpg
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from tunecache.core.errors import UnavailableError
from tunecache.core.fair_share import FairQueue, Shares
from tunecache.core.work import WorkClass, current_work
from tunecache.store import engines, outages
from tunecache.store.postgres_url import PostgresAddress

READ_SECONDS = 5.0
WRITE_SECONDS = 15.0
SCAN_SECONDS = 100.0  # This is for statements that may scan a whole namespace.

# A commit must be on disk when it is acknowledged, whatever the server's default.
_COMMIT_DURABLY = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class _PoolSize(NamedTuple):
    most: int
    kept_open: int
    wait_seconds: float


# The pools are separate, so that no class of work can starve another.
_POOL_SIZES: dict[WorkClass, _PoolSize] = {
    "builds": _PoolSize(8, kept_open=8, wait_seconds=READ_SECONDS),
    "queries": _PoolSize(3, kept_open=1, wait_seconds=15),
    "exports": _PoolSize(4, kept_open=1, wait_seconds=30),
    "transfers": _PoolSize(3, kept_open=2, wait_seconds=15),
    "unauthenticated": _PoolSize(1, kept_open=1, wait_seconds=READ_SECONDS),
    "background": _PoolSize(2, kept_open=1, wait_seconds=READ_SECONDS),
}
_SQLITE_WRITER = _PoolSize(1, kept_open=1, wait_seconds=600)


class _Pool(NamedTuple):
    engine: AsyncEngine
    queue: FairQueue


def _open_pool(location: Path | PostgresAddress, name: str, size: _PoolSize) -> _Pool:
    return _Pool(
        engines.create_engine(location, most=size.most, kept_open=size.kept_open),
        FairQueue(f"database connections ({name})", Shares(size.most), size.wait_seconds),
    )


class Database:
    """The connection pools of one Postgres database or SQLite file.

    A connection comes from the pool for the current class of work, and counts against its caller's share.
    """

    def __init__(self, url: str) -> None:
        location = engines.locate(url)
        self.embedded = isinstance(location, Path)
        self._file_lock = _lock_sqlite_file(location) if isinstance(location, Path) else None
        self._pools = {name: _open_pool(location, name, size) for name, size in _POOL_SIZES.items()}
        # SQLite has one writer at a time, so its writers wait here, where they hold no other connection.
        self._writer = _open_pool(location, "SQLite's writer", _SQLITE_WRITER) if self.embedded else None
        self._lease_engine = engines.create_engine(location, most=1, kept_open=1)
        # A pooler can move open connections to a standby, whose data may be stale. This is the error that
        # showed it, until the lease has been renewed again.
        self._read_only_error: BaseException | None = None

    async def close(self) -> None:
        await self._close_connections()
        if self._file_lock is not None:
            os.close(self._file_lock)

    def connect(self, seconds: float = READ_SECONDS) -> AbstractAsyncContextManager[AsyncConnection]:
        """Open a connection in autocommit mode."""
        return self._connect(seconds, "AUTOCOMMIT")

    @asynccontextmanager
    async def lease_connection(self) -> AsyncIterator[AsyncConnection]:
        """Open the connection that is reserved for renewing the lease."""
        async with self._open(self._lease_engine, READ_SECONDS, "AUTOCOMMIT") as connection:
            yield connection
        self._read_only_error = None

    @asynccontextmanager
    async def transaction(self, seconds: float | None = WRITE_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Open a transaction. It is durable once the block has exited without an error."""
        async with self._connect(seconds, "READ COMMITTED", self._writer) as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE" if self.embedded else _COMMIT_DURABLY)
            yield connection

    @asynccontextmanager
    async def snapshot(self, seconds: float | None = READ_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Open a consistent view of the database. With no timeout, wrap each step in `deadline`."""
        async with self._connect(seconds, "REPEATABLE READ") as connection:
            if self.embedded:
                await connection.exec_driver_sql("BEGIN")
            yield connection

    @asynccontextmanager
    async def _connect(
        self, seconds: float | None, isolation: str, pool: _Pool | None = None
    ) -> AsyncIterator[AsyncConnection]:
        work = current_work.get()
        caller = work.caller
        engine, queue = pool or self._pools[work.work_class]
        await queue.acquire(caller)
        try:
            await work.stop_if_abandoned()
            if self._read_only_error is not None:
                raise outages.unavailable(outages.READ_ONLY) from self._read_only_error
            async with self._open(engine, seconds, isolation) as connection:
                yield connection
        finally:
            queue.release(caller)

    @asynccontextmanager
    async def _open(
        self, engine: AsyncEngine, seconds: float | None, isolation: str
    ) -> AsyncIterator[AsyncConnection]:
        try:
            async with engine.connect() as connection:
                # On SQLite the driver starts no transaction itself, but still commits one that the caller
                # started.
                if not self.embedded:
                    await connection.execution_options(isolation_level=isolation)
                async with deadline(connection, seconds), connection.begin():
                    yield connection
        except outages.FAILURES as error:
            if not outages.is_outage(error):
                raise
            if outages.code_of(error) == outages.READ_ONLY:
                self._read_only_error = outages.driver_error(error)
                await self._close_connections()
            raise outages.unavailable(outages.code_of(error)) from outages.driver_error(error)

    async def _close_connections(self) -> None:
        for pool in filter(None, (*self._pools.values(), self._writer)):
            await pool.engine.dispose()
        await self._lease_engine.dispose()


@asynccontextmanager
async def deadline(connection: AsyncConnection, seconds: float | None) -> AsyncIterator[None]:
    """Close the connection if the block takes longer than `seconds`.

    Cancelling the statement instead would wait for a frozen server to confirm the cancellation.
    """
    driver = (await connection.get_raw_connection()).driver_connection
    if seconds is None or not isinstance(driver, asyncpg.Connection):
        yield
        return
    loop = asyncio.get_running_loop()
    timer = loop.call_later(seconds, driver.terminate)
    try:
        yield
    except outages.FAILURES:
        if driver.is_closed() and loop.time() >= timer.when():
            raise TimeoutError(f"the database did not finish within {seconds:g} s") from None
        raise
    finally:
        timer.cancel()


def _lock_sqlite_file(path: Path) -> int:
    """Take an exclusive lock, and return its file descriptor.

    A server on SQLite does not wait for other replicas after a bump, so it must be the only one.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o644)
    except OSError as error:
        raise UnavailableError(
            f"{path}: {error.strerror}. Set TUNECACHE_DATABASE_URL to another location."
        ) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise UnavailableError(
            f"{path} is in use by another tunecache process. Stop it, or use Postgres to run several."
        ) from None
    return descriptor
