"""Shares the libraries that Inductor builds from C++: kernels, templates and wrappers.

Inductor first plans a build, and precompiles a header for it. The plugin has it plan without the header, and
looks for the result. Only on a miss does Inductor plan again, in its usual way.
"""

import inspect
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

from torch import _C
from torch._inductor import codecache, config, cpp_builder, cpu_vec_isa

from ..common import artifacts, compat
from . import cpp_keys, cpp_probes, cpp_timing

ARTIFACT_NEEDS: compat.Needs = {
    codecache: ["_precompile_header"],
    codecache.CppCodeCache: [
        *("load_async(main_code, device_type, submit_fn, ...)", "_load_library(path, key)"),
        "cache",
    ],
    cpp_builder.CppBuilder: ["build(self)", "get_command_line", "get_target_file_path"],
    cpu_vec_isa: ["valid_vec_isa_list"],
    cpu_vec_isa.VecISA: ["check_build(self, code)", "build_arch_flags", "build_macro"],
    _C: ["_cxx_flags"],
    config: ["force_disable_caches"],
}

_FILE = "library.so"
Loader = Callable[[], Any]

_is_planning = ContextVar("is_planning", default=False)
_loaders: dict[str, Loader] = {}  # The key is the path at which Inductor would build the library.


class _Plan(NamedTuple):
    """A build that Inductor has prepared."""

    load: Loader  # This builds whatever is missing, and returns the library.
    build: Callable[[], None]
    builders: Sequence[Any]
    name: str
    path: str


def install() -> None:
    compat.require(ARTIFACT_NEEDS)
    cpp_timing.install()
    cpp_probes.install()
    codecache._precompile_header = _unless_planning(codecache._precompile_header)
    codecache.CppCodeCache.load_async = classmethod(_sharing(codecache.CppCodeCache.load_async.__func__))


def _unless_planning(precompile_header: Callable[..., str]) -> Callable[..., str | None]:
    @wraps(precompile_header)
    def wrapper(*arguments: Any, **options: Any) -> str | None:
        return None if _is_planning.get() else precompile_header(*arguments, **options)

    return wrapper


def _sharing(original: Callable[..., Loader]) -> Callable[..., Loader]:
    @wraps(original)
    def load_async(
        owner: Any,
        main_code: str,
        device_type: str = "cpu",
        submit_fn: Any = None,
        *more: Any,
        **options: Any,
    ) -> Loader:
        def prepare(code: str, submit: Any = None) -> Loader:
            return original(owner, code, device_type, submit, *more, **options)

        status = artifacts.status()
        if not (status.loads or status.publishes) or config.force_disable_caches or _is_capturing():
            return prepare(main_code, submit_fn)
        token = _is_planning.set(True)
        try:
            load = prepare(main_code)
        finally:
            _is_planning.reset(token)

        plan = key = None
        with artifacts.catch_errors():
            plan = _plan_of(load)
            if plan.path in _loaders:
                return _loaders[plan.path]
            is_built = Path(plan.path).exists()
            if is_built and not status.skips_own_cache:
                return load
            key = cpp_keys.key_of(plan.builders)
            if key and (library := _download(key, partial(owner._load_library, key=plan.name))):
                return _loaders.setdefault(plan.path, lambda: library)
            if key and is_built:
                # Another process may be loading the file, so a comment makes Inductor build a new one.
                main_code += f"\n// {uuid.uuid4()}\n"
        if plan:
            owner.cache.pop(plan.name, None)
        if not (plan and key):
            return prepare(main_code, submit_fn)
        return _loaders.setdefault(plan.path, _build(key, partial(prepare, main_code), submit_fn))

    return load_async


def _is_capturing() -> bool:
    """Return whether PyTorch is saving a precompiled program, which takes its libraries from their paths."""
    capturing = getattr(sys.modules.get("torch.compiler._runtime_cache"), "capturing", None)
    return bool(capturing and capturing())


def _plan_of(load: Loader) -> _Plan:
    # Inductor gives its builders out no other way.
    found = inspect.getclosurevars(load).nonlocals
    return _Plan(load, found["worker_fn"], found["worker_fn"].args[1], found["key"], found["binary_path"])


def _download(key: artifacts.Key, load_library: Callable[[str], Any]) -> Any:
    started = time.monotonic()
    for artifact in artifacts.find(key):
        with suppress(ImportError, OSError):
            library = load_library(str(artifact.folder / _FILE))
            artifacts.count_reuse(artifact, time.monotonic() - started)
            return library
    return None


def _build(key: artifacts.Key, prepare: Callable[[], Loader], submit: Any) -> Loader:
    """Start the build, and return a function that waits for the library and shares it."""
    seconds: dict[str, float] = {}
    with cpp_timing.record(seconds):  # The first build includes the header.
        plan = _plan_of(prepare())

    def build() -> None:
        with cpp_timing.record(seconds):
            plan.build()

    finish_build = submit(build).result if submit else build

    @cache
    def load() -> Any:
        finish_build()
        library = plan.load()
        # Nothing is known of a file that was already there, or that another process has built.
        if all(builder.get_target_file_path() in seconds for builder in plan.builders):
            artifacts.share(key, {_FILE: Path(plan.path)}, seconds=sum(seconds.values()))
        return library

    return load
