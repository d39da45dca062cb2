"""Sends a job's hits and misses to the server's statistics."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from tunecache.client.api import ApiClient, Batch, Fields
from tunecache.client.entries import key_fields
from tunecache.core.errors import ConnectionClosedError, GatewayError, TooLargeError
from tunecache.core.keys import XLA, Key, KeyOrDigest, digest_of
from tunecache.core.limits import MIB

_MAX_MISSED = 1000
_MAX_MISSED_BYTES = 2 * MIB
_MAX_AGE_SECONDS = 30 * 24 * 3600

# These are a kind, a device and a version. The last two are None if they are not known.
Group = tuple[str, str | None, int | str | None]


class UsedKey(NamedTuple):
    """A key, with the time that its hit saved or that its tuning took."""

    key: KeyOrDigest
    tuning_seconds: float | None


@dataclass(frozen=True, slots=True)
class Report:
    """The usage of one period. The server counts each id once, so a report may be sent again."""

    id: str
    started_at: float  # This is a monotonic time, since the wall clock may be corrected during a job.
    hits: Sequence[UsedKey]
    misses: Sequence[UsedKey]
    unnamed_misses: Counter[Group]
    hits_known: bool
    list_missed: bool


def group_of(key: KeyOrDigest) -> Group:
    return (key.kind, key.device, key.version) if isinstance(key, Key) else (XLA, None, None)


def send(api: ApiClient, report: Report, *, labels: Mapping[str, str], warm: bool) -> None:
    body = {
        "id": report.id,
        "warm": warm,
        "hits_known": report.hits_known,
        "age_seconds": min(time.monotonic() - report.started_at, _MAX_AGE_SECONDS),
        "labels": labels,
    }
    listed = _keys_to_list(report.misses if report.list_missed else ())
    # The server counts each report id once, so a report that is too large cannot be split. It lists fewer
    # keys instead, and keeps its full counts.
    while True:
        parts = {
            "counts": _counts(report, listed),
            "missed": [key_fields(miss.key) for miss in listed],
        }
        request = Batch(json.dumps(body | parts).encode(), 0, len(listed))
        try:
            api.report_usage(request)
            return
        except (TooLargeError, GatewayError, ConnectionClosedError) as error:
            if not listed or (isinstance(error, GatewayError) and error.status != 413):
                raise
            if isinstance(error, ConnectionClosedError) and not request.is_worth_splitting:
                raise
            listed = listed[: len(listed) // 2]


def _counts(report: Report, listed: Sequence[UsedKey]) -> list[Fields]:
    hits = Counter(group_of(hit.key) for hit in report.hits)
    misses = Counter(group_of(miss.key) for miss in report.misses) + report.unnamed_misses
    times = defaultdict[Group, dict[str, Any]](dict)
    for key, seconds in report.hits:
        if seconds is not None:
            fields = times[group_of(key)]
            fields["timed_hits"] = fields.get("timed_hits", 0) + 1
            fields["saved_seconds"] = round(fields.get("saved_seconds", 0) + seconds, 3)
    for key, seconds in listed:
        if seconds is not None:
            times[group_of(key)].setdefault("tuned", {})[digest_of(key)] = seconds
    return [
        {
            **dict(zip(("kind", "device", "version"), group, strict=True)),
            "hits": hits[group],
            "misses": misses[group],
            **times[group],
        }
        for group in hits + misses
    ]


def _keys_to_list(misses: Sequence[UsedKey]) -> list[UsedKey]:
    """Return as many missed keys as fit in a report. The server uses them to tell why they missed."""
    listed = misses[:_MAX_MISSED]
    sizes = accumulate(len(json.dumps(key_fields(miss.key))) for miss in listed)
    return [miss for miss, size in zip(listed, sizes, strict=True) if size <= _MAX_MISSED_BYTES]
