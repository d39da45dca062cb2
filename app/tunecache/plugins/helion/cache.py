"""Shares the best configs of Helion's kernels."""

import json
import math
import time
from contextlib import ExitStack, suppress
from functools import cache, wraps
from importlib import import_module
from importlib.metadata import version
from typing import Any

from helion import Config
from helion.autotuner import cache_classes
from helion.autotuner.base_cache import AutotuneCacheBase, should_skip_cache
from helion.autotuner.base_search import BaseSearch
from helion.autotuner.local_cache import LocalAutotuneCache
from helion.autotuner.remote_cache import RemoteAutotuneCache, RemoteCacheBackend

from ..common import compat, keys, reports, results
from ..common.keys import Key
from . import settings as helion_settings


class _Backend(RemoteCacheBackend):
    """The remote cache of one Helion search."""

    def __init__(self, helion_cache: Any) -> None:
        self.lost_race = False  # This is true if another config won over the last result that was put.
        self.tuning_seconds: float | None = None
        self.shareable = False
        self._cache = helion_cache
        self._name = helion_cache.kernel.kernel.name
        self._prefix = f"{self._name} {helion_cache.autotuner.settings.autotune_effort} "
        with reports.catch_errors():
            # Helion's own key leaves out most settings, so a short search would be mistaken for a full one.
            settings = helion_settings.changes(helion_cache.autotuner)
            if settings is None or keys.ADDRESS in repr(helion_cache.key):
                return
            self._prefix += "".join(f"{setting} " for setting in settings)
            self.shareable = True
            # A forced search never looks its key up, but must still learn the epoch before it begins.
            results.begin()

    def get(self, key: str) -> str | None:
        with reports.catch_errors():
            if self.shareable and (stored := results.look_up(full_key := self.full_key(key))):
                if not _is_usable(self._cache, stored.text):
                    reports.warn_unusable_result(stored.digest, self._name)
                    return None
                results.count_hit(full_key)
                return stored.text
        return None

    def put(self, key: str, data: str) -> None:
        if not self.shareable:
            return
        with reports.catch_errors():
            full_key = self.full_key(key)
            search = self._cache.autotuner
            if search._prepared and not math.isfinite(search.best_perf_so_far):
                reports.discard(full_key, self._name, "no config was measured")
                return
            self.lost_race = results.put(full_key, data, self.tuning_seconds) is not None

    def full_key(self, key: str) -> Key:
        return Key("helion", keys.gpu(), _version(), self._prefix + key)


def _is_usable(helion_cache: Any, result: str) -> bool:
    """Return whether the kernel accepts a config. Helion would find out only by failing the compilation."""
    try:
        config = Config.from_json(json.loads(result)["config"])
        helion_cache.kernel.config_spec.normalize(config)
    except Exception:
        return False
    return True


@cache
def _version() -> str:
    """Return the key's version. Helion's own key leaves out the releases that compile the kernel."""
    releases = [version("helion")]
    for package in ("torch", "triton"):
        with suppress(ImportError):
            releases.append(f"{package}-{import_module(package).__version__}")
    return ",".join(releases)


def install() -> None:
    compat.require_parameters(RemoteAutotuneCache.autotune, "self", "skip_cache")
    reports.watch_for_unshared_tuning(AutotuneCacheBase, "_run_autotune_trials", _kernel_name)
    # A list of `configs` is searched without a cache.
    reports.watch_for_unshared_tuning(BaseSearch, "autotune", _kernel_name)
    cache_classes["LocalAutotuneCache"] = _SharedCache  # This is the name of Helion's default cache.
    if benchmark_batch := getattr(BaseSearch, "benchmark_batch", None):  # Sharing works without it.

        @wraps(benchmark_batch)
        def report_and_benchmark(*arguments: Any, **options: Any) -> Any:
            results.report_progress()
            return benchmark_batch(*arguments, **options)

        BaseSearch.benchmark_batch = report_and_benchmark


def _kernel_name(search_or_cache: Any) -> str:
    """Return a name for a warning. A function tuned with `helion.autotuner.external` has none."""
    kernel = getattr(search_or_cache.kernel, "kernel", None)
    return str(getattr(kernel, "name", "a function that Helion tunes"))


class _LocalResultsInOutage(LocalAutotuneCache):
    """The fallback for a remote miss. Helion's own files survive a bump, so only an outage uses them."""

    def get(self) -> Any:
        return None if results.is_available() else super().get()


class _SharedCache(RemoteAutotuneCache, _LocalResultsInOutage):
    """Helion's cache, with tunecache as its source of results."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # RemoteAutotuneCache.__init__ would load the backend from a variable, which children would inherit.
        LocalAutotuneCache.__init__(self, *arguments, **options)
        self._backend = _Backend(self)

    def _search_policy_allows_cache_io(self) -> bool:
        return self._backend.shareable and super()._search_policy_allows_cache_io()

    def get(self) -> Any:
        with reports.catch_errors():
            return super().get()
        return None

    def _is_shared(self) -> bool:
        return self._search_policy_allows_cache_io() and not should_skip_cache()

    def _run_autotune_trials(self, *arguments: Any, **options: Any) -> Any:
        key = None
        with reports.catch_errors():
            if self._is_shared():
                key = self._backend.full_key(self.key.stable_hash())
        if key:
            reports.fail_if_frozen(key, self.kernel.kernel.name)
        started = time.monotonic()
        config = super()._run_autotune_trials(*arguments, **options)
        self._backend.tuning_seconds = time.monotonic() - started
        return config

    def autotune(self, *, skip_cache: bool = False) -> Any:
        """Tune, unless another process is tuning or was first. A forced search keeps its own result."""
        with ExitStack() as claim, reports.reported_by_plugin(self._is_shared()):
            with reports.catch_errors():
                if self._is_shared() and not skip_cache:
                    claim.enter_context(results.claim(self._backend.full_key(self.key.stable_hash())))
            config = super().autotune(skip_cache=skip_cache)
        if self._backend.lost_race and not skip_cache and self.get() is not None:
            return super().autotune()
        return config
