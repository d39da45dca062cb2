"""Replaces winners, and reports what happened even if the request had to be sent twice.

A replacement starts a new epoch. If this client or a gateway repeats the request, the repeat therefore finds
nothing to replace, or fails its `if_epoch` condition.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tunecache.client import batches
from tunecache.client.api import ApiClient, Batch, Fields
from tunecache.client.schemas import EventOut, LookupOut, LookupResult, WriteResult
from tunecache.core.errors import ConnectionClosedError, PreconditionError
from tunecache.core.keys import XLA
from tunecache.kinds import registry

_KEY_FIELDS = ("kind", "device", "hlo", "version", "digest")


@dataclass(frozen=True, slots=True)
class Replacement:
    """The outcome of one batch of replacements."""

    results: list[WriteResult]
    version: int
    epoch: str
    next_if_epoch: str  # The caller's next batch must require this epoch.


def replace(api: ApiClient, batch: Batch, entries: Sequence[Fields], if_epoch: str | None) -> Replacement:
    """Send `batch`, which is the encoded form of `entries`."""
    earlier_events = _latest_events(api, 1) if if_epoch is not None else []
    before = _look_up(api, batch, entries)
    retries_before = api.retries
    try:
        response = api.write_entries(batch, slow=True)
        replacement = Replacement(
            response["results"], response["version"], response["epoch"], next_if_epoch=response["epoch"]
        )
    except (PreconditionError, ConnectionClosedError) as error:
        if if_epoch is None or before["epoch"] != if_epoch:
            raise
        after = _look_up(api, batch, entries)
        if after["results"] == before["results"]:
            raise
        pairs = zip(entries, after["results"], strict=True)
        if not all(_is_winner(api, entry, lookup) for entry, lookup in pairs):
            if isinstance(error, PreconditionError) and api.retries != retries_before:
                raise PreconditionError(
                    f"the epoch of namespace {api.namespace} changed while the replacement was being "
                    "retried, and its results are not all the winners now. An earlier try may have stored "
                    "them before that change. `tunecache audit` shows what happened."
                ) from None
            raise
        events = _latest_events(api, 2)
        is_only_change = events[0]["action"] == "replace" and events[1:] == earlier_events
        epoch = str(after["epoch"])
        replacement = Replacement(
            [cast(WriteResult, {**lookup, "status": "exists"}) for lookup in after["results"]],
            after["version"],
            epoch,
            # If someone else has invalidated entries too, the server must refuse the batches that follow.
            next_if_epoch=epoch if is_only_change else if_epoch,
        )
    for old, new in zip(before["results"], replacement.results, strict=True):
        if new["status"] == "exists" and old["status"] == "miss":
            new["status"] = "stored"
        elif new["status"] == "exists" and _result(old) != _result(new):
            new["status"] = "replaced"
    return replacement


def _look_up(api: ApiClient, batch: Batch, entries: Sequence[Fields]) -> LookupOut:
    keys = [{name: entry[name] for name in _KEY_FIELDS if name in entry} for entry in entries]
    body = batches.encode({"keys": keys, "counted": False})
    return api.lookup(Batch(body, batch.start, batch.stop))


def _latest_events(api: ApiClient, count: int) -> list[EventOut]:
    return api.list_audit_events({"namespace": api.namespace, "limit": count}, slow=False)["events"]


def _is_winner(api: ApiClient, entry: Fields, lookup: LookupResult) -> bool:
    if lookup["status"] != "hit":
        return False
    kind = registry.named(entry.get("kind", XLA))
    sent, stored = (
        kind.config(kind.read_result(_result(fields), api.limits())) for fields in (entry, lookup)
    )
    return sent == stored


def _result(fields: Fields) -> str | bytes:
    return base64.b64decode(fields["result_base64"]) if "result_base64" in fields else str(fields["result"])
