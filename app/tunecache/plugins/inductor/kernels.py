"""Shares the best configs of PyTorch Inductor's kernels, through hooks that PyTorch keeps private."""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import torch
from torch._inductor.codecache import get_hash
from torch._inductor.remote_cache import RemoteAutotuneCache, RemoteCacheBackend
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.runtime.triton_heuristics import (
    CachingAutotuner,
    StaticTritonCompileResult,
    TritonCompileResult,
)
from torch._inductor.triton_bundler import TritonBundler

from ..common import compat, keys, machine_errors, reports, results, settings_text
from ..common.keys import Key
from ..common.results import Stored
from . import configs as inductor_configs

# The methods with which Inductor chooses a config, each with the attribute that it sets on its result.
_STAGES = {
    "autotune_to_one_config": None,
    "_coordinate_descent_tuning": "found_by_coordesc",
    "_combo_sequential_autotune": "found_by_combo_autotune",
}
_OPTIONAL_STAGE = "_combo_sequential_autotune"  # PyTorch has it from 2.12.
_create = AutotuneCache.create
_read_best = AutotuneCache.read_best
_init = CachingAutotuner.__init__
_put_static_autotuner = TritonBundler.put_static_autotuner
_load_autotuners = TritonBundler.load_autotuners


class Backend(RemoteCacheBackend):
    """The remote cache of one kernel.

    Inductor creates one in the worker that compiles the kernel, and one in the process that times it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hit: tuple[Key, Stored] | None = None
        self.pending_write: tuple[Key, str] | None = None
        self.tuning_seconds: float | None = None  # This is the sum over the stages so far.
        with reports.catch_errors():
            # The timing process never looks a key up, but must still learn the epoch before it begins.
            results.begin()

    def _get(self, key: str) -> bytes | None:
        with reports.catch_errors():
            if stored := results.look_up(full_key := _key(key)):
                self.hit = full_key, stored
                return stored.text.encode()
        return None

    def _put(self, key: str, data: bytes) -> None:
        with reports.catch_errors():
            self.pending_write = _key(key), data.decode()
            self.submit()

    def submit(self) -> None:
        if self.pending_write:
            results.put_pending(*self.pending_write, self.tuning_seconds)

    def withdraw(self) -> None:
        if self.pending_write:
            results.withdraw_pending(self.pending_write[0])


def _backend_of(autotune_cache: Any) -> Backend | None:
    remote = autotune_cache and autotune_cache.remote_cache
    return remote[0].backend if remote and isinstance(remote[0].backend, Backend) else None


def _key(key: str) -> Key:
    """Return the full key.

    Listings show the start of a key, so the part that many kernels share goes last.
    """
    tuned = " ".join([*reversed(key.split("::")), *inductor_configs.benchmark_changes()])
    return Key("inductor", _device(), str(torch.__version__), tuned)


_device = cache(keys.visible_devices)


def install() -> None:
    compat.require_parameters(_create, "inductor_meta", "filename", "configs_hash")
    compat.require_parameters(_read_best, "self", "inductor_meta", "configs")
    compat.require_parameters(_put_static_autotuner, "key", "kernel")
    compat.require_parameters(_load_autotuners, "static_autotuners")
    methods = {
        name: _wrap_stage(getattr(CachingAutotuner, name), mark)
        for name, mark in _STAGES.items()
        if name != _OPTIONAL_STAGE or hasattr(CachingAutotuner, name)
    }
    for name in ("_precompile_config", "bench"):
        methods[name] = _recording_machine_errors(getattr(CachingAutotuner, name))
    methods["_make_launchers"] = _collecting_load_errors(CachingAutotuner._make_launchers)
    loaders = {
        compiled: _recording_machine_errors(compiled.make_launcher)
        for compiled in (StaticTritonCompileResult, TritonCompileResult)
    }
    if RemoteAutotuneCache.backend_override_cls is not None:
        reports.warn("the inductor plugin is off, since Inductor already has another remote cache backend.")
        return
    for name, method in methods.items():
        setattr(CachingAutotuner, name, method)
    for compiled, loader in loaders.items():
        compiled.make_launcher = loader
    CachingAutotuner.__init__ = _init_with_reset
    RemoteAutotuneCache.backend_override_cls = Backend
    AutotuneCache.create = staticmethod(_create_with_remote)
    AutotuneCache.read_best = _read_usable_config
    TritonBundler.put_static_autotuner = staticmethod(_bundle)
    TritonBundler.load_autotuners = staticmethod(_unbundle)


def _read_usable_config(autotune_cache: Any, inductor_meta: dict[str, Any], configs: list[Any]) -> Any:
    """Return the stored config if it is usable. Inductor would accept one that it could never have found."""
    if not (backend := _backend_of(autotune_cache)):
        return _read_best(autotune_cache, inductor_meta, configs)
    # Inductor's local files are read first and survive a bump, so they are used only in an outage.
    local_cache = autotune_cache.local_cache
    autotune_cache.local_cache = None
    try:
        config = _read_best(autotune_cache, inductor_meta, configs)
    finally:
        autotune_cache.local_cache = local_cache
    with reports.catch_errors():
        if not backend.hit:
            return None if results.is_available() else _read_best(autotune_cache, inductor_meta, configs)
        key, stored = backend.hit
        if config and (usable := inductor_configs.as_tuned(config, configs, inductor_meta)):
            results.count_hit(key)
            if local_cache:
                with suppress(OSError):
                    local_cache[0].put(local_cache[1], json.loads(stored.text))
            return usable
        reports.warn_unusable_result(stored.digest, inductor_meta.get("kernel_name", "a kernel"))
    return None


def _is_hit(kernel: Any) -> bool:
    return (kernel.autotune_cache_info or {}).get("autotune_cache_state") == "hit"


@wraps(_init)
def _init_with_reset(kernel: Any, /, *arguments: Any, **options: Any) -> None:
    _init(kernel, *arguments, **options)
    with reports.catch_errors():
        if kernel.reset_to_zero_arg_names and _is_hit(kernel):
            # This is set on the instance, so that other launches are not slowed. It survives a worker's
            # pickling.
            kernel.run = partial(_first_run, kernel)


def _first_run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
    """Clear a user kernel's `reset_to_zero` arguments, as tuning does. Inductor skips that on a hit."""
    if vars(kernel).pop("run", None):  # A caller may have kept this function for its later launches.
        kernel.reset_to_zero_args(*arguments, **options)
    return kernel.run(*arguments, **options)


