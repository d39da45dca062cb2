"""Reads and writes JSON Lines, the only export format that can hold every kind.

Each line is one entry, in the form that `POST /entries` takes.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tunecache.core import decoding
from tunecache.core.entries import Metadata, Submission, result_fields
from tunecache.core.errors import InvalidInputError, TooLargeError, errors_at, excerpt
from tunecache.core.json_parsing import parse_json
from tunecache.core.keys import XLA, KeyOrDigest, parse_version
from tunecache.core.limits import Limits
from tunecache.core.lines import Lines
from tunecache.formats import json_entries, json_metadata

_KEY_AND_RESULT_FIELDS = ("kind", "device", "hlo", "version", "digest", "result", "result_base64")
_FIELDS = (*_KEY_AND_RESULT_FIELDS, *json_metadata.FIELDS)
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"', re.ASCII)
_ENTRY_START = re.compile(
    rf'\s*\{{(?=[ \t]*"(?:{"|".join(_FIELDS)})")[^\r\n]*?"(?:hlo"\s*:|digest"\s*:\s*"[\w-]{{43}}")', re.ASCII
)
LINE = re.compile(r"\S[^\r\n]*", re.ASCII)


def format_line(key: KeyOrDigest, result: str | bytes, metadata: Metadata | None = None) -> bytes:
    """Format one entry as a line."""
    fields = entry_fields(key, result)
    if metadata:
        fields |= json_metadata.to_fields(metadata)
    return json.dumps(fields).encode() + b"\n"


def entry_fields(key: KeyOrDigest, result: str | bytes) -> dict[str, object]:
    fields: dict[str, object]
    if isinstance(key, str):
        fields = {"kind": XLA, "digest": key}
    else:
        fields = {"kind": key.kind, "device": key.device, "hlo": key.hlo}
        if key.version is not None:
            fields["version"] = key.version
    return {**fields, **result_fields(result)}


def is_json(head: bytes) -> bool:
    """Return whether a file starts like a JSON object or a list of objects."""
    return bool(_JSON_START.match(decoding.preview(head)))


def starts_with_entry(head: bytes) -> bool:
    """Return whether a file starts with an entry.

    This is stricter than `is_json`, because a directory may also hold logs and settings in JSON.
    """
    return bool(_ENTRY_START.match(decoding.preview(head)))


def read(data: bytes, name: str, limits: Limits) -> Iterator[Submission | InvalidInputError]:
    """Yield each entry of a file, or the error that says why its line is invalid."""
    with errors_at(name):
        text = decoding.decode(data)
    lines = Lines(text)
    for count, match in enumerate(LINE.finditer(text), 1):
        limits.check_count(count)
        try:
            yield to_submission(parse_line(match[0], limits), limits)
        except InvalidInputError as error:
            yield error.at(f"{name}:{lines.number_at(match.start())}")


def parse_line(text: str, limits: Limits) -> dict[str, Any]:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInputError("the line is not UTF-8. Save the file as UTF-8.") from None
    # JSON may need six bytes to escape one byte of a key or a result. Metadata shares this allowance.
    if size > 12 * limits.max_item_bytes + 4096:
        raise TooLargeError(f"the line is {size:,} bytes, more than a key and a result may be.")
    try:
        # When files are concatenated, the byte-order mark of each one ends up at the start of a line.
        fields = parse_json("the line", text.removeprefix("\ufeff"), limits, _describe_error)
    except TooLargeError:
        fields = None  # An entry has few levels, so a deeply nested line is malformed, not too large.
    if not isinstance(fields, dict):
        raise InvalidInputError("the line must be one entry: a JSON object with a key and a result.")
    return fields


def _describe_error(error: json.JSONDecodeError) -> str:
    return (
        f"the line is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). "
        "Give one whole entry on each line."
    )


def to_submission(fields: dict[str, Any], limits: Limits) -> Submission:
    for name, value in fields.items():
        if name not in _FIELDS:
            raise InvalidInputError(
                f"{excerpt(name)} is not a field of an entry, which has {', '.join(_FIELDS)}."
            )
        if name in json_metadata.FIELDS:
            continue
        if not (value is None or isinstance(value, str) or (name == "version" and type(value) is int)):
            expected = "a whole number or a string" if name == "version" else "a string"
            raise InvalidInputError(f"{name} must be {expected}.")
    kind, device, hlo, version, digest, result, result_base64 = map(fields.get, _KEY_AND_RESULT_FIELDS)
    kind = XLA if kind is None else kind
    key = json_entries.key_from_fields(kind, device, hlo, version and parse_version(version), digest, limits)
    submission = json_entries.submission_from_fields(kind, key, result, result_base64, limits)
    metadata = json_metadata.from_fields(kind, fields, limits)
    return replace(submission, metadata=metadata) if metadata else submission
