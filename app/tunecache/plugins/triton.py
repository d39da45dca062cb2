"""Shares the timings of `@triton.autotune`. Compiled kernels stay in Triton's own directory."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import FileCacheManager

from . import compat, connection, keys, reports, results
from .keys import Key
from .triton_search import KeyParts, Search, fastest

_SUFFIX = ".autotune.json"
_check_disk_cache = Autotuner.check_disk_cache
# This says why the plugin is calling Triton's own `check_disk_cache`, and so what the cache manager must do.
_purpose = ContextVar[Literal["hash", "save", "local"] | None]("purpose", default=None)


class CacheManager(FileCacheManager):
    """Triton's file cache, except that autotune timings come from tunecache and go to it."""

    _share: Callable[[], object] | None = None

    def get_file(self, filename: str) -> Any:
        """Return a cached file.

        Local timings may be stale or for another GPU, so they are used only in an outage.
        """
        if not filename.endswith(_SUFFIX) or _purpose.get() == "local":
            return super().get_file(filename)
        if _purpose.get() == "hash":
            raise _HashFoundError(filename, self.key)
        if _purpose.get() == "save":
            return None
        # The rest is for TRITON_CACHE_MANAGER without the plugin, where Triton reads the file itself.
        path = None
        with reports.catch_errors():
            if not (caller := compat.locals_of_caller("check_disk_cache", Autotuner)):
                raise TypeError("Triton no longer reads timings in check_disk_cache")
            search = Search(caller["self"], caller["configs"], caller["bench_fn"])
            if not (search.can_share(()) and all(map(_survives_json, caller["configs"]))):
                if connection.config().frozen:
                    reports.report_unshared(search.name, 0.0)
                return None
            key, timings = search.find((), partial(_key, filename, self.key), check_fit=False)
            if not timings:
                self._share = partial(search.share, key, caller["tuning_key"], time.monotonic())
                return None if results.is_available() else super().get_file(filename)
            pairs = [(vars(config), timing) for config, timing in timings.items()]
            path = super().put(json.dumps({"configs_timings": pairs}), filename, binary=False)
            results.count_hit(key)
        if path and caller and timings:
            caller["self"].bench_time = 0.0
            search.prepare_first_launch(fastest(timings))
        return path

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        if self._share and filename.endswith(_SUFFIX):
            with reports.catch_errors():
                self._share()
        return super().put(data, filename, binary)


def _survives_json(config: Any) -> bool:
    """Return whether Triton would build the same object from its file."""
    return (
        type(config) is triton.Config
        and vars(config).keys() == vars(triton.Config({})).keys()
        and all(type(value) in (bool, int, float, str, type(None)) for value in config.kwargs.values())
    )


def install() -> None:
    knobs = triton.knobs
    compat.require_parameters(_check_disk_cache, "self", "tuning_key", "configs", "bench_fn")
    reports.watch_for_unshared_tuning(Autotuner, "_bench", lambda tuner: tuner.base_fn.__name__)
    if os.environ.get("TRITON_CACHE_MANAGER", "").partition(":")[0] not in ("", "tunecache.plugins.triton"):
        reports.warn("the triton plugin is off, since TRITON_CACHE_MANAGER is set.")
    elif knobs.autotuning.cache or "TRITON_CACHE_AUTOTUNING" not in os.environ:
        # This setting is kept out of the environment. A child process gets it from its own plugin.
        propagate = knobs.propagate_env
        knobs.propagate_env = False
        knobs.cache.manager_class = CacheManager
        knobs.propagate_env = propagate
        Autotuner.check_disk_cache = _check_remote_cache
        # A property also reaches the kernels that were defined before `tunecache.enable()`.
        Autotuner.cache_results = property(
            lambda tuner: not knobs.runtime.interpret,
            lambda tuner, value: vars(tuner).update(cache_results=value),
        )


def _asks_for_own_cache(tuner: Any) -> bool:
    """Return whether Triton would keep this kernel's timings on disk without tunecache."""
    return bool(vars(tuner).get("cache_results"))


def _check_remote_cache(
    tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]
) -> bool:
    """Replace `Autotuner.check_disk_cache`, and return whether the lookup hit.

    This also runs for kernels whose authors never turned caching on, so only the kernel itself and `--frozen`
    may raise an error.
    """
    key = timings = None
    with ExitStack() as claim:
        with reports.catch_errors():
            search = Search(tuner, configs, bench_fn)
            if search.can_share(parts := tuple(map(repr, tuning_key))):
                key_of = partial(_key_from_triton, tuner, search)
                must_tune = claim.enter_context(results.claim(key_of(parts)))
                key, timings = search.find(parts, key_of, check_fit=True, constants=search.constants())
                timings = None if must_tune else timings
        if key is None:
            return _run_without_tunecache(tuner, tuning_key, configs, bench_fn)
        hit = timings is not None
        if hit:
            results.count_hit(key)
            tuner.bench_time = 0.0
        else:
            reports.fail_if_frozen(key, search.name)
            started = time.monotonic()
            with reports.reported_by_plugin(True):
                if results.is_available():
                    bench_fn()
                elif _run_without_tunecache(tuner, tuning_key, configs, bench_fn):
                    return True
            with reports.catch_errors():
                winner = search.share(key, tuning_key, started)
                timings = winner if winner and search.fits(fastest(winner)) else None
    if timings:
        search.prepare_first_launch(fastest(timings))
        tuner.cache[tuning_key] = fastest(timings)
        tuner.configs_timings = timings
    if _asks_for_own_cache(tuner):
        # Triton's own file serves the kernel offline and in an outage. Not every key can be written as JSON.
        with suppress(OSError, TypeError), _calling_triton("save"):
            _check_disk_cache(tuner, tuning_key, configs, lambda: None)
    return hit


def _run_without_tunecache(
    tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]
) -> bool:
    """Do what Triton would do by itself, and return whether its own cache hit."""
    if not _asks_for_own_cache(tuner):
        bench_fn()
        return False
    with _calling_triton("local"):
        return bool(_check_disk_cache(tuner, tuning_key, configs, bench_fn))


@contextmanager
def _calling_triton(purpose: Literal["hash", "save", "local"]) -> Iterator[None]:
    token = _purpose.set(purpose)
    try:
        yield
    finally:
        _purpose.reset(token)


class _HashFoundError(Exception):
    """Stops Triton's cache lookup once it has computed the file name and the hash."""


def _key_from_triton(tuner: Any, search: Search, parts: KeyParts) -> Key:
    """Return a key with Triton's own hash.

    Triton computes the hash in the middle of its lookup, which is stopped there since it would misread some
    configs.
    """

    def manager_was_replaced() -> None:
        raise TypeError("Triton's cache manager was replaced after the plugin had set it")

    try:
        with _calling_triton("hash"):
            scratch = SimpleNamespace(fn=tuner.fn, cache={})
            _check_disk_cache(scratch, parts or ("",), search.plain_configs, manager_was_replaced)
        manager_was_replaced()
    except _HashFoundError as stop:
        filename, triton_hash = stop.args
    return _key(filename, triton_hash, parts)


def _key(filename: str, triton_hash: str, parts: KeyParts) -> Key:
    tuned = f"{filename.removesuffix(_SUFFIX)}({', '.join(parts)}) {triton_hash}"
    return Key("triton", keys.gpu(), triton.__version__, tuned)
