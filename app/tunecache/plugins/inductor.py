"""Shares the best configs of PyTorch Inductor's kernels, through hooks that PyTorch keeps private."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch._inductor.remote_cache import RemoteAutotuneCache, RemoteCacheBackend
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.triton_bundler import TritonBundler

from tunecache.core.entries import Result
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.statistics import Group
from tunecache.formats import inductor as kind
from tunecache.plugins import events, hooks, keys
from tunecache.plugins.fleet import the_fleet

# What Inductor may do after its first choice of config, each with the mark that it leaves on its result.
_LATER_STAGES = {
    "_coordinate_descent_tuning": "found_by_coordesc",
    "_combo_sequential_autotune": "found_by_combo_autotune",
}
_create = AutotuneCache.create
_put_static_autotuner = TritonBundler.put_static_autotuner
_load_autotuners = TritonBundler.load_autotuners


class Backend(RemoteCacheBackend):
    """Inductor makes one for each kernel, in the worker that compiles it and in the process that times it."""

    def __init__(self) -> None:
        super().__init__()
        self._draft: tuple[Key, Result] | None = None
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
            self._draft = _key(key), kind.read_result(data, Limits())
            self.offer()

    def offer(self) -> None:
        if self._draft:
            the_fleet().put_draft(*self._draft)

    def withdraw(self) -> None:
        if self._draft:
            the_fleet().withdraw_draft(self._draft[0])


def _key(key: str) -> Key:
    """Lists show the start of a key, so the part that many kernels share goes last."""
    return keys.key_for(kind.NAME, _device(), str(torch.__version__), " ".join(reversed(key.split("::"))))


_device = cache(keys.visible_devices)


def turn_on() -> None:
    hooks.require_parameters(_create, "inductor_meta", "filename", "configs_hash")
    hooks.require_parameters(_put_static_autotuner, "key", "kernel")
    hooks.require_parameters(_load_autotuners, "static_autotuners")
    stages = {
        name: _later_stage(getattr(CachingAutotuner, name), mark) for name, mark in _LATER_STAGES.items()
    }
    if RemoteAutotuneCache.backend_override_cls is None:
        for name, stage in stages.items():
            setattr(CachingAutotuner, name, stage)
        RemoteAutotuneCache.backend_override_cls = Backend
        AutotuneCache.create = staticmethod(_create_for_the_fleet)
        TritonBundler.put_static_autotuner = staticmethod(_bundle)
        TritonBundler.load_autotuners = staticmethod(_unbundle)


def _later_stage(stage: Callable[..., Any], mark: str) -> Callable[..., Any]:
    """Only a result that has been through its stages is shared, and it does not go through them again."""

    @wraps(stage)
    def run(kernel: Any, launcher: Any, *arguments: Any, **options: Any) -> Any:
        backend = None
        with events.guarded():
            if kernel.save_cache_hook and (remote := kernel.save_cache_hook.__self__.remote_cache):
                if kernel.autotune_cache_info["autotune_cache_state"] == "hit":
                    setattr(launcher.config, mark, True)  # Inductor loses it on the way from a worker.
                    return launcher
                backend = remote[0].backend
                backend.withdraw()  # Inductor has saved as if it were done, and the stage may be cut short.
        launcher = stage(kernel, launcher, *arguments, **options)
        with events.guarded():
            if backend:
                backend.offer()  # A stage that has nothing to tune does not save.
        return launcher

    return run


def _create_for_the_fleet(inductor_meta: dict[str, Any], filename: str, configs_hash: str) -> Any:
    """Inductor reads its local files first, and they would outlive a bump."""
    if inductor_meta.get("autotune_remote_cache") is not False and inductor_meta.get("backend_hash"):
        inductor_meta = inductor_meta | {"autotune_remote_cache": True, "autotune_local_cache": False}
    created = _create(inductor_meta, filename, configs_hash)
    with events.guarded():
        if created and created.remote_cache:
            remote, key = created.remote_cache
            created.remote_cache = remote, f"{inductor_meta.get('kernel_name', 'kernel')} {key}"
    return created


# The graph cache keeps kernels ready to launch, with the configs and the caches that they had at the time.
# Those with a choice to make are kept out of it both ways, so that they load from source and ask again.


def _bundle(key: str, kernel: Any) -> None:
    if not _has_a_choice(kernel):
        _put_static_autotuner(key, kernel)


def _unbundle(static_autotuners: list[Any] | None) -> Any:
    return _load_autotuners(
        [each for each in static_autotuners or () if not _has_a_choice(getattr(each, "kernel", None))]
    )


def _has_a_choice(kernel: Any) -> bool:
    return bool(getattr(kernel, "save_cache_hook", True))
