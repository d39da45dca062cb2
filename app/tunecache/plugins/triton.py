"""Shares the timings of `@triton.autotune`. Compiled kernels stay in Triton's own directory."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import FileCacheManager
from triton.runtime.errors import OutOfResources, PTXASError

from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.formats import triton as kind
from tunecache.plugins import events, hooks, keys
from tunecache.plugins.fleet import the_fleet

_SUFFIX = ".autotune.json"
_check_disk_cache = Autotuner.check_disk_cache
_whole = ContextVar[tuple[str, ...]]("whole key", default=())  # for people: the manager gets only its hash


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
        tuned = f"{filename.removesuffix(_SUFFIX)}({', '.join(_whole.get())}) {self.key}"
        return keys.key_for(kind.NAME, keys.current_device(), triton.__version__, tuned)


def turn_on() -> None:
    knobs = triton.knobs
    hooks.require_parameters(_check_disk_cache, "self", "tuning_key", "configs", "bench_fn")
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


def _check_the_fleet(tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]) -> bool:
    """Triton's method, made safe for kernels whose authors never turned it on: only the kernel may raise."""
    own: list[Any] = []
    kernel_errors: list[Exception] = []

    def tune() -> None:
        try:
            bench_fn()
        except Exception as error:
            kernel_errors.append(error)
            raise _MissError from None
        own.append(tuner.cache[tuning_key])

    with events.guarded(), suppress(_MissError):
        call = inspect.getclosurevars(bench_fn).nonlocals  # The method is not given the launch's arguments.
        key = _whole_key(tuner, tuning_key, call["kwargs"])
        shareable = _can_share(key, configs)
        if not shareable and events.briefing().frozen:
            events.warn(f"{tuner.base_fn.__name__} cannot be shared, so it is tuned in spite of --frozen.")
        for _ in configs if shareable else ():
            if not _ask(tuner, key, configs, tune):
                _ask(tuner, key, configs, _miss)  # The winner may be another's.
            # The user's own object, which also proves that it is one of those offered.
            chosen = configs[configs.index(tuner.cache.pop(key))]
            if _fits(tuner, chosen, call["args"], call["kwargs"]):
                tuner.cache[tuning_key] = chosen
                return not own
            if own:
                break
            key += (f"not {chosen}",)
    if kernel_errors:
        raise kernel_errors[0]
    if not own:
        bench_fn()
    return False


def _ask(tuner: Any, key: tuple[str, ...], configs: list[Any], on_miss: Callable[[], None]) -> Any:
    before = _whole.set(key)
    try:
        return _check_disk_cache(tuner, key, configs, on_miss)
    finally:
        _whole.reset(before)


def _miss() -> None:
    raise _MissError


def _whole_key(tuner: Any, tuning_key: Any, keywords: dict[str, Any]) -> tuple[str, ...]:
    """A constant that a kernel leaves out of its `key` may be the same in one process, but not in a fleet."""
    kernel = tuner.fn
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    given = tuner.nargs | keywords
    constants = (each.name for each in kernel.params if each.is_constexpr and each.name in given)
    return (*map(repr, tuning_key), *(f"{name}={given[name]!r}" for name in constants))


def _can_share(key: tuple[str, ...], configs: list[Any]) -> bool:
    """Triton would store the rest too, and then never find them or fail to read them."""
    return not any(keys.ADDRESS in part for part in key) and all(
        not each.pre_hook
        and all(isinstance(value, int | float | str | None) for value in each.kwargs.values())
        for each in configs
    )


def _fits(tuner: Any, config: Any, arguments: Any, keywords: dict[str, Any]) -> bool:
    """It may not, where a heuristic makes a constant of another argument. The launch reuses this compile."""
    try:
        compiled = tuner.fn.run(*arguments, **keywords | config.all_kwargs() | {"warmup": True})
        if compiled is not None and not keywords.get("warmup"):
            compiled.run  # noqa: B018 - Loads it, which checks its needs against the GPU.
    except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
        return False
    return True
