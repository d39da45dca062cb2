"""Bumps that happen once, however often the request has to be sent."""

import json
from typing import Any

from tunecache.client.connection import Connection
from tunecache.core.errors import PreconditionError


def bump(connection: Connection, *, from_version: int, to: int | None, reason: str | None) -> Any:
    body = json.dumps({"if_version": from_version, "to": to, "reason": reason}).encode()
    retries = connection.retries
    try:
        return connection.call("POST", "bump", body=body, slow=True)
    except PreconditionError:
        if connection.retries == retries:
            raise
        # An earlier try may have bumped, and its answer been lost. The refusal waited for every replica too.
        namespace = connection.call("GET", "")
        if namespace["version"] >= max(from_version + 1, to or 0):
            return namespace
        raise
