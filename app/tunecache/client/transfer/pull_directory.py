"""Syncs XLA's cache directory with a set of entries, and keeps the results that it did not write.

The directory gets the layouts of all releases: a file for each entry, and a file for each device.
"""

import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tunecache.client.atomic_files import atomic_write
from tunecache.client.files import read_whole, write_whole
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import Entry
from tunecache.core.errors import InvalidInputError
from tunecache.kinds.xla.paths import DEVICE_FILE, DIRECTORY_FILE, check_served_path, device_path

STATE_FOLDER = ".tunecache"

_MANIFEST = f"{STATE_FOLDER}/manifest.json"
_MANIFEST_FORMAT = 1
_EMPTY_FILE_HASH = hashlib.sha256().hexdigest()


class Manifest(NamedTuple):
    """What the pulls have written in a directory."""

    # This has the hashes of what a pull may have written in each entry's file. Other content is not ours.
    files: dict[str, list[str]]
    digests: set[str]  # These are the entries that came from the server.
    epoch: str | None  # They were valid in this epoch.


@dataclass(slots=True)
class SyncReport:
    """What a sync did to the directory."""

    written: int = 0
    unchanged: int = 0
    removed: int = 0
    disowned: int = 0  # The number of stale files that were kept because something else had changed them.
    foreign: list[str] = field(default_factory=list)  # The paths that someone else's files occupy.


def sync(root: Path, entries: Collection[Entry], epoch: str | None) -> SyncReport:
    """Write the entries under `root`, and remove those of earlier syncs that are not among them."""
    for entry in entries:
        check_served_path(entry.path)
    (root / STATE_FOLDER).mkdir(parents=True, exist_ok=True)
    with (root / STATE_FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _sync(root, entries, epoch)


def _sync(root: Path, entries: Collection[Entry], epoch: str | None) -> SyncReport:
    report = SyncReport()
    manifest = read_manifest(root)
    files = {entry.path: entry.body for entry in entries}
    hashes_on_disk = {name: _hash_on_disk(root, name) for name in {*manifest.files, *files}}
    # Files are not flushed to disk one by one, so a power cut may leave a pulled file empty.
    owned = {
        name for name, hashes in manifest.files.items() if hashes_on_disk[name] in (*hashes, _EMPTY_FILE_HASH)
    }
    report.disowned = sum(
        hashes_on_disk[name] is not None for name in manifest.files.keys() - owned - files.keys()
    )
    new_manifest = Manifest({}, {entry.digest for entry in entries}, epoch)
    to_write = {}
    for name, content in files.items():
        new_hash = hashlib.sha256(content).hexdigest()
        if hashes_on_disk[name] == new_hash:
            report.unchanged += 1
        elif hashes_on_disk[name] is None or name in owned:
            to_write[name] = content
        else:
            report.foreign.append(name)
        if hashes_on_disk[name] is None or name in owned:
            new_manifest.files[name] = [new_hash]
    report.written, report.removed = len(to_write), len(owned - files.keys())
    to_write |= _changed_device_files(root, entries, manifest.digests | new_manifest.digests)

    if to_write:
        # The manifest lists the files before they are written, so a pull that is killed leaves no orphans.
        both = new_manifest.files | {
            name: manifest.files[name] + new_manifest.files.get(name, []) for name in owned
        }
        manifest = Manifest(both, manifest.digests | new_manifest.digests, manifest.epoch or epoch)
        _write_manifest(root, manifest)
    emptied = {name for name, content in to_write.items() if not content and DEVICE_FILE.fullmatch(name)}
    for name in (owned - files.keys()) | emptied:
        (root / name).unlink(missing_ok=True)
    for folder in {name.rpartition("/")[0] for name in to_write}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    staged = f"{root}/{STATE_FOLDER}/staged"
    for name in sorted(to_write.keys() - emptied):
        write_whole(staged, to_write[name])
        os.replace(staged, f"{root}/{name}")  # noqa: PTH105
    if new_manifest != manifest:
        _write_manifest(root, new_manifest)
    return report


def _changed_device_files(
    root: Path, entries: Collection[Entry], pulled: Collection[str]
) -> Mapping[str, bytes]:
    """Return the new content of each device's file that needs one. XLA adds its own results, which stay."""
    wanted = layouts.files([entry for entry in entries if "/" in entry.path], "file for each device")
    on_disk = (device_path(path.name) for path in root.iterdir() if path.is_dir())
    changed = {}
    for name in {*wanted, *filter(DEVICE_FILE.fullmatch, on_disk)}:
        content = wanted.get(name, b"")
        if (found := _hash_on_disk(root, name)) is None and content:
            changed[name] = content
        elif found and found != hashlib.sha256(content).hexdigest():
            old_content = (root / name).read_bytes()
            with suppress(InvalidInputError):  # XLA can use nothing in a damaged file either.
                known = set(layouts.bodies_in(name, content))
                others = (body for body in layouts.bodies_in(name, old_content) if body not in known)
                content += layouts.device_file(body for body in others if not _is_among(name, body, pulled))
            if content != old_content:
                changed[name] = content
    return changed


def _is_among(name: str, body: bytes, digests: Collection[str]) -> bool:
    with suppress(InvalidInputError):
        return layouts.entry_in(name, body).digest in digests
    return False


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


def read_manifest(root: Path) -> Manifest:
    path = root / _MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == _MANIFEST_FORMAT:
            files = {
                name: list(hashes)
                for name, hashes in stored["files"].items()
                if DIRECTORY_FILE.fullmatch(name)
            }
            return Manifest(files, set(stored.get("digests", ())), stored.get("epoch"))
    except FileNotFoundError:
        return Manifest({}, set(), None)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InvalidInputError(
        f"{path} is damaged or from a later release, so pull cannot tell which files it wrote. "
        "Pull into a new directory."
    )


def _write_manifest(root: Path, manifest: Manifest) -> None:
    stored = {"format": _MANIFEST_FORMAT, **manifest._asdict(), "digests": sorted(manifest.digests)}
    with atomic_write(root / _MANIFEST) as file:
        file.write(json.dumps(stored, sort_keys=True).encode())
    (root / STATE_FOLDER / "changes.json").unlink(
        missing_ok=True
    )  # Earlier releases kept their cursor there.
