"""Shares the timings of `@triton.autotune`. Compiled kernels stay in Triton's own directory."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import FileCacheManager

from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.formats import triton as kind
from tunecache.plugins import events, keys
from tunecache.plugins.fleet import the_fleet

_SUFFIX = ".autotune.json"
_check_disk_cache = Autotuner.check_disk_cache


class CacheManager(FileCacheManager):
    def get_file(self, filename: str) -> Any:
        """Timings come from the fleet alone: those on this disk may be stale, or of another GPU."""
        if not filename.endswith(_SUFFIX):
            return super().get_file(filename)
        with events.guarded():
            key = self._key(filename)
            if (timings := the_fleet().get(key)) is not None:
                return super().put(timings, f"{key.digest}.json", binary=False)
        return None

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        if not filename.endswith(_SUFFIX):
            return super().put(data, filename, binary)
        with events.guarded():
            the_fleet().put(self._key(filename), kind.read_result(data, Limits()))
        return None

    def _key(self, filename: str) -> Key:
        tuned = f"{filename.removesuffix(_SUFFIX)} {self.key}"
        return keys.key_for(kind.NAME, keys.current_device(), triton.__version__, tuned)


def turn_on() -> None:
    knobs = triton.knobs
    if os.environ.get("TRITON_CACHE_MANAGER", "").partition(":")[0] not in ("", __name__):
        events.warn("the triton plugin is off, since TRITON_CACHE_MANAGER is set.")
    elif knobs.autotuning.cache or "TRITON_CACHE_AUTOTUNING" not in os.environ:
        # Children get these from their own plugin, or not at all.
        propagate, knobs.propagate_env = knobs.propagate_env, False
        knobs.cache.manager_class, knobs.autotuning.cache = CacheManager, True
        knobs.propagate_env = propagate
        Autotuner.check_disk_cache = _check_the_fleet


class _MissError(Exception):
    pass


def _check_the_fleet(tuner: Any, tuning_key: Any, configs: list[Any], benchmark: Callable[[], None]) -> bool:
    """Triton's method, with two things added: a loser adopts the winner, and only the kernel may raise.

    Triton itself raises where a key or config is not JSON, which the user never asked it to be.
    """
    own: list[Any] = []
    kernel_errors: list[Exception] = []

    def tune() -> None:
        try:
            benchmark()
        except Exception as error:
            kernel_errors.append(error)
            raise _MissError from None
        own.append(tuner.cache[tuning_key])

    def miss() -> None:
        raise _MissError

    with events.guarded(), suppress(_MissError):
        hit = _check_disk_cache(tuner, tuning_key, configs, tune)
        if not hit:
            _check_disk_cache(tuner, tuning_key, configs, miss)
        # The user's own object, which also proves that it is one of those offered.
        tuner.cache[tuning_key] = configs[configs.index(tuner.cache[tuning_key])]
        return bool(hit)
    if kernel_errors:
        raise kernel_errors[0]
    if own:
        tuner.cache[tuning_key] = own[0]
    else:
        tuner.cache.pop(tuning_key, None)
        benchmark()
    return False
