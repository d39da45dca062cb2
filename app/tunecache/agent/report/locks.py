"""Reads the lock file that holds all a job may use, and writes one from what a job has used."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent.parts import Parts
from tunecache.agent.unshared import entry_of
from tunecache.client.atomic_files import atomic_write
from tunecache.client.mirror.feed import Entry
from tunecache.core.differences import differences
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError, TooLargeError, TunecacheError
from tunecache.core.keys import XLA, Key, KeyOrDigest
from tunecache.formats import lock_file


@dataclass(frozen=True, slots=True)
class Locked:
    """The content of a lock file."""

    entries: dict[str, Entry]
    kernels: dict[tuple[str, str], Key]  # This has one key for each kind and hlo.

    @classmethod
    def of(cls, results: Iterable[Submission]) -> "Locked":
        locked = cls(entries={}, kernels={})
        for position, result in enumerate(results):
            entry = entry_of(result)
            locked.entries[entry.digest] = entry._replace(sequence=position, seconds=None)
            if isinstance(result.key, Key):
                locked.kernels[result.key.kind, result.key.hlo] = result.key
        return locked

    def explain_miss(self, key: KeyOrDigest) -> str:
        """Return what to add to a kernel's name if the file has it for another device or version."""
        if isinstance(key, str) or not (stored := self.kernels.get((key.kind, key.hlo))):
            return ""
        parts = differences((key.device, str(key.version or "")), (stored.device, str(stored.version)))
        return "".join(f" (locked for {part.stored}, not {part.wanted})" for part in parts)


def load(path: str) -> Locked:
    try:
        with Path(path).open("rb") as file:
            is_too_large = Path(path).stat().st_size > lock_file.MAX_BYTES
            data = b"" if is_too_large else file.read(lock_file.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}. Write it with `run --write-lock`.") from None
    if is_too_large or len(data) > lock_file.MAX_BYTES:
        raise TooLargeError(f"{path} is over the limit of {lock_file.MAX_BYTES:,} bytes for a lock file.")
    return Locked.of(lock_file.read(data, path))


def check_target(path: Path) -> None:
    """Refuse a path now, and not after the command has run for hours."""
    if path.is_dir():
        raise InvalidInputError(f"{path} is a directory. Give --write-lock the name of a file.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InvalidInputError(f"{path} cannot be written, since its folder is missing or read-only.")


def write(path: Path, parts: Parts) -> None:
    """Write every entry that the job used. Raise an error if some are not known."""
    not_written = f"so {path} is not written."
    if not parts.xla_activity.are_hits_known:
        raise TunecacheError(f"XLA wrote no dump that shows which entries it used, {not_written}")
    entries = list(parts.xla_activity.from_elsewhere.values())
    for use in {use.digest: use for use in parts.usage.uses()}.values():
        if use.entry is None:
            raise TunecacheError(f"{use.name} has no result that could be used again, {not_written}")
        entries.append(use.entry)
    if any(entry.kind == XLA and entry.result.text is None for entry in entries):
        raise TunecacheError(f"one of XLA's results has fields that need a newer tunecache, {not_written}")
    if not entries:  # A job that fell back to the CPU must not empty a good lock file.
        raise TunecacheError(f"the command used no tuned kernel, {not_written}")
    with atomic_write(path) as file:
        file.write(lock_file.to_bytes(entries))
    if parts.usage.unshared_seconds:
        parts.messages.note(f"warning: the tuning that cannot be shared is not in {path}.")
    parts.messages.note(f"wrote {len(entries):,} {'entry' if len(entries) == 1 else 'entries'} to {path}.")
