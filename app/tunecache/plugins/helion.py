"""Shares the best configs of Helion's kernels."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

from helion.autotuner import cache_classes
from helion.autotuner.local_cache import LocalAutotuneCache
from helion.autotuner.remote_cache import RemoteAutotuneCache, RemoteCacheBackend

from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.statistics import Group
from tunecache.formats import helion as kind
from tunecache.plugins import events, hooks, keys
from tunecache.plugins.fleet import the_fleet


class Backend(RemoteCacheBackend):
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.lost = False  # whether the last result put has lost to another config
        with events.guarded():
            # A forced search never asks, and must still know the epoch before it begins.
            the_fleet().prefetch(Group.of(_key("any")))

    def get(self, key: str) -> str | None:
        with events.guarded():
            return the_fleet().get(_key(self._prefix + key))
        return None

    def put(self, key: str, data: str) -> None:
        with events.guarded():
            written = the_fleet().put(_key(self._prefix + key), kind.read_result(data, Limits()))
            self.lost = written is not None and written.status == "conflict"


def _key(key: str) -> Key:
    return keys.key_for(kind.NAME, keys.current_device(), _releases(), key)


@cache
def _releases() -> str:
    """Helion's own key leaves out the releases that generate and compile the kernel."""
    releases = [version("helion")]
    for package in ("torch", "triton"):
        with suppress(ImportError):
            releases.append(f"{package}-{import_module(package).__version__}")
    return ",".join(releases)


def turn_on() -> None:
    hooks.require_parameters(RemoteAutotuneCache.autotune, "self", "skip_cache")
    cache_classes["LocalAutotuneCache"] = _FleetCache  # the name of the default


class _NoLocalResults(LocalAutotuneCache):
    """What Helion falls back on after a remote miss. Its files would outlive a bump."""

    def get(self) -> None:
        return None


class _FleetCache(RemoteAutotuneCache, _NoLocalResults):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The remote cache's own would load a backend by a variable, which children would inherit.
        LocalAutotuneCache.__init__(self, *arguments, **options)
        # Helion's key leaves the effort out, so a quick search would stand for a full one.
        self._backend = Backend(f"{self.kernel.kernel.name} {self.autotuner.settings.autotune_effort} ")

    def _search_policy_allows_cache_io(self) -> bool:
        return keys.ADDRESS not in repr(self.key) and super()._search_policy_allows_cache_io()

    def get(self) -> Any:
        with events.guarded():
            return super().get()
        return None

    def autotune(self, *, skip_cache: bool = False) -> Any:
        """A search that lost the race takes the winner, unless the user has forced it."""
        config = super().autotune(skip_cache=skip_cache)
        if self._backend.lost and not skip_cache and self.get() is not None:
            return super().autotune()
        return config
