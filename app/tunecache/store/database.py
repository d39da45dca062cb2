"""Database connections with timeouts.

This is the only place where a database outage is converted to UnavailableError.
"""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

import asyncpg
from sqlalchemy import exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from tunecache.core.errors import UnavailableError
from tunecache.store import engines

READ_SECONDS = 5.0
WRITE_SECONDS = 15.0
SCAN_SECONDS = 100.0  # This is for statements that may scan a whole namespace.

# These SQLSTATE classes mean that the statement is wrong, and not that the server is down.
_STATEMENT_ERROR_CLASSES = ("22", "23", "42", "54", "P0")
# A commit must be on disk when it is acknowledged, whatever the server's default.
_COMMIT_DURABLY = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class Database:
    """The connection pools of one Postgres database or SQLite file."""

    def __init__(self, url: str) -> None:
        path = engines.sqlite_path(url)
        self.embedded = path is not None
        self._file_lock = _lock_sqlite_file(path) if path else None
        self._write_lock = asyncio.Lock() if path else nullcontext()
        # The pools are separate, so that neither a burst of requests nor a slow download can starve the
        # others.
        self._request_pool = engines.create_engine(url, connections=8, wait_seconds=READ_SECONDS)
        self._export_pool = engines.create_engine(url, connections=4, wait_seconds=30)
        self._lease_pool = engines.create_engine(url, connections=1, wait_seconds=READ_SECONDS)

    async def close(self) -> None:
        for engine in (self._request_pool, self._export_pool, self._lease_pool):
            await engine.dispose()
        if self._file_lock is not None:
            os.close(self._file_lock)

    def connect(self, seconds: float = READ_SECONDS) -> AbstractAsyncContextManager[AsyncConnection]:
        """Open a connection in autocommit mode."""
        return _connect(self._request_pool, seconds)

    def lease_connection(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """Open the connection that is reserved for renewing the lease."""
        return _connect(self._lease_pool, READ_SECONDS)

    @asynccontextmanager
    async def transaction(self, seconds: float | None = WRITE_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Open a transaction. It is durable once the block has exited without an error."""
        async with self._write_lock, _connect(self._request_pool, seconds, "READ COMMITTED") as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE" if self.embedded else _COMMIT_DURABLY)
            yield connection

    def snapshot(self, seconds: float = READ_SECONDS) -> AbstractAsyncContextManager[AsyncConnection]:
        """Open a consistent view of the database."""
        return self._snapshot(self._request_pool, seconds)

    def export_snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """Open a consistent view with no timeout, for an export. Wrap each step in `deadline`."""
        return self._snapshot(self._export_pool, None)

    @asynccontextmanager
    async def _snapshot(self, engine: AsyncEngine, seconds: float | None) -> AsyncIterator[AsyncConnection]:
        async with _connect(engine, seconds, "REPEATABLE READ") as connection:
            if self.embedded:
                await connection.exec_driver_sql("BEGIN")
            yield connection


@asynccontextmanager
async def _connect(
    engine: AsyncEngine, seconds: float | None, isolation: str = "AUTOCOMMIT"
) -> AsyncIterator[AsyncConnection]:
    with _translate_outages():
        async with engine.connect() as connection:
            # On SQLite the driver starts no transaction itself, but still commits one that the caller
            # started.
            if connection.dialect.name == "postgresql":
                await connection.execution_options(isolation_level=isolation)
            async with deadline(connection, seconds), connection.begin():
                yield connection


@asynccontextmanager
async def deadline(connection: AsyncConnection, seconds: float | None) -> AsyncIterator[None]:
    """Close the connection if the block takes longer than `seconds`.

    Cancelling the statement instead would wait for a frozen server to confirm the cancellation.
    """
    driver = (await connection.get_raw_connection()).driver_connection
    if seconds is None or not isinstance(driver, asyncpg.Connection):
        yield
        return
    timer = asyncio.get_running_loop().call_later(seconds, driver.terminate)
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _translate_outages() -> Iterator[None]:
    try:
        yield
    except (
        exc.DBAPIError,
        exc.TimeoutError,
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
        asyncpg.InternalClientError,
        sqlite3.Error,
        OSError,
    ) as error:
        cause = error.orig if isinstance(error, exc.DBAPIError) else error
        state = getattr(cause, "sqlstate", None) or ""
        if isinstance(cause, sqlite3.IntegrityError) or state.startswith(_STATEMENT_ERROR_CLASSES):
            raise
        raise UnavailableError("the database is unavailable. Try again shortly.") from cause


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
