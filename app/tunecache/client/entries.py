"""Looks up and writes entries, in as many calls as the server's limits need."""

import base64
import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from tunecache.client.answers import Written
from tunecache.client.connection import Connection
from tunecache.core.entries import Submission, result_fields
from tunecache.core.errors import TooLargeError, TunecacheError
from tunecache.core.keys import Key, digest_of, lacks_version
from tunecache.core.limits import MIB

# Far below what the server allows, so that each call is quick and holds the namespace's lock briefly.
_WRITE_KEYS = 1000
_LOOKUP_KEYS = 10_000
_CALL_BYTES = 16 * MIB
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

Fields = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Receipt:
    written: list[Written]
    version: int
    epoch: str


def key_fields(key: Key | str) -> Fields:
    if isinstance(key, str):
        return {"digest": key}
    return {"kind": key.kind, "device": key.device, "hlo": key.hlo, "version": key.version}


def entry_fields(submission: Submission) -> Fields:
    return {**key_fields(submission.key), **result_fields(submission.result.value)}


def result_of(fields: Fields) -> str | bytes | None:
    return base64.b64decode(fields["result_base64"]) if "result_base64" in fields else fields.get("result")


def look_up(connection: Connection, keys: Sequence[Key | str]) -> list[str | bytes | None]:
    # A checked digest needs no escaping.
    items = [
        f'{{"digest":"{key}"}}'.encode() if isinstance(key, str) else _json(key_fields(key)) for key in keys
    ]
    return [
        each.get("result") or result_of(each)
        for body in _bodies(connection, {}, "keys", items, _LOOKUP_KEYS)
        for each in connection.call("POST", "lookup", body=body)["results"]
    ]


def _json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def write(
    connection: Connection,
    entries: Sequence[Fields],
    options: Fields,
    on_progress: Callable[[int], None] = lambda count: None,
) -> Receipt:
    """`options` are the fields of `POST /entries` beside `entries`."""
    options = {name: value for name, value in options.items() if value is not None}
    if not (options.get("replace") and (repeats := _repeats(entries))):
        return _write(connection, entries, options, on_progress)
    # A key's first result wins. In a later call, another would replace it again.
    firsts = [entry for index, entry in enumerate(entries) if index not in repeats]
    winners = iter(_write(connection, firsts, options, on_progress).written)
    rest = _write(
        connection, [entries[index] for index in sorted(repeats)], options | {"replace": False}, on_progress
    )
    others = iter(rest.written)
    written = [next(others if index in repeats else winners) for index in range(len(entries))]
    return Receipt(written, rest.version, rest.epoch)


def make_namespace(connection: Connection) -> str:
    """An empty write makes it, if need be. Returns its epoch."""
    return write(connection, [], {}).epoch


def _repeats(entries: Sequence[Fields]) -> set[int]:
    """The places of the entries whose key came before."""
    first_places: dict[Key | str, int] = {}
    for index, entry in enumerate(entries):
        key = entry.get("digest") or Key(entry["device"], entry["hlo"], entry["version"], entry["kind"])
        first_places.setdefault(key if lacks_version(key) else digest_of(key), index)
    return set(range(len(entries))).difference(first_places.values())


def _write(
    connection: Connection,
    entries: Sequence[Fields],
    options: dict[str, Any],
    on_progress: Callable[[int], None],
) -> Receipt:
    written: list[Written] = []
    for body in _bodies(connection, options, "entries", list(map(_json, entries)), _WRITE_KEYS):
        try:
            answer = connection.call("POST", "entries", body=body, slow=bool(options.get("replace")))
        except TunecacheError as error:
            if written:
                raise error.at(f"after {len(written):,} of {len(entries):,} entries had gone up") from None
            raise
        written += [
            Written(each["digest"], each["status"], result_of(each) or "") for each in answer["results"]
        ]
        if "if_epoch" in options:
            options["if_epoch"] = answer["epoch"]  # Our own replacements change it.
        on_progress(len(answer["results"]))
    return Receipt(written, answer["version"], answer["epoch"])


def _bodies(
    connection: Connection, options: Fields, name: str, items: Sequence[bytes], max_keys: int
) -> Iterator[bytes]:
    """At least one body, of items in JSON. Each is made with `options` as they are by then."""
    limits = connection.limits()
    room = limits.max_body_bytes - len(_json(options)) - 100
    if (largest := max(map(len, items), default=0)) > room:
        raise TooLargeError(f"an entry of {largest:,} bytes is over the server's limit for a request.")
    start = 0
    while True:
        batch = items[start : start + min(max_keys, limits.max_keys)]
        # The commas between them count too.
        fitting = bisect_right(list(accumulate(map(len, batch))), min(room, _CALL_BYTES) - len(batch))
        batch = batch[: max(fitting, 1)]
        yield b"%b%b]}" % (_json({**options, name: []})[:-2], b",".join(batch))
        if (start := start + len(batch)) == len(items):
            return
