"""Loads and shares Inductor's graphs and AOTAutograd's entries, as more candidates in PyTorch's caches.

A shared graph has the source of its kernels, but not Triton's binaries, which are artifacts of their own. So
it holds no path and no kernel's config, and loading it writes only source files that are named by their hash.
`graphs` wraps these hooks in turn. It marks what is built, checks each candidate, and skips those that fail.
"""

import pickle
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

from torch._dynamo import config as dynamo_config
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import codecache, compile_fx, config
from torch._inductor.codecache import FxGraphCache
from torch._inductor.codegen import wrapper
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._python_dispatch import _disable_current_modes

from ..common import artifacts, compat, settings_text
from . import choices as inductor_choices
from . import graph_clock, graph_keys, graphs
from .graphs import Function

ARTIFACT_NEEDS: compat.Needs = {
    compile_fx: ["_compile_fx_inner(gm, example_inputs, ...)", "fx_compile_mode"],
    codecache: ["cache_dir", "get_hash"],
    codecache.PyCodeCache: ["load_by_key_path"],
    wrapper.PythonWrapperCodegen: ["generate_and_run_autotune_block"],
    FxGraphCache: ["_save_graph(key, compiled_graph, ...)"],
    AOTAutogradCache: ["save(key, entry, ...)", "try_load(mod, args, ...)"],
    CompiledFxGraph: [
        "prepare_for_serialization",
        "self._triton_bundle",
        "self.cache_key",
        "self.device_types",
        "self.guards_expr",
        "self.source_code",
    ],
}

_GRAPH, _ENTRY = "inductor-graph", "aotautograd-entry"
_FILE = "pickle"
# This has the fields of a key, the types of device that it describes, and whether to share under it. It is a
# plain tuple, since the forward graph carries it until the entry is saved, and may be pickled with it.
_Target = tuple[tuple[str, ...], set[str], bool]
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


@dataclass
class _Compile:
    """A running call that loads a graph or an entry if it can, and otherwise leads to its compile."""

    kind: str
    module: Any
    inputs: Sequence[Any]
    key: artifacts.Key | None = None  # This stays None if the compile is left alone.
    # An entry names its graphs by PyTorch's keys. This has the key that each of them is shared under.
    named_graphs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # This has the artifact of each kind that PyTorch is trying, with the seconds that it took to read.
    offers: dict[str, tuple[artifacts.Artifact, float]] = field(default_factory=dict)

    @cached_property
    def program(self) -> graph_keys.Program:
        return graph_keys.read(self.module, self.inputs)

    def target(self) -> _Target | None:
        if self.key is None:
            return None
        is_shared = not (self.kind == _ENTRY and self.program.has_custom_code)
        return tuple(self.key), {device.type for device in self.program.devices}, is_shared


class _Thread(threading.local):
    # While AOTAutograd traces after a miss, this has its start by `graph_clock`, and the entry's target.
    tracing: tuple[float, _Target | None] | None = None


_compile = ContextVar[_Compile | None]("compile", default=None)
_this_thread = _Thread()
_built: set[tuple[str, str | None]] = set()  # These are PyTorch's keys, each with the guards.
_reused: set[str] = set()


def install() -> None:
    compat.require(ARTIFACT_NEEDS)
    compat.require(graph_keys.ARTIFACT_NEEDS)
    compile_fx._compile_fx_inner = _watching_graph(compile_fx._compile_fx_inner)
    compile_fx.fx_codegen_and_compile = _timing_graph(compile_fx.fx_codegen_and_compile)
    for cache, kind in ((FxGraphCache, _GRAPH), (AOTAutogradCache, _ENTRY)):
        cache.iterate_over_candidates = staticmethod(_adding_shared(cache.iterate_over_candidates, kind))
    FxGraphCache.load_with_key = staticmethod(_counting_graph(FxGraphCache.load_with_key))
    FxGraphCache._save_graph = staticmethod(_sharing_graph(FxGraphCache._save_graph))
    AOTAutogradCache.try_load = staticmethod(_watching_entry(AOTAutogradCache.try_load))
    AOTAutogradCache.make_entry = staticmethod(_describing_entry(AOTAutogradCache.make_entry))
    AOTAutogradCache.save = staticmethod(_sharing_entry(AOTAutogradCache.save))
    # Kernels are built and tuned in these two.
    modules, codegen = codecache.PyCodeCache, wrapper.PythonWrapperCodegen
    modules.load_by_key_path = classmethod(graph_clock.left_out()(modules.load_by_key_path.__func__))
    codegen.generate_and_run_autotune_block = graph_clock.left_out()(codegen.generate_and_run_autotune_block)


# Loading


@contextmanager
def _running(compile_: _Compile) -> Iterator[_Compile]:
    token = _compile.set(compile_)
    try:
        yield compile_
    finally:
        _compile.reset(token)


