"""Sends a job's hits and misses to the server's statistics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunecache.core.keys import XLA, Key, KeyOrDigest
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
