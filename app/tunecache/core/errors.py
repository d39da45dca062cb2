"""Every error that tunecache raises on purpose."""

from typing import Self


class TunecacheError(Exception):
    """The root of the tree. The message says where, what, and what to do."""

    def at(self, place: str) -> Self:
        """The same error, with its place in front of the message."""
        return type(self)(f"{place}: {self}")


class InvalidInputError(TunecacheError):
    """A key, result, file or option is malformed."""


class TooLargeError(InvalidInputError):
    """Input is past a limit of size, count or nesting."""


class AccessDeniedError(TunecacheError):
    """The token is missing or wrong, or the request may not be made from where it came."""


class NotFoundError(TunecacheError):
    """There is no such namespace or entry."""


class PreconditionError(TunecacheError):
    """The namespace is not in the state that the request requires."""


class UnavailableError(TunecacheError):
    """The server or its database cannot answer now. The request is safe to repeat."""


def excerpt(text: str) -> str:
    """Users' text, made short and harmless enough for a message."""
    return repr(text if len(text) <= 60 else text[:60] + "...")