def _watching_graph(load_or_compile: Function) -> Function:
    @wraps(load_or_compile)
    def run(gm: Any, example_inputs: Sequence[Any], *arguments: Any, **options: Any) -> Any:
        now = graph_clock.now()
        since, entry_target = _this_thread.tracing or (now, None)
        _this_thread.tracing = None
        with _running(_Compile(_GRAPH, gm, example_inputs)), graph_clock.left_out():
            graph = load_or_compile(gm, example_inputs, *arguments, **options)
        if isinstance(graph, CompiledFxGraph):
            graph.tunecache_tracing = now - since, entry_target
        return graph

    return run


def _watching_entry(try_load: Function) -> Function:
    @wraps(try_load)
    def run(mod: Any, args: Sequence[Any], *arguments: Any, **options: Any) -> Any:
        with _running(_Compile(_ENTRY, mod, args)) as compile_:
            outcome = try_load(mod, args, *arguments, **options)
            _count_reuse(_ENTRY, outcome)
        _this_thread.tracing = None if graphs.is_hit(outcome) else (graph_clock.now(), compile_.target())
        return outcome

    return run


def _counting_graph(load: Function) -> Function:
    @wraps(load)
    def run(*arguments: Any, **options: Any) -> Any:
        outcome = load(*arguments, **options)
        _count_reuse(_GRAPH, outcome)
        return outcome

    return run


def _count_reuse(kind: str, outcome: Any) -> None:
    if (compile_ := _compile.get()) and (offer := compile_.offers.pop(kind, None)) and graphs.is_hit(outcome):
        artifact, seconds = offer
        if artifact.id not in _reused:  # PyTorch's own cache would have served it the second time.
            _reused.add(artifact.id)
            artifacts.count_reuse(artifact, seconds)


def _adding_shared(own_candidates: Function, kind: str) -> Function:
    @wraps(own_candidates)
    def run(local: bool, remote_cache: Any, key: str) -> Iterator[Any]:
        own = own_candidates(local, remote_cache, key)
        if (compile_ := _compile.get()) is None:
            yield from own
            return
        compile_.offers.pop(kind, None)
        status = artifacts.status()
        full_key = _key(compile_, kind, key) if local and (status.loads or status.publishes) else None
        for candidate in own:
            cached = candidate[0]
            # PyTorch's own cache would serve code that was built for another instruction set, for example.
            is_foreign = full_key and getattr(cached, "tunecache_key", full_key)[1] != full_key.key
            is_skipped = full_key and status.skips_own_cache and (key, cached.guards_expr) not in _built
            if not (is_foreign or is_skipped):
                _note_named_graphs(compile_, cached)
                yield candidate
        if full_key and status.loads and not (kind == _ENTRY and compile_.program.has_custom_code):
            yield from _shared_candidates(compile_, full_key)

    return run


def _key(compile_: _Compile, kind: str, own_key: str) -> artifacts.Key | None:
    """Return the key to load and share under, or None if this compile is left alone."""
    with artifacts.catch_errors():
        if (
            not inductor_choices.is_enabled()
            or graphs.compiles_with_other_ranks()
            or not own_key.isalnum()  # With `bypass_autograd_cache_key`, it may be a random number.
            # Dynamo would copy the entry into a cache of its own, where nothing checks it.
            or getattr(dynamo_config, "caching_precompile", False)
        ):
            return None
        if kind != compile_.kind:
            fields = compile_.named_graphs.get(own_key)
            return artifacts.Key(*fields) if fields else None
        compile_.key = graph_keys.key(kind, own_key, compile_.program)
        return compile_.key
    return None


def _note_named_graphs(compile_: _Compile, cached: Any) -> None:
    if not isinstance(cached, CompiledFxGraph):
        compile_.named_graphs = getattr(cached, "tunecache_named_graphs", {})


def _shared_candidates(compile_: _Compile, key: artifacts.Key) -> Iterator[Any]:
    started = time.monotonic()
    for artifact in artifacts.find(key):
        candidate = None
        with artifacts.catch_errors():
            content = (artifact.folder / _FILE).read_bytes()
            cached = pickle.loads(content)  # Only a token that may publish can store it.
            for graph in graphs_in(cached):
                # A later compile trusts a file that has the name which its own source would get.
                graph.cache_key = codecache.get_hash(graph.source_code.strip())
            _note_named_graphs(compile_, cached)
            candidate = cached, content, True
        if candidate:
            compile_.offers[key.kind] = artifact, time.monotonic() - started
            yield candidate
            compile_.offers.pop(key.kind, None)


def graphs_in(cached: Any) -> list[Any]:
    """Return a graph itself, or those that an entry holds under `bundled_autograd_cache`."""
    if isinstance(cached, CompiledFxGraph):
        return [cached]
    return [part.result for part in (cached.compiled_fw, cached.compiled_bw) if hasattr(part, "result")]


# Sharing


