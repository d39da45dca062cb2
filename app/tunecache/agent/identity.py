"""Short ids for a server and a token, which keep their local state apart and reveal no secret."""

import hashlib
from urllib.parse import urlsplit

from tunecache.client.connection import setting

_DEFAULT_PORTS = {"http": 80, "https": 443}


def server_id(url: str) -> str:
    """Return an id that ignores the URL's letter case, default port, password and trailing slash."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return short_hash(url)  # The connection reports what is wrong with the URL.
    return short_hash(f"{parts.scheme}://{parts.hostname}:{port}{parts.path.rstrip('/')}")


def token_id(token: str | None = None) -> str:
    """Return the id of a token, by default the environment's. Having no token gives an id too."""
    return short_hash(setting("TOKEN", token, "").strip())


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]
