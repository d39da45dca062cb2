"""Checks a Redis URL when the server starts. redis-py would only fail at the first connection."""

from typing import Any

from redis.asyncio import BlockingConnectionPool
from redis.exceptions import RedisError

from tunecache.core.errors import excerpt
from tunecache.store import urls

_OPTION_PATTERNS = ("db", "username", "password", "protocol", "client_name", r"(?:ssl|socket)_\w+")
_ADVICE = "must be redis://HOST:PORT/DB, or rediss://... for TLS"


def parse(url: str) -> tuple[str, dict[str, Any]]:
    """Return the URL without its credentials, and those as arguments. A ValueError quotes no secret."""
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError(_ADVICE)
    parsed = urls.parse(url, _OPTION_PATTERNS)
    has_database_name = parsed.scheme != "unix" and not (parsed.path.strip("/") or "0").isdecimal()
    if has_database_name or not _is_usable(parsed._replace(options={})):
        raise ValueError(_ADVICE)
    for name, value in parsed.options.items():
        if not _is_usable(parsed._replace(options={name: value})):
            hint = (
                " TLS needs rediss://"
                if name.startswith("ssl") and parsed.scheme != "rediss"
                else " Correct it, or remove it"
            )
            raise ValueError(f"the option {excerpt(name)} is unknown, or its value is invalid.{hint}")
    credentials = {"username": parsed.user, "password": parsed.password}
    return parsed.without_credentials(), {name: value for name, value in credentials.items() if value}


def _is_usable(url: urls.ConnectionUrl) -> bool:
    try:
        pool = BlockingConnectionPool.from_url(url.without_credentials())
        pool.connection_class(**pool.connection_kwargs)  # This opens no socket.
    except (TypeError, ValueError, RedisError):
        return False
    return True
