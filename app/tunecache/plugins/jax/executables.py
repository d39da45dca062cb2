"""Looks for each executable in JAX's own cache and then among the shared ones, and shares what is built."""

import inspect
import json
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any

from jax._src import compilation_cache, compiler, config
from jax._src.lib import _jax

from ..common import artifacts, compat, connection
from ..protocol.interruptions import reraise_if_from_signal_handler
from . import compiles, executable_keys, ranks
from .own_cache import Mark, MarkedCache

NEEDS: compat.Needs = {
    compiler: [
        "compile_or_get_cached(backend, computation, ...)",
        "_get_cache_key(options, backend, computation, devices, ...)",
        "_cache_read(module_name, cache_key, compile_options, backend, executable_devices, ...)",
        "_cache_write(cache_key, compile_time_secs, module_name, backend, executable, ...)",
    ],
    compilation_cache: ["_get_cache(backend)", "is_cache_used(backend)", "is_persistent_cache_enabled()"],
    _jax: ["CompileOnlyPyClient"],
}

_EXECUTABLE, _CHOICES = "executable", "choices.json"

Loaded = tuple[Any, float | None]  # This is an executable and the time of its compile, or else two Nones.

_current: ContextVar["_Compile | None"] = ContextVar("compile", default=None)


def install() -> None:
    compile_or_get, get_cache = compiler.compile_or_get_cached, compilation_cache._get_cache
    read, write = compiler._cache_read, compiler._cache_write
    signature = inspect.signature(compile_or_get)

    @wraps(compile_or_get)
    def compile_or_get_shared(*arguments: Any, **options: Any) -> Any:
        current = None
        with artifacts.catch_errors():
            current = _begin(signature.bind(*arguments, **options).arguments)
        token = _current.set(current)
        try:
            with compiles.observing(current.observation if current else None):
                return compile_or_get(*arguments, **options)
        finally:
            _current.reset(token)

    @wraps(get_cache)
    def get_marked_cache(backend: Any) -> Any:
        cache, current = get_cache(backend), _current.get()
        return cache if cache is None or current is None else current.view_of(cache)

    @wraps(read)
    def read_own_or_shared(name: str, jax_key: str, *arguments: Any) -> Any:
        if (current := _current.get()) is None:
            return read(name, jax_key, *arguments)
        # The releases that can load an executable with host callbacks pass them as a last argument.
        return current.read(
            lambda: read(name, jax_key, *arguments), jax_key, takes_callbacks=len(arguments) > 3
        )

    @wraps(write)
    def write_and_share(
        jax_key: str, seconds: float, name: str, backend: Any, executable: Any, *rest: Any
    ) -> None:
        write(jax_key, seconds, name, backend, executable, *rest)
        if current := _current.get():
            with artifacts.catch_errors():
                current.share(executable, seconds)

    compiler.compile_or_get_cached = compile_or_get_shared
    compilation_cache._get_cache = get_marked_cache
    compiler._cache_read = read_own_or_shared
    compiler._cache_write = write_and_share


def _begin(arguments: Mapping[str, Any]) -> "_Compile | None":
    """Return None if JAX is to use its cache as it does without tunecache."""
    backend, ballot = arguments["backend"], None
    if not isinstance(backend, _jax.CompileOnlyPyClient):
        ballot = ranks.ballot(arguments["computation"], arguments["executable_devices"])
    if ballot and compiles.is_gpu(backend) and not ranks.all_have_the_plugin():
        return None  # A rank that compiles would wait for the tuning results of one that has loaded.
    if not compilation_cache.is_cache_used(backend):
        if ballot:
            ranks.vote(ballot, has_loaded=False)
        return None
    return _Compile(arguments, ballot)


