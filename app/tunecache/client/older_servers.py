"""Recognizes a server of the first release, which refuses the request fields that were added later."""

from collections.abc import Callable
from typing import TypeVar

from tunecache.client.api import Fields
from tunecache.core.errors import InvalidInputError

T = TypeVar("T")


def is_unknown_field(error: InvalidInputError) -> bool:
    return ": there is no such field." in str(error)


def with_optional_field(send: Callable[[Fields], T], fields: Fields, name: str) -> T:
    """Send a request with the flag `name` set, and again without it if the server does not know it."""
    try:
        return send({**fields, name: True})
    except InvalidInputError as error:
        if not is_unknown_field(error):
            raise
    return send(fields)
