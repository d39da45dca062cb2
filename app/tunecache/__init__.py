"""A fleet-wide cache for GPU autotune results. Only the names in `__all__` are public."""

from importlib import import_module

from tunecache.core.release import VERSION as __version__

# Under `tunecache run` every Python imports this as it starts, so it loads next to nothing, not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tunecache.client.answers import Pulled, Pushed, Written
    from tunecache.client.asynchronous import AsyncClient
    from tunecache.client.blocking import Client
    from tunecache.client.onednn import onednn_key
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
else:
    _HOMES = {
        "AsyncClient": "client.asynchronous",
        "Client": "client.blocking",
        "Key": "core.keys",
        "onednn_key": "client.onednn",
        **dict.fromkeys(("Pulled", "Pushed", "Written"), "client.answers"),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tunecache' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"tunecache.{_HOMES.get(name, 'core.errors')}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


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
    "onednn_key",
]
