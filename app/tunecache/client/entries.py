"""Looks up and writes entries, in as many requests as the server's limits require."""

import base64
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tunecache.client import batches
from tunecache.client.api import ApiClient, Batch, Fields
from tunecache.client.models import Written
from tunecache.core.entries import Submission, result_fields, tuning_time_fields
from tunecache.core.errors import TunecacheError
from tunecache.core.keys import Key, KeyOrDigest, digest_of, lacks_version

# These are far below what the server allows, so that each call is quick and holds the namespace's lock
# briefly.
_WRITE_KEYS = 1000
_LOOKUP_KEYS = 10_000


@dataclass(frozen=True, slots=True)
class UploadReceipt:
    """The outcome of each entry in a write, and the namespace's version and epoch after it."""

    written: list[Written]
    version: int
    epoch: str


def key_fields(key: KeyOrDigest) -> Fields:
    if isinstance(key, str):
        return {"digest": key}
    return {"kind": key.kind, "device": key.device, "hlo": key.hlo, "version": key.version}


def entry_fields(submission: Submission) -> Fields:
    seconds = submission.metadata.tuning_seconds if submission.metadata else None
    return {
        **key_fields(submission.key),
        **result_fields(submission.result.value),
        **tuning_time_fields(seconds),
    }


def result_of(fields: Fields) -> str | bytes | None:
    """Return the result in a JSON object, whether it is text or base64, or None if there is none."""
    return base64.b64decode(fields["result_base64"]) if "result_base64" in fields else fields.get("result")


def look_up(api: ApiClient, keys: Sequence[KeyOrDigest]) -> list[str | bytes | None]:
    """Return the result of each key, or None for a miss."""
    return _look_up_encoded(api, [batches.encode(key_fields(key)) for key in keys])


def look_up_digests(api: ApiClient, digests: Sequence[str]) -> list[str | bytes | None]:
    """Like `look_up`, for at least one digest. A checked digest needs no escaping, and has no line break."""
    lines = '{"digest":"' + '"}\n{"digest":"'.join(digests) + '"}'
    return _look_up_encoded(api, lines.encode().split(b"\n"))


def _look_up_encoded(api: ApiClient, keys: Sequence[bytes]) -> list[str | bytes | None]:
    return [
        lookup.get("result") or result_of(lookup)
        for response in batches.send_all(api, {}, "keys", keys, _LOOKUP_KEYS, api.lookup)
        for lookup in response["results"]
    ]


def answers(api: ApiClient, keys: Sequence[Fields], options: Fields) -> list[tuple[Fields, str | None]]:
    """Return the server's whole answer for each key, with the epoch in which it was given."""
    responses = batches.send_all(
        api, options, "keys", list(map(batches.encode, keys)), _LOOKUP_KEYS, api.lookup
    )
    return [(answer, response["epoch"]) for response in responses for answer in response["results"]]


def write(
    api: ApiClient,
    entries: Sequence[Fields],
    options: Fields,
    on_progress: Callable[[int], object] = lambda count: None,
) -> UploadReceipt:
    """Write `entries`. `options` are the other fields of the request, such as `labels` and `since_epoch`."""
    options = {name: value for name, value in options.items() if value is not None}
    duplicates = _duplicate_indexes(entries) if options.get("replace") else set()
    if not duplicates:
        return _write(api, entries, options, on_progress)
    # A key's first result must win. Sent with `replace` in a later batch, a duplicate would overwrite it.
    first_entries = [entry for index, entry in enumerate(entries) if index not in duplicates]
    duplicate_entries = [entries[index] for index in sorted(duplicates)]
    first_outcomes = iter(_write(api, first_entries, options, on_progress).written)
    receipt = _write(api, duplicate_entries, options | {"replace": False}, on_progress)
    duplicate_outcomes = iter(receipt.written)
    written = [
        next(duplicate_outcomes if index in duplicates else first_outcomes) for index in range(len(entries))
    ]
    return UploadReceipt(written, receipt.version, receipt.epoch)


def create_namespace(api: ApiClient) -> str:
    """Create the namespace with an empty write, unless it exists, and return its epoch."""
    return write(api, [], {}).epoch


def _key_of(entry: Fields) -> KeyOrDigest:
    return entry.get("digest") or Key(entry["device"], entry["hlo"], entry["version"], entry["kind"])


def _duplicate_indexes(entries: Sequence[Fields]) -> set[int]:
    """Return the indexes of the entries whose key appears earlier in the list."""
    first_indexes: dict[KeyOrDigest, int] = {}
    for index, entry in enumerate(entries):
        key = _key_of(entry)
        first_indexes.setdefault(key if lacks_version(key) else digest_of(key), index)
    return set(range(len(entries))).difference(first_indexes.values())


def _write(
    api: ApiClient, entries: Sequence[Fields], options: dict[str, Any], on_progress: Callable[[int], object]
) -> UploadReceipt:
    def send(batch: Batch) -> UploadReceipt:
        response = api.write_entries(batch, secrets.token_hex(16) if options.get("replace") else None)
        if "if_epoch" in options:
            options["if_epoch"] = response["epoch"]  # A replacement starts the epoch of the next batch.
        written = [
            Written(result["digest"], result["status"], result_of(result) or result_of(entry) or "")
            for entry, result in zip(entries[batch.start : batch.stop], response["results"], strict=True)
        ]
        return UploadReceipt(written, response["version"], response["epoch"])

    written: list[Written] = []
    items = list(map(batches.encode, entries))
    try:
        for receipt in batches.send_all(api, options, "entries", items, _WRITE_KEYS, send):
            written += receipt.written
            on_progress(len(receipt.written))
    except TunecacheError as error:
        if written:
            raise error.at(f"after {len(written):,} of {len(entries):,} entries had been uploaded") from None
        raise
    return UploadReceipt(written, receipt.version, receipt.epoch)
