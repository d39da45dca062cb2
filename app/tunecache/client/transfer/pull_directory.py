"""Syncs XLA's cache directory with a set of files, and never touches a file that it did not write."""

import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tunecache.client.atomic_files import atomic_write
from tunecache.client.files import read_whole, write_whole
from tunecache.core.errors import InvalidInputError
from tunecache.kinds.xla.paths import DIRECTORY_FILE, check_served_path

STATE_FOLDER = ".tunecache"

_MANIFEST_FORMAT = 1
_EMPTY_FILE_HASH = hashlib.sha256().hexdigest()

# The manifest maps each path to the hashes of what a pull may have written there. A file with any other
# content belongs to someone else.
_Manifest = dict[str, list[str]]


@dataclass(slots=True)
class SyncReport:
    """What a sync did to the directory."""

    written: int = 0
    unchanged: int = 0
    removed: int = 0
    disowned: int = 0  # The number of stale files that were kept because something else had changed them.
    foreign: list[str] = field(default_factory=list)  # The paths that someone else's files occupy.


class MissingContentError(Exception):
    """A file has to be written, but its content was not downloaded."""


def sync(root: Path, files: Mapping[str, bytes]) -> SyncReport:
    """Write `files` under `root`, and remove the files of earlier syncs that are not among them."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return sync_by_hash(root, hashes, {hashes[name]: content for name, content in files.items()})


def sync_by_hash(root: Path, files: Mapping[str, str], contents: Mapping[str, bytes]) -> SyncReport:
    """Like `sync`, but `files` gives each content's hash. `contents` may lack what is already on disk."""
    for name in files:
        check_served_path(name)
    state = root / STATE_FOLDER
    state.mkdir(parents=True, exist_ok=True)
    with (state / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _sync(root, state, files, contents)


def _sync(root: Path, state: Path, files: Mapping[str, str], contents: Mapping[str, bytes]) -> SyncReport:
    report = SyncReport()
    manifest = _read_manifest(state)
    hashes_on_disk = {name: _hash_on_disk(root, name) for name in {*manifest, *files}}
    # Files are not flushed to disk one by one, so a power cut may leave a pulled file empty.
    owned = {name for name, hashes in manifest.items() if hashes_on_disk[name] in (*hashes, _EMPTY_FILE_HASH)}
    report.disowned = sum(hashes_on_disk[name] is not None for name in manifest.keys() - owned - files.keys())
    new_manifest: _Manifest = {}
    to_write = []
    for name, new_hash in files.items():
        if hashes_on_disk[name] == new_hash:
            report.unchanged += 1
        elif hashes_on_disk[name] is None or name in owned:
            to_write.append(name)
        else:
            report.foreign.append(name)
        if hashes_on_disk[name] is None or name in owned:
            new_manifest[name] = [new_hash]

    if any(files[name] not in contents for name in to_write):
        raise MissingContentError
    if to_write:
        # The manifest lists the files before they are written, so a pull that is killed leaves no orphans.
        manifest = new_manifest | {name: manifest[name] + new_manifest.get(name, []) for name in owned}
        _write_manifest(state, manifest)
    for name in owned - files.keys():
        (root / name).unlink(missing_ok=True)
        report.removed += 1
    for folder in {name.rpartition("/")[0] for name in to_write}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    staged = f"{state}/staged"
    for name in to_write:
        write_whole(staged, contents[files[name]])
        os.replace(staged, f"{root}/{name}")  # noqa: PTH105
        report.written += 1
    if new_manifest != manifest:
        _write_manifest(state, new_manifest)
    return report


def _hash_on_disk(root: Path, name: str) -> str | None:
    """Return a file's hash, or None if it does not exist.

    The result is "" if the path is not a regular file, or leads through a symbolic link.
    """
    path, parts = str(root), name.split("/")
    for depth, part in enumerate(parts, 1):
        path = f"{path}/{part}"
        try:
            mode = os.lstat(path).st_mode
        except FileNotFoundError:
            return None
        if not (stat.S_ISREG(mode) if depth == len(parts) else stat.S_ISDIR(mode)):
            return ""
    return hashlib.sha256(read_whole(path)).hexdigest()


def _read_manifest(state: Path) -> _Manifest:
    path = state / "manifest.json"
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == _MANIFEST_FORMAT:
            return {
                name: list(hashes)
                for name, hashes in stored["files"].items()
                if DIRECTORY_FILE.fullmatch(name)
            }
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InvalidInputError(
        f"{path} is damaged or from a later release, so pull cannot tell which files it wrote. "
        "Pull into a new directory."
    )


def _write_manifest(state: Path, files: _Manifest) -> None:
    with atomic_write(state / "manifest.json") as file:
        file.write(json.dumps({"format": _MANIFEST_FORMAT, "files": files}, sort_keys=True).encode())
