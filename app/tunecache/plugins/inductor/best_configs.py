"""Reads the best config of one of Inductor's kernels from the cache, and captures the one that it saves.

Inductor still writes its own caches, local and remote. They survive a bump, so only an outage reads them.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch._inductor import codecache
from torch._inductor.runtime.autotune_cache import AutotuneCache

from ..common import compat, keys, reports, results
from ..common.keys import Key
from . import benchmarks, sources
from . import configs as inductor_configs

NEEDS: compat.Needs = {
    AutotuneCache: [
        "create(inductor_meta, filename, configs_hash)",
        "read_best(self, inductor_meta, configs)",
        "save",
        "_prepare_key(filename)",
        "self.configs_hash",
        "self.local_cache",
        "self.remote_cache",
    ],
    codecache: ["get_hash", "torch_key"],
}

_create = AutotuneCache.create
_read_best = AutotuneCache.read_best
_save = AutotuneCache.save
_device = cache(keys.visible_devices)


def shared_cache(kernel: Any) -> Any:
    """Return a kernel's `AutotuneCache` if its result can be shared, or else None."""
    autotune_cache = getattr(kernel.save_cache_hook, "__self__", None)
    return autotune_cache if hasattr(autotune_cache, "tunecache_kernel") else None


def key(autotune_cache: Any) -> Key:
    tuned = " ".join([autotune_cache.tunecache_kernel, *benchmarks.changed_settings()])
    return Key("inductor", _device(), str(torch.__version__), tuned)


def saved_result(autotune_cache: Any) -> str | None:
    """Return the result that Inductor has saved last."""
    return getattr(autotune_cache, "tunecache_result", None)


@wraps(_create)
def create(inductor_meta: dict[str, Any], filename: str, configs_hash: str) -> Any:
    """Create a kernel's cache, and name its kernel unless the user has turned the remote cache off."""
    created = _create(inductor_meta, filename, configs_hash)
    with reports.catch_errors():
        if inductor_meta.get("autotune_remote_cache") is not False and inductor_meta.get("backend_hash"):
            kernel = _describe(inductor_meta, Path(filename), configs_hash)
            created = created or AutotuneCache(configs_hash)
            # This travels with the kernel when a compile worker returns it.
            created.tunecache_kernel = kernel
    return created


def _describe(inductor_meta: dict[str, Any], path: Path, configs_hash: str) -> str:
    """Return the parts of Inductor's own remote key. Listings show the start, so the common part is last."""
    # Stored entries have these constants in their keys.
    build = f"{codecache.torch_key().hex()}{inductor_meta['backend_hash']}"
    search = hashlib.sha256(f"{build}{configs_hash}autotune-best-config-v2".encode()).hexdigest()
    code = AutotuneCache._prepare_key(_neutral_file_name(path))
    return f"{inductor_meta.get('kernel_name', 'kernel')} {code}:c1 pt2:{search}"


def _neutral_file_name(path: Path) -> str:
    """Return a name for a kernel's file that like machines agree on. Inductor's is a hash of the code."""
    if not path.is_file():
        return path.name
    code = path.read_text(encoding="utf-8").strip()
    # Among GPUs of several models, only the index says which one the kernel is for.
    neutral = sources.with_default_storage(code) if " + " in _device() else sources.neutral(code)
    return path.name if neutral == code else f"{codecache.get_hash(neutral)}.py"


@wraps(_read_best)
def read_best(autotune_cache: Any, inductor_meta: dict[str, Any], configs: list[Any]) -> Any:
    """Return the stored config if it is usable. Inductor would accept one that it could never have found."""
    if hasattr(autotune_cache, "tunecache_kernel"):
        with reports.catch_errors():
            if stored := results.look_up(full_key := key(autotune_cache)):
                config = _load(autotune_cache, stored.text, inductor_meta, configs)
                if config:
                    results.count_hit(full_key)
                else:
                    reports.warn_unusable_result(stored.digest, inductor_meta.get("kernel_name", "a kernel"))
                return config
            if results.is_available():
                return None
    return _read_best(autotune_cache, inductor_meta, configs)


def _load(autotune_cache: Any, result: str, inductor_meta: dict[str, Any], configs: list[Any]) -> Any:
    def read(fields: dict[str, Any], meta: dict[str, Any]) -> Any:
        source = SimpleNamespace(get=lambda _: fields)
        return _read_best(replace(autotune_cache, local_cache=None, remote_cache=(source, "")), meta, configs)

    # PyTorch 2.11 adds configs with a smaller reduction block, but loads those only as results of a descent.
    config = read(json.loads(result), inductor_meta) or read(
        json.loads(result) | {"found_by_coordesc": True}, {"coordinate_descent_tuning": True}
    )
    usable = config and inductor_configs.as_tuned(config, configs, inductor_meta)
    if usable and autotune_cache.local_cache:
        local_cache, path = autotune_cache.local_cache
        with suppress(OSError):
            local_cache.put(path, json.loads(result))
    return usable


@wraps(_save)
def save(autotune_cache: Any, *arguments: Any, **options: Any) -> None:
    _save(autotune_cache, *arguments, **options)
    if hasattr(autotune_cache, "tunecache_kernel"):
        with reports.catch_errors():
            saved: dict[str, object] = {}
            sink = SimpleNamespace(put=lambda _, result: saved.update(result))
            _save(AutotuneCache(autotune_cache.configs_hash, remote_cache=(sink, "")), *arguments, **options)
            autotune_cache.tunecache_result = json.dumps(saved)
