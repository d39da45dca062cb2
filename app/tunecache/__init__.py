"""A fleet-wide cache for GPU autotune results. Only the names in `__all__` are public."""

from importlib import import_module

from tunecache.core.release import VERSION as __version__

# Under `tunecache run`, every Python imports this module as it starts. It therefore loads almost nothing, not
# even typing, and imports each public name on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tunecache.client.async_client import AsyncClient
    from tunecache.client.models import Pulled, Pushed, Undone, Written
    from tunecache.client.sync_client import Client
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
    from tunecache.kinds.onednn.key import onednn_key
    from tunecache.runner.enable import enable
else:
    _MODULES = {
        "AsyncClient": "client.async_client",
        "Client": "client.sync_client",
        "Key": "core.keys",
        "enable": "runner.enable",
        "onednn_key": "kinds.onednn.key",
        **dict.fromkeys(("Pulled", "Pushed", "Undone", "Written"), "client.models"),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tunecache' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"tunecache.{_MODULES.get(name, 'core.errors')}"), name)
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
    "Undone",
    "Written",
    "__version__",
    "enable",
    "onednn_key",
]
