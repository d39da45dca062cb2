"""The entries of a lock file, in the forms in which the agent serves them."""

import base64
from dataclasses import dataclass
from pathlib import Path

from tunecache.core.differences import differences
from tunecache.core.errors import InvalidInputError, TooLargeError
from tunecache.core.keys import XLA, XLA_FINGERPRINT, Key, KeyOrDigest, digest_of
from tunecache.formats import lock_file, xla_writer


@dataclass(frozen=True, slots=True)
class LockedEntries:
    """All that a locked job may use."""

    results: dict[Key, str]  # These are the plugins' results.
    xla_files: dict[str, bytes]  # The keys are paths in XLA's cache directory.
    kernels: dict[tuple[str, str], Key]  # This has one key for each kind and hlo.

    def explain_miss(self, key: KeyOrDigest) -> str:
        """Return what to add to a kernel's name if the file has it for another device or version."""
        if isinstance(key, str) or not (stored := self.kernels.get((key.kind, key.hlo))):
            return ""
        parts = differences((key.device, str(key.version or "")), (stored.device, str(stored.version)))
        return "".join(f" (locked for {part.stored}, not {part.wanted})" for part in parts)


def load(path: str) -> LockedEntries:
    try:
        with Path(path).open("rb") as file:
            is_too_large = Path(path).stat().st_size > lock_file.MAX_BYTES
            data = b"" if is_too_large else file.read(lock_file.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}. Write it with `run --write-lock`.") from None
    if is_too_large or len(data) > lock_file.MAX_BYTES:
        raise TooLargeError(f"{path} is over the limit of {lock_file.MAX_BYTES:,} bytes for a lock file.")
    locked = LockedEntries(results={}, xla_files={}, kernels={})
    for entry in lock_file.read(data, path):
        key, result = entry.key, entry.result
        if isinstance(key, Key):
            locked.kernels[key.kind, key.hlo] = key
        if entry.kind == XLA and result.text is not None:
            xla_file = xla_writer.classic_file(digest_of(key), result.text)
        elif entry.kind == XLA_FINGERPRINT and isinstance(key, Key) and result.binary is not None:
            xla_file = xla_writer.fingerprint_file(key, result.binary)
        else:
            if isinstance(key, Key) and result.text is not None:
                locked.results[key] = result.text
            continue
        locked.xla_files[xla_file["path"]] = base64.b64decode(xla_file["content_base64"])
    return locked
