"""Shares the C modules that Triton builds for itself, such as `cuda_utils` and the kernels' launchers.

Triton asks its cache manager for a module, builds it if it is missing, and loads the path that the manager
returns for the new file. On a hit, that path is the artifact's.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

import triton
from triton.runtime import build

from ..common import artifacts, c_compiler, compat

ARTIFACT_NEEDS: compat.Needs = {
    build: [
        "_build(name, src, srcdir, library_dirs, include_dirs, libraries, ccflags, ...)",
        "_load_module_from_path(name, path)",
        "get_cache_manager(key)",
    ]
}

_FILE = "module.so"
_TRITON_FOLDER = Path(triton.__file__).parent.resolve()
_downloaded = ContextVar[str | None]("downloaded", default=None)


class _Manager:
    """Stands in for the cache manager of one module."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def get_file(self, filename: str) -> Any:
        return None if artifacts.status().skips_own_cache else self._own.get_file(filename)

    def put(self, *arguments: Any, **options: Any) -> Any:
        return _downloaded.get() or self._own.put(*arguments, **options)


def install() -> None:
    compat.require(ARTIFACT_NEEDS)
    get_cache_manager = build.get_cache_manager
    build.get_cache_manager = lambda key: _Manager(get_cache_manager(key))
    build._build = _sharing(build._build)


def _sharing(build_module: Callable[..., str]) -> Callable[..., str]:
    @wraps(build_module)
    def wrapper(*arguments: Any, **options: Any) -> str:
        _downloaded.set(None)
        key, status = None, artifacts.status()
        if status.loads or status.publishes:
            with artifacts.catch_errors():
                request = signature(build_module).bind(*arguments, **options).arguments
                key = _key(request)
                if key and (path := _download(key, request["name"])):
                    _downloaded.set(path)
                    return path
        started = time.monotonic()
        built = build_module(*arguments, **options)
        if key:
            artifacts.share(key, {_FILE: Path(built)}, seconds=time.monotonic() - started)
        return built

    return wrapper


def _download(key: artifacts.Key, name: str) -> str | None:
    started = time.monotonic()
    for artifact in artifacts.find(key):
        with suppress(ImportError, RuntimeError, SystemError):
            build._load_module_from_path(name, path := str(artifact.folder / _FILE))
            artifacts.count_reuse(artifact, time.monotonic() - started)
            return path
    return None


def _key(request: dict[str, Any]) -> artifacts.Key | None:
    """Return a module's key, or None if it may depend on a file that no key holds."""
    command = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    source = Path(request["src"]).read_text()
    folders = [Path(folder).resolve() for folder in request["include_dirs"]]
    headers = c_compiler.hash_headers(source, [*folders, c_compiler.python_headers()])
    if (
        not (command and request["src"].endswith(".c") and f"PyInit_{request['name']}" in source)
        or triton.knobs.build.impl
        or triton.knobs.build.backend_dirs
        or headers is None
        or not all(folder.is_relative_to(_TRITON_FOLDER) for folder in folders)
        or not set(request["libraries"]) <= {"cuda", "libcuda.so.1"}
        or not c_compiler.are_plain(request["ccflags"])
    ):
        return None
    compiler = c_compiler.describe(command, "c", *request["ccflags"])
    c_compiler.check_variables(compiler)
    parts = {name: request[name] for name in ("name", "libraries", "ccflags")}
    parts |= {"source": source, "headers": headers, "triton": triton.__version__}
    parts |= {"compiler": compiler.version, "macros": compiler.macros}
    return artifacts.key("triton-module", name=request["name"], device="cpu", parts=parts)
