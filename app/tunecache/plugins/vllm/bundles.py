"""Loads and shares the bundles in which vLLM saves each rank's compiled model, and checks vLLM's own.

A downloaded bundle is loaded from the job's private folder, and vLLM does not save what it has loaded.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from torch._dynamo.aot_compile import AOTCompiledFunction
from torch._functorch._aot_autograd import aot_autograd_result
from torch._inductor import codecache
from torch._inductor.standalone_compile import AOTCompiledArtifact
from vllm import envs
from vllm.compilation import backends, decorators

from ..common import artifacts, compat, settings_text
from ..inductor import choices as inductor_choices
from ..inductor import graph_clock, graphs, shared_graphs
from . import bundle_keys, marks, ranks

NEEDS: compat.Needs = {
    decorators: ["_try_load_aot_compiled_fn(model, aot_compilation_path)"],
    backends.CompilerManager: ["load"],
    envs: ["VLLM_USE_MEGA_AOT_ARTIFACT"],
    AOTCompiledFunction: ["save_compiled_function(self, path, ...)", "source_info"],
    AOTCompiledArtifact: ["serialize(self)", "self.inner_fn"],
    aot_autograd_result: ["deserialize_bundled_cache_entry(entry)"],
}

_BUNDLE, _SOURCES = "model", "sources.json"
_load = decorators._try_load_aot_compiled_fn
_load_piece = backends.CompilerManager.load
_save = AOTCompiledFunction.save_compiled_function
_serialize = AOTCompiledArtifact.serialize
_load_entry = aot_autograd_result.deserialize_bundled_cache_entry


@dataclass(frozen=True, slots=True)
class _Miss:
    """A model that vLLM is about to compile."""

    path: Path
    machine: str | None
    key: artifacts.Key | None
    device_types: set[str]
    started: float  # This is a time of `graph_clock`.


# vLLM gives the instances of a class one path, so the first one's key stands for all.
_keys: dict[Path, artifacts.Key | None] = {}
_built: set[Path] = set()
_misses: dict[Path, _Miss] = {}  # The keys are the bundles' folders.
_saved_pieces = ContextVar[set[Any] | None]("saved_pieces", default=None)
_loading_downloads: list[artifacts.Artifact] = []  # This is no context variable, since vLLM loads in threads.


def install() -> None:
    for needs in (NEEDS, bundle_keys.NEEDS, ranks.NEEDS):
        compat.require(needs)
    decorators._try_load_aot_compiled_fn = _load_checked
    backends.CompilerManager.load = _load_no_piece
    AOTCompiledFunction.save_compiled_function = _save_and_share
    AOTCompiledArtifact.serialize = _serialize_and_note
    aot_autograd_result.deserialize_bundled_cache_entry = _load_entry_without_binaries


# Loading


@wraps(_load_piece)
def _load_no_piece(*arguments: Any, **options: Any) -> Any:
    """Skip the files that vLLM keeps in place of a bundle. Inductor's caches have the same, and check it."""
    return None if inductor_choices.is_enabled() else _load_piece(*arguments, **options)


@wraps(_load)
def _load_checked(model: Any, aot_compilation_path: str) -> Any:
    has_code = envs.VLLM_USE_MEGA_AOT_ARTIFACT and model.compilation_config.backend == "inductor"
    if not (has_code and inductor_choices.is_enabled()):
        return _load(model, aot_compilation_path)
    path, started = Path(aot_compilation_path), time.monotonic()
    loaded = artifact = machine = key = None
    with artifacts.catch_errors():
        status = artifacts.status()
        machine = (machine_key := bundle_keys.of_machine(model)) and machine_key.key
        if (path in _built or not status.skips_own_cache) and marks.is_usable(path, machine, status):
            loaded = _try_loading(model, path)
        if loaded is None and (status.loads or status.publishes):
            key = _keys[path] if path in _keys else _keys.setdefault(path, bundle_keys.of_model(model))
            if artifact := key and _find(key):
                with _loading_download(artifact):
                    loaded = _try_loading(model, artifact.folder / _BUNDLE)
    seconds = time.monotonic() - started
    with artifacts.catch_errors():
        if ranks.all_have_loaded(model, has_loaded=loaded is not None):
            if artifact:
                artifacts.count_reuse(artifact, seconds)
            return loaded
    with artifacts.catch_errors():
        _misses[path.parent] = _Miss(path, machine, key, bundle_keys.device_types(model), graph_clock.now())
    # No such file exists, so vLLM compiles, or raises its error under VLLM_FORCE_AOT_LOAD.
    return _load(model, str(path.with_suffix(".current")))


