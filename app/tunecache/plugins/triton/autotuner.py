"""Shares the timings of `@triton.autotune`. Compiled kernels stay in Triton's own directory."""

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

from ..common import compat, keys, reports, results
from ..common.keys import Key
from .search import KeyParts, Search, fastest

_SUFFIX = ".autotune.json"
_check_disk_cache = Autotuner.check_disk_cache
# This says why the plugin is calling Triton's own `check_disk_cache`, and so what the cache manager must do.
_purpose = ContextVar[Literal["hash", "save"] | None]("purpose", default=None)


class _CacheManager(FileCacheManager):
    """Triton's file cache, which gives up its hash and hides its timings when the plugin asks it to."""

    def get_file(self, filename: str) -> Any:
        if _purpose.get() == "hash":
            raise _HashFoundError(filename, self.key)
        return None if _purpose.get() == "save" else super().get_file(filename)


def install() -> None:
    knobs = triton.knobs
    compat.require_parameters(_check_disk_cache, "self", "tuning_key", "configs", "bench_fn")
    reports.watch_for_unshared_tuning(Autotuner, "_bench", lambda tuner: tuner.base_fn.__name__)
    if os.environ.get("TRITON_CACHE_MANAGER"):
        reports.warn("the triton plugin is off, since TRITON_CACHE_MANAGER is set.")
    elif knobs.autotuning.cache or "TRITON_CACHE_AUTOTUNING" not in os.environ:
        # This setting is kept out of the environment. A child process gets it from its own plugin.
        propagate = knobs.propagate_env
        knobs.propagate_env = False
        knobs.cache.manager_class = _CacheManager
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
                parts = search.key_parts(parts)
                must_tune = claim.enter_context(results.claim(key_of(parts)))
                key, timings = search.find(parts, key_of)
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
    return bool(_check_disk_cache(tuner, tuning_key, configs, bench_fn))


@contextmanager
def _calling_triton(purpose: Literal["hash", "save"]) -> Iterator[None]:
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
    tuned = f"{filename.removesuffix(_SUFFIX)}({', '.join(parts)}) {triton_hash}"
    return Key("triton", keys.gpu(), triton.__version__, tuned)
