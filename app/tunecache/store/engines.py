"""Creates SQLAlchemy engines, configured for durability, from a plain database URL."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, event, exc
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from tunecache.core.errors import InvalidInputError
from tunecache.store.postgres_url import PostgresAddress

APPLICATION_NAME = "tunecache"
_POOL_WAIT_SECONDS = 5


def locate(url: str) -> Path | PostgresAddress:
    """Return the SQLite file or the Postgres database that `url` names."""
    if url.startswith(("postgresql://", "postgres://")):
        try:
            return PostgresAddress(url)
        except ValueError as error:
            raise InvalidInputError(f"TUNECACHE_DATABASE_URL: {error}.") from None
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise InvalidInputError(
            "TUNECACHE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:///FILE."
        )
    return Path(path).expanduser().resolve()


def describe(url: str) -> str:
    """Describe the database for a message, without its credentials."""
    location = locate(url)
    if isinstance(location, Path):
        return f"SQLite file {location}"
    return f"Postgres database {location.database}".rstrip()


def create_engine(location: Path | PostgresAddress, *, most: int, kept_open: int) -> AsyncEngine:
    common = {
        "pool_size": kept_open,
        "max_overflow": most - kept_open,
        "pool_timeout": _POOL_WAIT_SECONDS,
        "hide_parameters": True,
    }
    if isinstance(location, Path):
        engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(location)), connect_args={"timeout": 60}, **common
        )
        event.listen(engine.sync_engine, "connect", _set_up_sqlite)
        return engine
    engine = create_async_engine(
        "postgresql+asyncpg://",
        connect_args={
            # The documented `async_creator` sets this too, but leaves no way to pass the other arguments.
            "async_creator_fn": location.connect,
            "server_settings": {"application_name": APPLICATION_NAME},
            # Unnamed statements leave no state on a connection that PgBouncer shares with other clients.
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": lambda: "",
        },
        **common,
    )
    event.listen(engine.sync_engine, "checkout", _discard_if_closed)
    return engine


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    cursor = connection.cursor()
    cursor.execute("PRAGMA journal_mode = WAL")
    cursor.execute("PRAGMA synchronous = FULL")
    cursor.close()


def _discard_if_closed(connection: Any, *_: object) -> None:
    """Make the pool reconnect after Postgres restarts, so that no request fails."""
    if connection.driver_connection.is_closed():
        raise exc.DisconnectionError
