"""Defines the errors that reach a caller, and helpers for writing their messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVar

T = TypeVar("T")
U = TypeVar("U")

# `run` exits with this status for its own failures. `env` and `timeout` tell theirs from the command's alike.
CACHE_FAILURE = 125


class TunecacheError(Exception):
    """The base class of all tunecache errors. A message says where, what went wrong, and what to do."""

    status = 500  # The server reports the error with this HTTP status.

    def at(self, place: str) -> Self:
        """Return a copy of the error whose message starts with `place`."""
        return type(self)(f"{place}: {self}")


class InvalidInputError(TunecacheError):
    """A key, result, file or option is malformed."""

    status = 422


class TooLargeError(InvalidInputError):
    """The input exceeds a limit on size, count or nesting."""

    status = 413


class AccessDeniedError(TunecacheError):
    """The token is missing or wrong, or the request is not allowed from where it came."""

    status = 401


class ForbiddenError(AccessDeniedError):
    """The caller is known, but may not do this."""

    status = 403


class NotFoundError(TunecacheError):
    """There is no such namespace, entry, snapshot or token."""

    status = 404


class PreconditionError(TunecacheError):
    """The namespace is not in the state that the request requires."""

    status = 409


class SnapshotGoneError(TunecacheError):
    """The snapshot has expired, or some of its entries have been invalidated or replaced."""

    status = 410


class UnavailableError(TunecacheError):
    """The server or its database cannot answer now. The request is safe to repeat."""

    status = 503


class ConnectionClosedError(UnavailableError):
    """The connection closed before the response arrived, as when a gateway finds a request too large."""


class OverloadedError(UnavailableError):
    """The server has none left of something that its callers share."""


class RateLimitedError(UnavailableError):
    """The token has made too many requests, or has used its share of the server."""

    status = 429
    retry_seconds = 1


class QuotaError(TunecacheError):
    """The namespace has reached its quota of entries."""

    status = 507


class BlobStoreError(TunecacheError):
    """The server cannot use its folder or bucket of artifacts. It still serves entries."""

    status = 424  # A client would retry a 503, when its job does better to compile at once.


class GatewayError(TunecacheError):
    """Something other than tunecache responded, so the response says nothing about the data that was sent."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def at(self, place: str) -> Self:
        return type(self)(f"{place}: {self}", self.status)

    def __reduce__(self) -> tuple[type[Self], tuple[str, int]]:
        return type(self), (str(self), self.status)


def excerpt(text: str) -> str:
    """Quote a user's text for a message, shortened and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def first_lines(lines: Sequence[str]) -> str:
    """Join the first ten lines, and say how many more there are."""
    shown = "\n".join(lines[:10])
    rest = len(lines) - 10
    return f"{shown}\n... and {rest:,} more." if rest > 0 else shown


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Start the message of any InvalidInputError in the block with `place`."""
    try:
        yield
    except InvalidInputError as error:
        raise error.at(place) from None


def check_each(field: str, items: Iterable[T], check: Callable[[T], U]) -> list[U]:
    """Apply `check` to each item. An error is prefixed with the item's position, as in `keys[3]`."""
    checked = []
    for index, item in enumerate(items):
        try:
            checked.append(check(item))
        except InvalidInputError as error:
            raise error.at(f"{field}[{index}]") from None
    return checked
