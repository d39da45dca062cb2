"""Shares the best configs of Helion's kernels."""

import json
import math
import time
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from helion import Config
from helion.autotuner import LFBOTreeSearch, cache_classes
from helion.autotuner.base_cache import AutotuneCacheBase, CacheKeyBase, should_skip_cache
from helion.autotuner.base_search import BaseSearch
from helion.autotuner.config_spec import ConfigSpec
from helion.autotuner.local_cache import LocalAutotuneCache

from ..common import compat, connection, keys, reports, results
from ..common.keys import Key
from . import failures
from . import settings as helion_settings

NEEDS: compat.Needs = {
    **failures.NEEDS,
    AutotuneCacheBase: [
        "autotune(self, skip_cache)",
        "_run_autotune_trials",
        "self.autotuner",
        "self.kernel",
    ],
    LocalAutotuneCache: ["get(self)", "put(self, config)", "_get_local_cache_path(self)", "self.key"],
    CacheKeyBase: ["stable_hash(self)"],
    BaseSearch: [*failures.NEEDS[BaseSearch], "autotune", "self._prepared", "self.best_perf_so_far"],
    LFBOTreeSearch: ["get_kwargs_from_profile(profile, settings)"],
    Config: ["from_json", "to_json"],
    ConfigSpec: ["normalize"],
}


def install() -> None:
    compat.require(NEEDS)
    failures.install()
    reports.watch_for_unshared_tuning(AutotuneCacheBase, "_run_autotune_trials", _kernel_name)
    # A list of `configs` is searched without a cache.
    reports.watch_for_unshared_tuning(BaseSearch, "autotune", _kernel_name)
    cache_classes["LocalAutotuneCache"] = _SharedCache  # This is the name of Helion's default cache.


def _kernel_name(search_or_cache: Any) -> str:
    """Return a name for a warning. A function tuned with `helion.autotuner.external` has none."""
    kernel = getattr(search_or_cache.kernel, "kernel", None)
    return str(getattr(kernel, "name", "a function that Helion tunes"))


@cache
def _version() -> str:
    """Return the key's version. Helion's own key leaves out the releases that compile the kernel."""
    releases = [version("helion")]
    for package in ("torch", "triton"):
        with suppress(ImportError):
            releases.append(f"{package}-{import_module(package).__version__}")
    return ",".join(releases)


def _key(helion_cache: Any) -> Key | None:
    """Return a search's key, or None if it cannot be shared."""
    search = helion_cache.autotuner
    # From 1.5, Helion itself refuses to cache some searches.
    if should_skip_cache() or not getattr(search, "_search_policy_cacheable", True):
        return None
    # Helion's own key leaves out most settings, so a short search would be mistaken for a full one.
    settings = helion_settings.changes(search)
    if settings is None or keys.ADDRESS in repr(helion_cache.key):
        return None
    # A forced search never looks its key up, but must still learn the epoch before it begins.
    results.begin()
    name, effort = _kernel_name(helion_cache), search.settings.autotune_effort
    tuned = " ".join([name, effort, *settings, helion_cache.key.stable_hash()])
    return Key("helion", keys.gpu(helion_cache.kernel.env.device.index), _version(), tuned)


class _SharedCache(LocalAutotuneCache):
    """The cache of one Helion search. If that cannot be shared, this behaves as Helion's own cache."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._shared_key: Key | None = None
        self._failures: list[str] = []
        self._tuning_seconds: float | None = None
        self._epoch: str | None = None  # The search began in this epoch.
        self._lost_race = False
        with reports.catch_errors():
            self._shared_key = _key(self)

    def autotune(self, *, skip_cache: bool = False) -> Any:
        """Tune, unless another process is tuning or was first. A forced search keeps its own result."""
        with ExitStack() as claim, reports.reported_by_plugin(self._shared_key is not None):
            if self._shared_key and not skip_cache:
                with reports.catch_errors():
                    claim.enter_context(results.claim(self._shared_key))
            config = super().autotune(skip_cache=skip_cache)
        if self._lost_race and not skip_cache and self.get() is not None:
            return super().autotune()
        return config

    def get(self) -> Any:
        if key := self._shared_key:
            with reports.catch_errors():
                if (config := self._shared_config(key)) is not None:
                    return config
                # Helion's own files survive a bump, so they are read only in an outage.
                if results.is_available():
                    return self._withheld_config(key)
        return super().get()

    def put(self, config: Any) -> None:
        if (key := self._shared_key) is None:
            super().put(config)
            return
        with reports.catch_errors():
            result = self._save(config)
            search = self.autotuner
            if search._prepared and not math.isfinite(search.best_perf_so_far):
                reports.discard(key, _kernel_name(self), "no config was measured")
            elif self._failures:
                reports.discard(key, _kernel_name(self), self._failures[0])
                with suppress(OSError):
                    self._withheld_path().write_text(json.dumps([key, self._epoch, result]))
            else:
                self._lost_race = results.put(key, result, self._tuning_seconds) is not None

    def _run_autotune_trials(self, *arguments: Any, **options: Any) -> Any:
        if self._shared_key:
            reports.fail_if_frozen(self._shared_key, _kernel_name(self))
            with reports.catch_errors():
                self._epoch = results.epoch()
        started = time.monotonic()
        with failures.collected_in(self._failures):
            config = super()._run_autotune_trials(*arguments, **options)
        self._tuning_seconds = time.monotonic() - started
        return config

    def _shared_config(self, key: Key) -> Any:
        if not (stored := results.look_up(key)):
            return None
        if (config := self._read(stored.text)) is None:
            reports.warn_unusable_result(stored.digest, _kernel_name(self))
            return None
        results.count_hit(key)
        self._save(config)
        return config

    def _withheld_config(self, key: Key) -> Any:
        """Return what this machine has found and not shared, unless entries were invalidated since.

        A search takes minutes, and its failure may recur, so without this every process would repeat it.
        """
        job = connection.config()
        if not (job.warm or job.check_option):
            with suppress(OSError, ValueError):
                saved_key, epoch, result = json.loads(self._withheld_path().read_text())
                if Key(*saved_key) == key and epoch == results.epoch():
                    return self._read(result)
        return None

    def _withheld_path(self) -> Path:
        return Path(self._get_local_cache_path()).with_suffix(".withheld")

    def _read(self, result: str) -> Any:
        """Return a result's config if the kernel accepts it. Helion would just fail to compile another."""
        try:
            record = json.loads(result)
            self.kernel.config_spec.normalize(Config.from_json(record["config"]))
            config = Config.from_json(record["config"])
            if hasattr(self, "_validate_config_policy"):  # Helion 1.4 has neither of these checks.
                self._validate_config_policy(record)
            return config if not hasattr(self, "_can_reuse") or self._can_reuse(config) else None
        except Exception:
            return None

    def _save(self, config: Any) -> str:
        """Write Helion's own file if that is possible, and return the result to share."""
        text, record = config.to_json(), {}
        with suppress(OSError):
            super().put(config)
            record = json.loads(self._get_local_cache_path().read_text())
        # A search with other settings has the same file, and may have just replaced it.
        return json.dumps(record | {"config": text}, indent=2)
