"""Shares compiled kernels, behind whichever cache manager the user has chosen."""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import compiler
from triton.runtime import cache

from ..common import artifacts, compat
from . import kernel_keys

ARTIFACT_NEEDS: compat.Needs = {
    compiler: ["get_cache_key(src, backend, backend_options, ...)", "get_cache_manager(key)"],
    compiler.CompiledKernel: ["self.hash", "self.metadata_group"],
    compiler.ASTSource: ["make_ir(self, target, options, codegen_fns, module_map, context)"],
    cache: ["FileCacheManager", "_base32"],
    type(knobs.compilation): ["knob_descriptors"],
}

_INDUCTORS_MODULES = "torch._inductor.runtime.compile_tasks."
# Triton hashes a kernel's source, backend and options just before it asks for the kernel's cache manager.
_inputs = ContextVar[tuple[Any, Any, Any] | None]("inputs", default=None)


class _Downloaded(dict[str, str]):
    """The paths of a downloaded kernel's files, by their names."""

    other_hash: str | None = None


class _Manager:
    """Stands in for the cache manager of one compile."""

    def __init__(self, own: Any, triton_hash: str, inputs: tuple[Any, Any, Any], skips_own: bool) -> None:
        self._own = own
        self._hash = triton_hash
        self._inputs = inputs
        self._skips_own = skips_own
        self._key: artifacts.Key | None = None
        self._started = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def get_group(self, filename: str) -> Any:
        own = self._own.get_group(filename)
        if own and filename in own and not self._skips_own:
            return own
        downloaded = None
        with artifacts.catch_errors():
            self._key = kernel_keys.key_of(self._hash, *self._inputs)
            downloaded = self._download(self._key, filename) if self._key else None
        self._started = time.monotonic()
        return downloaded if self._key else own

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        seconds = time.monotonic() - self._started
        if self._key:
            with artifacts.catch_errors():
                files = {name: Path(path) for name, path in group.items()}
                variant = kernel_keys.variant_of(
                    files[f"{filename.removesuffix('.json')}.source"].read_text()
                )
                artifacts.share(self._key, files, seconds=seconds, variant=variant)
        return self._own.put_group(filename, group)

    def _download(self, key: artifacts.Key, filename: str) -> _Downloaded | None:
        started = time.monotonic()
        source, backend, _ = self._inputs
        found = artifacts.find(key)
        # Triton reports an error in the kernel when it compiles it. An unreadable artifact is replaced.
        with suppress(Exception):
            variant = kernel_keys.variant_of(kernel_keys.make_first_ir(*self._inputs)) if found else None
            for artifact in (artifact for artifact in found if artifact.variant == variant):
                metadata = artifact.folder / filename
                binary = metadata.with_suffix(f".{backend.binary_ext}").read_bytes()
                if json.loads(metadata.read_bytes())["hash"] == self._hash and binary.startswith(b"\x7fELF"):
                    group = _Downloaded({path.name: str(path) for path in sorted(artifact.folder.iterdir())})
                    if _is_inductors(source):
                        group.other_hash = self._leave_for_inductor(binary, artifact)
                    artifacts.count_reuse(artifact, time.monotonic() - started)
                    return group
        return None

    def _leave_for_inductor(self, binary: bytes, artifact: artifacts.Artifact) -> str:
        """Write the binary where Inductor's fast launcher expects it, and return the hash that leads there.

        That is in Triton's own folder. The hash is this artifact's alone, so no job that has not been given
        the artifact, or a graph that contains it, can find the file.
        """
        other_hash = hashlib.sha256(f"{self._hash} {artifact.id}".encode()).hexdigest()
        source, backend, _ = self._inputs
        folder = cache.FileCacheManager(cache._base32(other_hash))
        folder.put(binary, f"{source.name}.{backend.binary_ext}")
        return other_hash


def install() -> None:
    compat.require(ARTIFACT_NEEDS)
    compiler.get_cache_key = _noting_inputs(compiler.get_cache_key)
    compiler.get_cache_manager = _sharing(compiler.get_cache_manager)
    compiler.CompiledKernel.__init__ = _with_other_hash(compiler.CompiledKernel.__init__)


def _noting_inputs(get_cache_key: Callable[..., str]) -> Callable[..., str]:
    @wraps(get_cache_key)
    def wrapper(src: Any, backend: Any, backend_options: Any, *more: Any, **options: Any) -> str:
        _inputs.set((src, backend, backend_options))
        return get_cache_key(src, backend, backend_options, *more, **options)

    return wrapper


def _sharing(get_cache_manager: Callable[[str], Any]) -> Callable[[str], Any]:
    @wraps(get_cache_manager)
    def wrapper(key: str) -> Any:
        own, inputs = get_cache_manager(key), _inputs.get()
        _inputs.set(None)
        status = artifacts.status()
        if inputs is None or not (status.loads or status.publishes) or _are_caches_disabled(inputs[0]):
            return own
        return _Manager(own, key, inputs, status.skips_own_cache)

    return wrapper


def _with_other_hash(initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def wrapper(self: Any, /, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        if isinstance(group := self.metadata_group, _Downloaded):
            # A Python without the plugins may unpickle the kernel, so it gets a plain dict.
            self.metadata_group, self.hash = dict(group), group.other_hash or self.hash

    return wrapper


def _is_inductors(source: Any) -> bool:
    return str(getattr(getattr(source, "fn", None), "__module__", "")).startswith(_INDUCTORS_MODULES)


def _are_caches_disabled(source: Any) -> bool:
    config = sys.modules.get("torch._inductor.config")
    return _is_inductors(source) and bool(getattr(config, "force_disable_caches", False))
