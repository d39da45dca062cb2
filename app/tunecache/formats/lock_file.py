"""Reads and writes lock files, which hold exactly the entries that a command used.

A lock file is JSON Lines: a header, one line for each entry, and a last line with their number. Each entry
has a checksum of its own, so that damage is traced to a line, and one changed entry changes one line.
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from typing import Any

from tunecache.core import decoding
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError, errors_at
from tunecache.core.keys import Key, digest_of, lacks_version
from tunecache.core.limits import MIB, Limits
from tunecache.core.lines import Lines
from tunecache.formats import jsonl

MAX_BYTES = 1024 * MIB

_FORMAT = 1
_LIMITS = Limits(max_body_bytes=MAX_BYTES, max_keys=sys.maxsize)
_ADVICE = "Restore the file, or write it again with `tunecache run --write-lock`."


def to_bytes(entries: Iterable[Submission]) -> bytes:
    by_digest = {digest_of(entry.key): entry for entry in entries}
    lines: list[dict[str, object]] = [{"tunecache_lock": _FORMAT}]
    for entry in sorted(by_digest.values(), key=_order):
        fields = jsonl.entry_fields(entry.key, entry.result.value)
        lines.append({**fields, "checksum": _checksum(fields)})
    lines.append({"entries": len(by_digest)})
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def _order(entry: Submission) -> tuple[str, ...]:
    key = entry.key
    return (key.kind, key.hlo, key.device, str(key.version)) if isinstance(key, Key) else ("", key)


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]


def read(data: bytes, name: str) -> list[Submission]:
    """Return a lock file's entries, or raise InvalidInputError with the first line that is wrong."""
    with errors_at(name):
        text = decoding.decode(data)
    reader = _Reader()
    offset = 0
    try:
        for match in jsonl.LINE.finditer(text):
            offset = match.start()
            if not match[0].startswith("#"):
                reader.feed(match[0])
        return reader.finish()
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}:{Lines(text).number_at(offset)}: {error} {_ADVICE}") from None


class _Reader:
    """Checks a lock file's lines in order."""

    def __init__(self) -> None:
        self._entries: dict[str, Submission] = {}
        self._has_header = False
        self._has_ended = False

    def feed(self, line: str) -> None:
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise InvalidInputError("the line marks a merge conflict.")
        if self._has_ended:
            raise InvalidInputError("the line comes after the one that ends the lock file.")
        if not self._has_header:
            self._read_header(line)
            return
        fields = jsonl.parse_line(line, _LIMITS)
        if fields.keys() == {"entries"}:
            if fields["entries"] != len(self._entries):
                raise InvalidInputError(
                    f"the file has {len(self._entries):,} entries, which is not the number on this line."
                )
            self._has_ended = True
            return
        if fields.pop("checksum", None) != _checksum(fields):
            raise InvalidInputError("the entry does not match its checksum, so it is damaged or was edited.")
        entry = jsonl.to_submission(fields, _LIMITS)
        if lacks_version(entry.key):
            raise InvalidInputError("the key has no version.")
        if self._entries.setdefault(digest_of(entry.key), entry) is not entry:
            raise InvalidInputError("an earlier line has the same key.")

    def _read_header(self, line: str) -> None:
        if "tunecache_lock" not in line:
            raise InvalidInputError('this is not a lock file, which starts with {"tunecache_lock": 1}.')
        if jsonl.parse_line(line, _LIMITS).get("tunecache_lock") != _FORMAT:
            raise InvalidInputError("the lock file's format is not known. It may need a newer tunecache.")
        self._has_header = True

    def finish(self) -> list[Submission]:
        if not self._has_header:
            raise InvalidInputError("the lock file is empty.")
        if not self._has_ended:
            raise InvalidInputError("the lock file is cut off after this line.")
        return list(self._entries.values())
