"""Shares the best configs of PyTorch Inductor's kernels, through hooks that PyTorch keeps private."""

from functools import cache
from typing import Any

import torch
from torch._inductor.remote_cache import RemoteAutotuneCache, RemoteCacheBackend
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.triton_bundler import TritonBundler

from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.statistics import Group
from tunecache.formats import inductor as kind
from tunecache.plugins import events, keys
from tunecache.plugins.fleet import the_fleet

_create = AutotuneCache.create
_put_static_autotuner = TritonBundler.put_static_autotuner
_load_autotuners = TritonBundler.load_autotuners


class Backend(RemoteCacheBackend):
    """Inductor makes one for each kernel, in the worker that compiles it and in the process that times it."""

    def __init__(self) -> None:
        super().__init__()
        with events.guarded():
            # The process that times never asks, and must still know the epoch before it begins.
            the_fleet().prefetch(Group.of(_key("any")))

    def _get(self, key: str) -> bytes | None:
        with events.guarded():
            if (result := the_fleet().get(_key(key))) is not None:
                return result.encode()
        return None

    def _put(self, key: str, data: bytes) -> None:
        with events.guarded():
            # Inductor saves again after coordinate descent, and after tuning a combo kernel's parts.
            the_fleet().put_draft(_key(key), kind.read_result(data, Limits()))


def _key(key: str) -> Key:
    return keys.key_for(kind.NAME, _device(), str(torch.__version__), key)


_device = cache(keys.visible_devices)


def turn_on() -> None:
    if RemoteAutotuneCache.backend_override_cls is None:
        RemoteAutotuneCache.backend_override_cls = Backend
        AutotuneCache.create = staticmethod(_create_for_the_fleet)
        TritonBundler.put_static_autotuner = staticmethod(_bundle)
        TritonBundler.load_autotuners = staticmethod(_unbundle)


def _create_for_the_fleet(inductor_meta: dict[str, Any], *rest: Any, **options: Any) -> Any:
    """Inductor reads its local files first, and they would outlive a bump."""
    if inductor_meta.get("autotune_remote_cache") is not False and inductor_meta.get("backend_hash"):
        inductor_meta = inductor_meta | {"autotune_remote_cache": True, "autotune_local_cache": False}
    return _create(inductor_meta, *rest, **options)


# The graph cache keeps kernels ready to launch, with the configs and the caches that they had at the time.
# Those with a choice to make are kept out of it both ways, so that they load from source and ask again.


def _bundle(key: str, kernel: Any) -> None:
    if not _has_a_choice(kernel):
        _put_static_autotuner(key, kernel)


def _unbundle(bundled: list[Any] | None) -> Any:
    return _load_autotuners([each for each in bundled or () if not _has_a_choice(each.kernel)])


def _has_a_choice(kernel: Any) -> bool:
    return bool(getattr(kernel, "save_cache_hook", True))