def _try_loading(model: Any, path: Path) -> Any:
    """Return None if vLLM rejects the bundle. It logs the reason."""
    with artifacts.catch_errors():
        return _load(model, str(path))
    return None


def _find(key: artifacts.Key) -> artifacts.Artifact | None:
    """Return the bundle that was traced from the source that this process has."""
    for artifact in artifacts.find(key):
        with suppress(OSError, ValueError):
            if _variant(json.loads((artifact.folder / _SOURCES).read_bytes())) == artifact.variant:
                return artifact
    return None


def _variant(module_names: list[str]) -> str:
    return settings_text.digest(bundle_keys.hash_sources(module_names))


@contextmanager
def _loading_download(artifact: artifacts.Artifact) -> Iterator[None]:
    _loading_downloads.append(artifact)
    try:
        yield
    finally:
        _loading_downloads.remove(artifact)


@wraps(_load_entry)
def _load_entry_without_binaries(entry: Any) -> Any:
    """Keep a download's binaries out of Triton's folder. Its kernels are artifacts of their own."""
    if _loading_downloads:
        for graph in shared_graphs.graphs_in(entry):
            graph._triton_bundle = None
            graph.cache_key = codecache.get_hash(graph.source_code.strip())
    return _load_entry(entry)


# Saving


@wraps(_serialize)
def _serialize_and_note(piece: Any) -> Any:
    if (pieces := _saved_pieces.get()) is not None:
        pieces.add(piece)
    return _serialize(piece)


@wraps(_save)
def _save_and_share(function: Any, path: str, *arguments: Any, **options: Any) -> Any:
    """vLLM saves to a temporary file in the bundle's folder, which it then renames."""
    if (miss := _misses.pop(Path(path).parent, None)) is None:
        return _save(function, path, *arguments, **options)
    pieces: set[Any] = set()
    token = _saved_pieces.set(pieces)
    try:
        saved = _save(function, path, *arguments, **options)
    finally:
        _saved_pieces.reset(token)
    with artifacts.catch_errors():
        entries = [piece.inner_fn.serialize() for piece in pieces]
        # The user may have turned Inductor's sharing off in vLLM's settings, which hold only as it compiles.
        choices = list({choice for entry in entries for choice in getattr(entry, "tunecache_choices", ())})
        content = saved.serialized_data
        mark = marks.Mark(
            hashlib.sha256(content).hexdigest(), miss.machine, artifacts.status().stamp, choices
        )
        marks.write(miss.path, mark)
        _built.add(miss.path)
        stored = graphs.stored_choices(mark)
        if miss.key and len(stored) == len(choices) and all(_is_portable(entry, miss) for entry in entries):
            modules = sorted({source.module for source in function.source_info().inlined_sources})
            seconds = graph_clock.now() - miss.started
            seconds += sum(
                graph.tunecache_seconds for entry in entries for graph in shared_graphs.graphs_in(entry)
            )
            files = {_BUNDLE: content, _SOURCES: json.dumps(modules).encode()}
            artifacts.share(miss.key, files, seconds=seconds, variant=_variant(modules), choices=stored)
    return saved


def _is_portable(entry: Any, miss: _Miss) -> bool:
    """Return whether the key covers all that one of a bundle's graphs depends on. It covers no weights."""
    return (
        hasattr(entry, "tunecache_choices")
        and getattr(entry, "tunecache_is_portable", False)
        and all(
            shared_graphs.runs_only_on(graph, miss.device_types) and not graph.frozen_param_names
            for graph in shared_graphs.graphs_in(entry)
        )
    )