class _Compile:
    """One call of JAX for an executable."""

    def __init__(self, arguments: Mapping[str, Any], ballot: ranks.Ballot | None) -> None:
        self._backend = arguments["backend"]
        self._module = arguments["computation"]
        self._options = arguments["compile_options"]
        self._callbacks = arguments["host_callbacks"]
        self._devices = arguments["executable_devices"]
        self._devices_in_key = arguments.get("devices", self._devices)
        self._ballot = ballot
        self._name = self._module.operation.attributes["sym_name"].value
        self._is_gpu = compiles.is_gpu(self._backend)
        self._is_shared = False
        self._key: artifacts.Key | None = None
        self._artifact: artifacts.Artifact | None = None  # The executable was loaded from this.
        self._loaded_choices: list[Any] = []
        self._keys_in_own_cache: set[str] = set()
        self.observation = compiles.Observation(self._name)

    @cached_property
    def _status(self) -> artifacts.Status:
        return artifacts.status()

    @cached_property
    def _built_from(self) -> dict[str, Any]:
        return self.observation.choices() if self._is_gpu else {"choices": [], "can_share": True}

    def view_of(self, own_cache: Any) -> MarkedCache:
        return MarkedCache(own_cache, self._accepts, self._new_mark, self._keys_in_own_cache)

    def read(self, read_own: Callable[[], Loaded], jax_key: str, *, takes_callbacks: bool) -> Loaded:
        loaded = read_own()
        started = time.monotonic()
        if loaded[0] is None and (takes_callbacks or not self._callbacks):
            with artifacts.catch_errors():
                loaded = self._load_shared(jax_key)
        load_seconds = time.monotonic() - started
        is_used = loaded[0] is not None
        if self._ballot:
            is_used = ranks.vote(self._ballot, has_loaded=is_used)
        if not is_used:
            self.observation.is_wanted = bool(self._key or compilation_cache.is_persistent_cache_enabled())
            return None, None
        if self._artifact:
            artifacts.count_reuse(self._artifact, load_seconds)
        if self._is_gpu:
            compiles.count_choices(self._backend, self._options, self._loaded_choices)
        return loaded

    def share(self, executable: Any, compile_seconds: float) -> None:
        if not self._is_shared or self._artifact or executable_keys.is_compiled_by_the_program(self._module):
            return
        seconds = self.observation.seconds_without_tuning() if self._is_gpu else compile_seconds
        if self._key and self._status.publishes and self._built_from["can_share"] and self._is_publisher():
            choices = self._built_from["choices"]
            files = {_EXECUTABLE: executable.serialize(), _CHOICES: json.dumps(choices).encode()}
            artifacts.share(self._key, files, seconds=seconds, xla_choices=choices)
        else:
            connection.notify("offer_artifact", seconds=seconds)  # The job's summary counts it all the same.

    def _is_publisher(self) -> bool:
        return not (self._ballot and self._key) or ranks.is_first_with(self._ballot, self._key.key)

    def _accepts(self, mark: Mark) -> bool:
        status = self._status
        if status.skips_own_cache or not status.is_current(mark["stamp"]):
            return False
        self._loaded_choices = mark["choices"] or []
        return not self._is_gpu or compiles.choices_hold(self._backend, self._options, mark)

    def _new_mark(self) -> Mark:
        return {"stamp": self._status.stamp, **self._built_from}

    def _load_shared(self, jax_key: str) -> Loaded:
        backend, options = self._backend, self._options
        self._is_shared = config.enable_compilation_cache.value and executable_keys.is_shared(
            backend, self._module, options
        )
        if not (self._is_shared and (self._status.loads or self._status.publishes)):
            return None, None
        if portable_options := executable_keys.without_cache_paths(options):
            jax_key = compiler._get_cache_key(portable_options, backend, self._module, self._devices_in_key)
        self._key = executable_keys.key(backend, self._name, jax_key, options)
        for artifact in artifacts.find(self._key):
            if (executable := self._load(artifact)) is not None:
                self._artifact = artifact
                return executable, 0
            # A client that only compiles can load nothing, so it must not replace the artifact.
            self._is_shared = not isinstance(backend, _jax.CompileOnlyPyClient)
        return None, None

    def _load(self, artifact: artifacts.Artifact) -> Any:
        backend, options = self._backend, self._options
        try:
            self._loaded_choices = json.loads((artifact.folder / _CHOICES).read_bytes())
            built_from = {"choices": self._loaded_choices}
            # The server has checked the choices against its own entries, but ranks keep those they agreed on.
            if self._is_gpu and self._ballot and not compiles.choices_hold(backend, options, built_from):
                return None
            callbacks = [self._callbacks] if self._callbacks else []
            serialized = (artifact.folder / _EXECUTABLE).read_bytes()
            return backend.deserialize_executable(serialized, self._devices, options, *callbacks)
        except Exception as error:  # The compile that follows replaces the artifact.
            reraise_if_from_signal_handler(error)
            return None