def _recording_machine_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Record an error that this machine caused on the kernel or its binary. Inductor just skips the config.

    The record travels with the kernel when a compile worker returns it.
    """

    @wraps(method)
    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(kernel, *arguments, **options)
        except Exception as error:
            if reason := machine_errors.describe(error):
                kernel.tunecache_machine_error = reason
            raise

    return run


def _collecting_load_errors(make_launchers: Callable[..., Any]) -> Callable[..., Any]:
    """Record on the kernel that this machine could not load one of its binaries, as for lack of memory."""

    @wraps(make_launchers)
    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        binaries = list(kernel.compile_results)  # Inductor may drop those that fail.
        outcome = make_launchers(kernel, *arguments, **options)
        for binary in binaries:
            if reason := getattr(binary, "tunecache_machine_error", None):
                kernel.tunecache_machine_error = reason
        return outcome

    return run


def _wrap_stage(stage: Callable[..., Any], mark: str | None) -> Callable[..., Any]:
    """Wrap a tuning stage, so that a result is shared only after the stage, and a hit skips the stage."""

    @wraps(stage)
    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        backend = None
        with reports.catch_errors():
            backend = _backend_of(kernel.save_cache_hook and kernel.save_cache_hook.__self__)
            if backend and mark and _is_hit(kernel):
                # Inductor loses this attribute when a worker returns the kernel.
                setattr(arguments[0].config, mark, True)
                return arguments[0]
            if backend:
                # Inductor has already saved a result, but this stage may change it or be interrupted.
                backend.withdraw()
        started = time.monotonic()
        launcher = stage(kernel, *arguments, **options)
        with reports.catch_errors():
            seconds = time.monotonic() - started
            if backend:
                backend.tuning_seconds = (backend.tuning_seconds or 0) + seconds
                _submit_if_measured(kernel, launcher or kernel.launchers[0], backend, seconds)
            else:
                reports.report_unshared(kernel.fn.__name__, seconds)
        return launcher

    return run


def _submit_if_measured(kernel: Any, winner: Any, backend: Backend, seconds: float) -> None:
    """Submit the result if its config was timed. The result holds no timing, so only this process knows."""
    if not backend.pending_write:
        return
    backend.withdraw()
    key = backend.pending_write[0]
    name = kernel.fn.__name__
    timing = kernel.coordesc_tuner.lookup_in_cache(winner.config)
    if reason := getattr(kernel, "tunecache_machine_error", None):
        reports.discard(key, name, reason)
    elif timing is not None and math.isfinite(timing):
        backend.submit()
    elif "SPILLING" in str(getattr(kernel, "benchmark_failure_reasons", {}).get(winner)):
        # Inductor times no config that spills registers, on any machine.
        reports.report_unshared(name, seconds)
    else:
        reports.discard(key, name, "no config was measured")


def _create_with_remote(inductor_meta: dict[str, Any], filename: str, configs_hash: str) -> Any:
    """Create a kernel's cache with its remote part turned on, unless the user has turned it off."""
    if inductor_meta.get("autotune_remote_cache") is not False and inductor_meta.get("backend_hash"):
        inductor_meta = inductor_meta | {"autotune_remote_cache": True}
    created = _create(inductor_meta, filename, configs_hash)
    with reports.catch_errors():
        if created and created.remote_cache:
            remote, key = created.remote_cache
            name = inductor_meta.get("kernel_name", "kernel")
            if _backend_of(created) and (other_file := _file_on_first_gpu(Path(filename))):
                key = AutotuneCache._prepare_key(other_file)
            created.remote_cache = remote, f"{name} {key}"
    return created


def _file_on_first_gpu(path: Path) -> str | None:
    """Return the name that a kernel's file would have on GPU 0, if that differs. It is a hash of the code."""
    # Among GPUs of several models, only the index says which one the kernel is for.
    if " + " in _device() or not path.is_file():
        return None
    code = path.read_text(encoding="utf-8").strip()
    neutral_code = settings_text.without_gpu_index(code)
    return None if neutral_code == code else f"{get_hash(neutral_code)}.py"


# Inductor's graph cache stores kernels ready to launch, with the configs and caches that they had at the
# time. Tunable kernels are neither saved to it nor loaded from it, so they are loaded from source and looked
# up again.


def _bundle(key: str, kernel: Any) -> None:
    if not _is_tunable(kernel):
        _put_static_autotuner(key, kernel)


def _unbundle(static_autotuners: list[Any] | None) -> Any:
    return _load_autotuners(
        [
            autotuner
            for autotuner in static_autotuners or ()
            if not _is_tunable(getattr(autotuner, "kernel", None))
        ]
    )


def _is_tunable(kernel: Any) -> bool:
    return bool(getattr(kernel, "save_cache_hook", True))
