"""Reads and writes lock files, which hold exactly the entries that a command used.

A lock file is JSON Lines: a header, one line for each entry, and a last line with their number. Each entry
has a checksum of its own, so that damage is traced to a line, and one changed entry changes one line.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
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
    offset = 0

    def lines() -> Iterator[str]:
        nonlocal offset
        for match in jsonl.LINE.finditer(text):
            offset = match.start()
            if match[0].startswith(("<<<<<<<", "=======", ">>>>>>>")):
                raise InvalidInputError("the line marks a merge conflict.")
            if not match[0].startswith("#"):
                yield match[0]

    try:
        return _entries_in(lines())
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}:{Lines(text).number_at(offset)}: {error} {_ADVICE}") from None


def _entries_in(lines: Iterator[str]) -> list[Submission]:
    if (header := next(lines, None)) is None:
        raise InvalidInputError("the lock file is empty.")
    if "tunecache_lock" not in header:
        raise InvalidInputError('this is not a lock file, which starts with {"tunecache_lock": 1}.')
    if jsonl.parse_line(header, _LIMITS).get("tunecache_lock") != _FORMAT:
        raise InvalidInputError("the lock file's format is not known. It may need a newer tunecache.")

    entries: dict[str, Submission] = {}
    for line in lines:
        fields = jsonl.parse_line(line, _LIMITS)
        if fields.keys() == {"entries"}:
            break
        if fields.pop("checksum", None) != _checksum(fields):
            raise InvalidInputError("the entry does not match its checksum, so it is damaged or was edited.")
        entry = jsonl.to_submission(fields, _LIMITS)
        if lacks_version(entry.key):
            raise InvalidInputError("the key has no version.")
        if entries.setdefault(digest_of(entry.key), entry) is not entry:
            raise InvalidInputError("an earlier line has the same key.")
    else:
        raise InvalidInputError("the lock file is cut off after this line.")

    if fields["entries"] != len(entries):
        raise InvalidInputError(
            f"the file has {len(entries):,} entries, which is not the number on this line."
        )
    if next(lines, None):
        raise InvalidInputError("the line comes after the one that ends the lock file.")
    return list(entries.values())