def _timing_graph(compile_graph: Function) -> Function:
    @wraps(compile_graph)
    def run(*arguments: Any, **options: Any) -> Any:
        started = graph_clock.now()
        graph = compile_graph(*arguments, **options)
        if isinstance(graph, CompiledFxGraph):
            graph.tunecache_seconds = graph_clock.now() - started
            graph.tunecache_is_portable = False
            with artifacts.catch_errors():
                graph.tunecache_is_portable = _is_portable(graph)
        return graph

    return run


def _is_portable(graph: Any) -> bool:
    """Return whether all choices in a graph that was just compiled are known, and it names no file."""
    return not (
        inductor_choices.this_thread.has_unshared_choice
        or compile_fx.fx_compile_mode.name == "SUBPROCESS"
        or (config.cpp_wrapper and "cuda" in graph.device_types)
        or codecache.cache_dir() in _COMMENT.sub("", graph.source_code)
    )


def _describing_entry(make_entry: Function) -> Function:
    @wraps(make_entry)
    def run(compiled_fw_func: Any, compiled_bw_func: Any, *arguments: Any, **options: Any) -> Any:
        entry = make_entry(compiled_fw_func, compiled_bw_func, *arguments, **options)
        with artifacts.catch_errors():
            parts = [graph for graph in (compiled_fw_func, compiled_bw_func) if graph is not None]
            held = graphs_in(entry)
            entry.tunecache_named_graphs = {
                graph.tunecache_own_key: graph.tunecache_key
                for graph in parts
                if hasattr(graph, "tunecache_key")
            }
            seconds, entry.tunecache_target = getattr(compiled_fw_func, "tunecache_tracing", (0.0, None))
            entry.tunecache_seconds = seconds + sum(getattr(graph, "tunecache_seconds", 0) for graph in held)
            entry.tunecache_is_portable = all(
                getattr(graph, "tunecache_is_portable", False) for graph in parts
            )
        return entry

    return run


def _sharing_graph(save: Function) -> Function:
    @wraps(save)
    def run(key: str, compiled_graph: Any, *arguments: Any, **options: Any) -> None:
        compile_ = _compile.get()
        with _sharing(key, compiled_graph, compile_.target() if compile_ else None):
            save(key, compiled_graph, *arguments, **options)

    return run


def _sharing_entry(save: Function) -> Function:
    @wraps(save)
    def run(key: str, entry: Any, *arguments: Any, **options: Any) -> None:
        with _sharing(key, entry, getattr(entry, "tunecache_target", None)):
            save(key, entry, *arguments, **options)

    return run


@contextmanager
def _sharing(own_key: str, built: Any, target: _Target | None) -> Iterator[None]:
    """Share a graph or an entry once the block has saved it in PyTorch's own cache."""
    key, device_types, is_shared = target or (None, set(), False)
    if key:
        built.tunecache_own_key, built.tunecache_key = own_key, key
    yield
    with artifacts.catch_errors():
        _built.add((own_key, built.guards_expr))
        if not (hasattr(built, "tunecache_choices") and getattr(built, "tunecache_is_portable", False)):
            return
        seconds = built.tunecache_seconds
        if not artifacts.status().publishes:
            artifacts.share(artifacts.Key("", "", "", ""), {}, seconds=seconds)  # This only counts it.
        elif key and is_shared and _is_described(built, device_types):
            choices = graphs.stored_choices(built)
            if len(choices) == len(built.tunecache_choices):
                variant = settings_text.digest({"guards": built.guards_expr})
                files = {_FILE: _pickled(built)}
                artifacts.share(artifacts.Key(*key), files, seconds=seconds, variant=variant, choices=choices)


def _is_described(built: Any, device_types: set[str]) -> bool:
    """Return whether the key covers all that the graph or entry depends on."""
    held = graphs_in(built)
    if not held:  # Each of the entry's graphs must have a key of its own.
        return len(built.tunecache_named_graphs) == (1 if built.compiled_bw is None else 2)
    return all(runs_only_on(graph, device_types) for graph in held)


def runs_only_on(graph: Any, device_types: set[str]) -> bool:
    """A decomposition can add work on a device that the program did not mention."""
    return (
        isinstance(graph, CompiledFxGraph)
        and set(graph.device_types) - {"cpu", "meta"} <= device_types
        and ("cpu" in device_types or "async_compile.cpp" not in graph.source_code)
    )


def _pickled(built: Any) -> bytes:
    if isinstance(built, CompiledFxGraph):
        built = _without_binaries(built)
    elif graphs_in(built):
        built = copy(built)
        built.compiled_fw, built.compiled_bw = copy(built.compiled_fw), copy(built.compiled_bw)
        for part in filter(None, (built.compiled_fw, built.compiled_bw)):
            part.result = _without_binaries(part.result)
    with _disable_current_modes():
        return pickle.dumps(built)


def _without_binaries(graph: Any) -> Any:
    graph = copy(graph)
    graph.prepare_for_serialization()
    graph._triton_bundle = None
    return graph
