"""Packs an artifact's files into a blob, and keeps the machine's blobs, each named by its SHA-256."""

import errno
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, cast

from tunecache.agent.local import folders
from tunecache.core.limits import MIB

_FASTEST_COMPRESSION = 1  # The job may be compiling on the same cores.


class Blobs:
    """The blobs of one namespace. Any of them may be damaged or removed at any time."""

    def __init__(self, folder: Path, on_progress: Callable[[], None]) -> None:
        self._folder = folder
        self._on_progress = on_progress

    def path(self, sha256: str) -> Path:
        return self._folder / bytes.fromhex(sha256).hex()  # The name has come from the server.

    @contextmanager
    def new_file(self, size: int) -> Iterator[BinaryIO]:
        """Yield a temporary file, which is removed unless `keep` is called."""
        self._folder.mkdir(exist_ok=True)
        _require_room(self._folder, size)
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".new-", delete=False) as file:
            try:
                yield cast(BinaryIO, file)
            finally:
                Path(file.name).unlink(missing_ok=True)

    def keep(self, file: BinaryIO, sha256: str) -> None:
        file.flush()  # Every reader checks the hash, so this needs no fsync.
        Path(file.name).replace(self.path(sha256))

    def pack(self, source: Path) -> str:
        """Store the files of a folder as a blob, and return its hash."""
        paths = sorted(path for path in source.rglob("*") if path.is_file())
        with self.new_file(sum(path.stat().st_size for path in paths)) as file:
            with zipfile.ZipFile(
                file, "w", zipfile.ZIP_DEFLATED, compresslevel=_FASTEST_COMPRESSION
            ) as archive:
                for path in paths:
                    # This records no time, so equal files give equal blobs.
                    name = path.relative_to(source).as_posix()
                    with path.open("rb") as content, archive.open(name, "w", force_zip64=True) as member:
                        self._copy(content, member.write)
            sha256 = self._hash(file)
            self.keep(file, sha256)
        return sha256

    def unpack(self, sha256: str, parent: Path) -> Path | None:
        """Return a new folder with a blob's files, or None if the machine has no intact copy of the blob."""
        path = self.path(sha256)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        with file:
            if self._hash(file) != sha256:
                path.unlink(missing_ok=True)
                return None
            with zipfile.ZipFile(file) as archive:
                _require_room(parent, sum(member.file_size for member in archive.infolist()))
                target = Path(tempfile.mkdtemp(dir=parent))
                for member in archive.infolist():
                    # This drops the parts of a name that would leave the folder, and makes no links.
                    archive.extract(member, target)
                    self._on_progress()
        os.utime(path)  # Eviction goes by this time.
        return target

    def _hash(self, file: BinaryIO) -> str:
        digest = hashlib.sha256()
        file.seek(0)
        self._copy(file, digest.update)
        return digest.hexdigest()

    def _copy(self, source: IO[bytes], write: Callable[[bytes], object]) -> None:
        while chunk := source.read(MIB):
            write(chunk)
            self._on_progress()


def _require_room(folder: Path, size: int) -> None:
    if not folders.has_room(folder, size=size):
        raise OSError(errno.ENOSPC, "the disk is nearly full", str(folder))
