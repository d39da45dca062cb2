"""Tells an outage of the database from a mistake in a statement, and describes its cause."""

import sqlite3

import asyncpg
from sqlalchemy import exc

from tunecache.core.errors import UnavailableError

FAILURES = (
    exc.DBAPIError,
    exc.TimeoutError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    sqlite3.Error,
    OSError,
)
READ_ONLY = "25006"
_NO_PRIMARY = "no primary"

# These SQLSTATE classes and SQLite results mean that the statement is wrong, and not that the server is down.
_MISTAKES = ("22", "23", "42", "54", "P0", "SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH")
# The caller is told this much. The driver's own message may name hosts and roles, so only the log has it.
_REASONS = {
    READ_ONLY: "it is read-only",
    _NO_PRIMARY: "it is read-only",
    "53100": "its disk is full",
    "53200": "it is out of memory",
    "53300": "it has too many connections",
    "57014": "it cancelled a statement",
    "SQLITE_FULL": "its disk is full",
    "SQLITE_READONLY": "it is read-only",
}


class NoPrimaryError(ConnectionError):
    """The hosts that answered are all read-only."""

    sqlstate = _NO_PRIMARY


def driver_error(error: BaseException) -> BaseException:
    """Return the driver's own error, without SQLAlchemy's wrappers, which add the statement."""
    if isinstance(error, exc.DBAPIError) and error.orig is not None:
        return error.orig.__cause__ or error.orig
    return error


def code_of(error: BaseException) -> str:
    """Return Postgres's SQLSTATE, the name of SQLite's result code, or an empty string."""
    cause = driver_error(error)
    return getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None) or ""


def is_outage(error: BaseException) -> bool:
    return isinstance(error, FAILURES) and not code_of(error).startswith(_MISTAKES)


def unavailable(code: str) -> UnavailableError:
    reason = f", because {_REASONS[code]}" if code in _REASONS else ""
    return UnavailableError(f"the database is unavailable{reason}. Try again shortly.")
