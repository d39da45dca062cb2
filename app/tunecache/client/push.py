"""Uploads checked results, split into as many calls as the server's limits need."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tunecache.client.connection import LONG_CALL_SECONDS, Connection
from tunecache.core.entries import Submission
from tunecache.core.errors import TooLargeError, TunecacheError
from tunecache.core.keys import Key, digest_of, stamped
from tunecache.core.limits import MIB, Limits

# Smaller than the server allows, so that no call holds the namespace's lock for long.
_CALL_KEYS = 10_000
_CALL_BYTES = 32 * MIB


@dataclass(slots=True)
class Pushed:
    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[str] = field(default_factory=list)  # digests
    version: int | None = None
    epoch: str | None = None


def fetch_limits(connection: Connection) -> Limits:
    answer = connection.call("GET", "/v1/limits")
    return Limits(**{limit.name: answer[limit.name] for limit in fields(Limits)})


def distinct(submissions: Sequence[Submission], version: int | None, *, replace: bool) -> list[Submission]:
    """Each key and result once, with `version` given to keys that have none.

    A dump and a directory hold the same results, the one with keys and the other by digest.
    To `replace`, only a key's first result is kept, since another in a later call would replace it again.
    """
    kept: dict[tuple[Key | str, str | bytes], Submission] = {}
    for submission in submissions:
        key = submission.key if version is None else stamped(submission.key, version)
        name = key if isinstance(key, Key) and key.version is None else digest_of(key)
        identity = name, "" if replace else submission.result.value
        first = kept.setdefault(identity, Submission(key, submission.result))
        if isinstance(first.key, str):
            kept[identity] = Submission(key, first.result)
    return list(kept.values())


def push(
    connection: Connection,
    submissions: Sequence[Submission],
    limits: Limits,
    options: Mapping[str, Any],
    on_progress: Callable[[int], None],
) -> Pushed:
    """`options` are the fields of `POST /entries` beside `entries`."""
    options = {name: value for name, value in options.items() if value is not None}
    pushed = Pushed()
    room = limits.max_body_bytes - len(json.dumps(options)) - 100
    for batch in list(_batches(submissions, min(_CALL_KEYS, limits.max_keys), room)):
        body = json.dumps({**options, "entries": []})[:-2].encode() + b",".join(batch) + b"]}"
        try:
            answer = connection.call("POST", "entries", body=body, seconds=LONG_CALL_SECONDS)
        except TunecacheError as error:
            if done := pushed.counts.total():
                raise error.at(f"after {done:,} of {len(submissions):,} entries had gone up") from None
            raise
        pushed.counts.update(answer["counts"])
        pushed.conflicts += [
            result["digest"] for result in answer["results"] if result["status"] == "conflict"
        ]
        pushed.version, pushed.epoch = answer["version"], answer["epoch"]
        if "if_epoch" in options:
            options["if_epoch"] = pushed.epoch  # Our own replacements change it.
        on_progress(len(batch))
    return pushed


def _batches(submissions: Sequence[Submission], max_keys: int, max_bytes: int) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for submission in submissions:
        encoded = json.dumps(_entry_fields(submission), ensure_ascii=False).encode()
        if len(encoded) > max_bytes:
            raise TooLargeError(
                f"an entry of {len(encoded):,} bytes is over the server's limit for a request."
            )
        if batch and (len(batch) == max_keys or size + len(encoded) > min(max_bytes, _CALL_BYTES)):
            yield batch
            batch, size = [], 0
        batch.append(encoded)
        size += len(encoded) + 1
    yield batch


def _entry_fields(submission: Submission) -> dict[str, object]:
    key, value = submission.key, submission.result.value
    result = (
        {"result": value} if isinstance(value, str) else {"result_base64": base64.b64encode(value).decode()}
    )
    if isinstance(key, str):
        return {"digest": key, **result}
    return {"kind": key.kind, "device": key.device, "hlo": key.hlo, "version": key.version, **result}
