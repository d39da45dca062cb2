"""Shares the timings of `@triton.autotune`."""

import base64
import inspect
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import triton
from triton.runtime import autotuner
from triton.runtime.autotuner import Autotuner

from ..common import compat, keys, reports, results
from ..common.keys import Key
from .search import KeyParts, Search, Timings, fastest

NEEDS: compat.Needs = {
    triton: ["Config", "JITFunction", "knobs"],
    autotuner: ["get_cache_manager"],
    Autotuner: [
        *("check_disk_cache(self, tuning_key, configs, bench_fn)", "_bench", "do_bench"),
        *("self.cache_results", "self.cache", "self.configs_timings", "self.nargs", "self.arg_names"),
        *("self.fn", "self.base_fn", "self._do_bench", "self.num_warmups", "self.num_reps"),
        *("self.use_cuda_graph", "self.pre_hook", "self.post_hook"),
        *("self.user_defined_pre_hook", "self.user_defined_post_hook"),
    ],
    triton.Config: ["all_kwargs", "self.kwargs", "self.pre_hook", "self.ir_override"],
    type(triton.knobs.autotuning): ["cache"],
    type(triton.knobs.compilation): ["override"],
    type(triton.knobs.runtime): ["interpret", "debug"],
}

_SUFFIX = ".autotune.json"
_check_disk_cache = Autotuner.check_disk_cache


def install() -> None:
    compat.require(NEEDS)
    knobs = triton.knobs
    is_wanted = knobs.autotuning.cache or "TRITON_CACHE_AUTOTUNING" not in os.environ
    reports.watch_for_unshared_tuning(Autotuner, "_bench", lambda tuner: tuner.base_fn.__name__)
    if is_wanted:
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
    key = None
    with ExitStack() as claims:
        with reports.catch_errors():
            search = Search(tuner, tuning_key, configs, bench_fn)
            if search.can_share():
                key, timings = search.find(partial(_key_from_triton, search), claims)
        if key is None:
            claims.close()
            return _run_without_tunecache(tuner, tuning_key, configs, bench_fn)
        if timings is None:
            reports.fail_if_frozen(key, search.name)
            hit = _tune(search, key)
        else:
            hit = True
            results.count_hit(key)
            search.tuner.bench_time = 0.0
            _adopt(search, timings)
    search.finish()
    return hit


def _tune(search: Search, key: Key) -> bool:
    """Find the winner of a key that missed, and return whether that was possible without timing."""
    with search.turns.take(), reports.reported_by_plugin(True):
        if search.tuning_key in search.tuner.cache:  # The thread before this one has tuned it.
            search.prepare_first_launch(search.tuner.cache[search.tuning_key])
            return True
        started = time.monotonic()
        if results.is_available():
            search.benchmark()
            _save_to_own_cache(search)
        elif _run_without_tunecache(search.tuner, search.tuning_key, search.configs, search.benchmark):
            return True
        winner = None
        with reports.catch_errors():
            stored_first = search.share(key, time.monotonic() - started)
            winner = stored_first if stored_first and search.fits(fastest(stored_first)) else None
        if winner:
            _adopt(search, winner)
    return False


def _adopt(search: Search, timings: Timings) -> None:
    search.prepare_first_launch(fastest(timings))
    search.tuner.cache[search.tuning_key] = fastest(timings)
    search.tuner.configs_timings = timings
    _save_to_own_cache(search)


def _run_without_tunecache(
    tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]
) -> bool:
    """Do what Triton would do by itself, and return whether its own cache hit."""
    if not _asks_for_own_cache(tuner):
        bench_fn()
        return False
    return bool(_check_disk_cache(tuner, tuning_key, configs, bench_fn))


def _own_lookup_with(get_cache_manager: Callable[[str], Any]) -> Callable[..., Any]:
    """Return Triton's `check_disk_cache` with another cache manager.

    Only this copy of the function sees it, so the user's manager still serves every other file and thread.
    """
    lookup = inspect.unwrap(_check_disk_cache)
    return FunctionType(lookup.__code__, lookup.__globals__ | {"get_cache_manager": get_cache_manager})


def _save_to_own_cache(search: Search) -> None:
    """Write Triton's own file, which serves the kernel offline and in an outage."""

    def always_missing(key: str) -> Any:
        return SimpleNamespace(get_file=lambda filename: None, put=autotuner.get_cache_manager(key).put)

    if _asks_for_own_cache(search.tuner):
        with suppress(Exception):  # Not every key can be written as JSON, and a user's manager may be down.
            _own_lookup_with(always_missing)(search.tuner, search.tuning_key, search.configs, lambda: None)


class _HashFoundError(Exception):
    """Stops Triton's cache lookup once it has computed the file name and the hash."""


def _key_from_triton(search: Search, parts: KeyParts) -> Key:
    """Return a key with Triton's own hash.

    Triton computes the hash in the middle of its lookup, which is stopped there since it would misread some
    configs.
    """

    def stop(key: str, filename: str) -> None:
        raise _HashFoundError(filename, base64.b32encode(bytes.fromhex(key)).decode().rstrip("="))

    lookup = _own_lookup_with(lambda key: SimpleNamespace(get_file=partial(stop, key)))
    scratch = SimpleNamespace(fn=search.tuner.fn, cache={})
    try:
        lookup(scratch, parts or ("",), search.plain_configs, lambda: None)
    except _HashFoundError as found:
        filename, triton_hash = found.args
        tuned = f"{filename.removesuffix(_SUFFIX)}({', '.join(parts)}) {triton_hash}"
        return Key("triton", keys.gpu(), triton.__version__, tuned)
    raise TypeError("Triton's lookup no longer asks its cache manager for a file")
