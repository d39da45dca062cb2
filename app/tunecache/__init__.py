"""A fleet-wide cache for GPU autotune results. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from tunecache.core.errors import (
    AccessDeniedError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    SnapshotGoneError,
    TooLargeError,
    TunecacheError,
    UnavailableError,
)
from tunecache.core.keys import Key
from tunecache.core.release import VERSION as __version__

if TYPE_CHECKING:
    from tunecache.client.answers import Pulled, Pushed, Written
    from tunecache.client.asynchronous import AsyncClient
    from tunecache.client.blocking import Client
else:
    # Loaded on first use, so that neither the server nor `--help` pays for the client.
    _LAZY = {
        "AsyncClient": "asynchronous",
        "Client": "blocking",
        **dict.fromkeys(("Pulled", "Pushed", "Written"), "answers"),
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tunecache' has no attribute {name!r}")
        return getattr(import_module(f"tunecache.client.{_LAZY[name]}"), name)


__all__ = [
    "AccessDeniedError",
    "AsyncClient",
    "Client",
    "InvalidInputError",
    "Key",
    "NotFoundError",
    "PreconditionError",
    "Pulled",
    "Pushed",
    "SnapshotGoneError",
    "TooLargeError",
    "TunecacheError",
    "UnavailableError",
    "Written",
    "__version__",
]
