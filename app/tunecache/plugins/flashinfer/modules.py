"""Shares the libraries that FlashInfer builds with nvcc.

On a hit, ninja builds nothing, and the module's path leads to the artifact's folder in this process. So no
downloaded code gets into FlashInfer's own folder.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import tvm_ffi
from flashinfer import jit
from flashinfer.jit import core, env

from ..common import artifacts, compat
from ..common.connection import PluginError
from . import headers, module_keys
from .module_keys import Recipe
from .ninja import Ninja

# Unlike `autotuner.NEEDS`, a name that is missing here turns off only this part of the plugin.
HOOKS: compat.Needs = {
    core: ["build_jit_specs(specs, verbose, skip_prebuilt)", "get_tmpdir()", "FileLock"],
    core.JitSpecNvcc: [
        *("build(self, verbose, need_lock)", "write_ninja(self)", "get_object_paths(self)"),
        *("jit_library_path", "aot_path", "build_dir", "lock_path", "ninja_path"),
        *("self.name", "self.sources"),
    ],
    env: ["FLASHINFER_JIT_DIR"],
}

_LIBRARY = "module.so"
_HEADERS = "headers.json"
_SHARED_AT = "tunecache-shared-at"  # This file is in a module's build folder.
_IMPORTED_AT = time.time()

_downloaded: dict[Path, Path] = {}  # This leads from a module's build folder to the library that is in use.
_loaded: dict[artifacts.Key, artifacts.Artifact] = {}


@dataclass(frozen=True, slots=True)
class _Build:
    """A module that FlashInfer must build. It is shared if it has a recipe."""

    spec: Any
    ninja: Ninja
    recipe: Recipe | None = None


def install() -> None:
    compat.require(HOOKS)
    own_path = core.JitSpecNvcc.jit_library_path.fget
    core.JitSpecNvcc.jit_library_path = property(
        lambda spec: _downloaded.get(spec.build_dir) or own_path(spec)
    )
    core.JitSpecNvcc.build = _sharing_one(core.JitSpecNvcc.build)
    core.build_jit_specs = jit.build_jit_specs = _sharing_many(core.build_jit_specs)


def _sharing_one(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def build(self: Any, verbose: bool | None = None, need_lock: bool = False) -> None:
        if not _is_on() or os.environ.get("FLASHINFER_DISABLE_JIT"):
            _downloaded.pop(self.build_dir, None)
            original(self, verbose, need_lock)
            return
        with _lock(self.lock_path) if need_lock else nullcontext():
            if needed := _prepare(self, self.build_dir):
                started = time.time()
                original(self, verbose, False)
                _share(needed, started, time.time() - started)

    return build


def _sharing_many(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def build_jit_specs(specs: Sequence[Any], verbose: bool = False, skip_prebuilt: bool = True) -> None:
        specs = list(specs)
        # A wheel of prebuilt modules is packed from the files in FlashInfer's folder.
        is_packing = not skip_prebuilt or "flashinfer.aot" in sys.modules
        if is_packing or not _is_on() or not all(isinstance(spec, core.JitSpecNvcc) for spec in specs):
            for spec in specs:
                _downloaded.pop(getattr(spec, "build_dir", Path()), None)
            original(specs, verbose, skip_prebuilt)
            return
        # FlashInfer's lock covers only the build, and a rank must learn what is missing after it has waited.
        with _lock(core.get_tmpdir() / "tunecache.lock"):
            builds = []
            for spec in specs:
                with _lock(spec.lock_path):
                    if not spec.aot_path.exists() and (needed := _prepare(spec, env.FLASHINFER_JIT_DIR)):
                        builds.append(needed)
            started = time.time()
            original([needed.spec for needed in builds], verbose, skip_prebuilt)
            seconds = time.time() - started
            for needed in builds:
                with _lock(needed.spec.lock_path):
                    _share(needed, started, seconds / len(builds))

    return build_jit_specs


def _is_on() -> bool:
    status = artifacts.status()
    return status.loads or status.publishes


def _lock(path: Path) -> Any:
    return core.FileLock(path, thread_local=False)


def _prepare(spec: Any, folder: Path) -> _Build | None:
    """Return None if the machine's own library is up to date, or if one has been downloaded."""
    started = time.monotonic()
    ninja = Ninja(spec.ninja_path, folder)
    recipe = None
    with artifacts.catch_errors():
        spec.write_ninja()
        pending = ninja.count_pending()
        skips_own = artifacts.status().skips_own_cache and not _has_just_been_shared(spec)
        if not (pending or skips_own):
            _downloaded.pop(spec.build_dir, None)
            return None
        commands = ninja.commands()
        wanted = module_keys.recipe_of(spec.name, spec.sources, commands)
        if library := _download(wanted, started):
            _downloaded[spec.build_dir] = library
            return None
        if skips_own:
            for path in spec.get_object_paths():
                path.unlink(missing_ok=True)
        # An object that an earlier build has left may come from another compiler, which ninja cannot tell.
        if skips_own or pending == len(commands):
            recipe = wanted
    _downloaded.pop(spec.build_dir, None)
    return _Build(spec, ninja, recipe)


def _has_just_been_shared(spec: Any) -> bool:
    """Return whether another rank has built the module, whose upload may still be under way."""
    with suppress(OSError, ValueError):
        return float((spec.build_dir / _SHARED_AT).read_text()) > _IMPORTED_AT
    return False


def _download(recipe: Recipe, started: float) -> Path | None:
    # FlashInfer asks for some modules again while it serves, which must not start a build after a bump.
    if (loaded := _loaded.get(recipe.key)) and _load(loaded, recipe):
        return loaded.folder / _LIBRARY
    for artifact in artifacts.find(recipe.key):
        if _load(artifact, recipe):
            _loaded[recipe.key] = artifact
            artifacts.count_reuse(artifact, time.monotonic() - started)
            return artifact.folder / _LIBRARY
    return None


def _load(artifact: artifacts.Artifact, recipe: Recipe) -> bool:
    """Load the library if it was built from this machine's headers, and return whether that has worked."""
    with suppress(OSError, RuntimeError, TypeError, ValueError):
        names = json.loads((artifact.folder / _HEADERS).read_bytes())
        if headers.digest(names, recipe.folders) == artifact.variant:
            tvm_ffi.load_module(str(artifact.folder / _LIBRARY))
            return True
    return False


def _share(build: _Build, started: float, seconds: float) -> None:
    if (recipe := build.recipe) is None:
        return
    with artifacts.catch_errors():
        files = build.ninja.files_read().union(*map(headers.read_by, recipe.cpp_commands))
        names = headers.names_of(files, recipe.folders)
        if not names:
            raise PluginError(f"{build.spec.name} reads a header that is in none of its include folders.")
        variant = headers.digest(names, recipe.folders)
        # A build takes minutes, and a file that has changed since may not be the one that it read.
        if all(Path(file).stat().st_ctime <= started for file in files):
            contents = {_LIBRARY: build.spec.jit_library_path, _HEADERS: json.dumps(names).encode()}
            artifacts.share(recipe.key, contents, seconds=seconds, variant=variant)
            (build.spec.build_dir / _SHARED_AT).write_text(str(time.time()))
