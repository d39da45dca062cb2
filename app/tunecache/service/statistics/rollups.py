"""Adds counts to the stored statistics, and keeps their size bounded.

Each count goes into a row for its minute, its hour and its day, and the finer rows expire sooner. Each day
has separate rows for a limited number of devices and label values. Later values share one row.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.statistics import KeyDimensions
from tunecache.service import threads
from tunecache.store.queries import namespaces, statistics
from tunecache.store.queries.statistics import ALL_TIME, Bucket

MINUTE = 60
HOUR = 3600
DAY = 86400
KEPT_SECONDS = {MINUTE: 2 * DAY, HOUR: 35 * DAY, DAY: 400 * DAY}
OTHER = "(other)"

# One token can give at most this many of each their own rows in one day, and all tokens together four times
# as many. So one token cannot crowd out the others' values.
_TOKENS_AT_THE_LIMIT = 4
_MAX_GROUPS = 500
_MAX_LABEL_NAMES = 32
_MAX_LABEL_VALUES = 100
_MAX_ABSENT_NAMESPACES = 1000


class TrafficSource(NamedTuple):
    """The namespace and labels that traffic is counted under, and who sent it."""

    namespace: str
    labels: tuple[tuple[str, str], ...] = ()
    caller: str = ""  # This is the token's name, if the traffic can bring new labels or devices.


# The string is a counter name from `core.statistics.COUNTS`.
CounterKey = tuple[TrafficSource, KeyDimensions, str]
CounterDeltas = Counter[CounterKey]


async def add(connection: AsyncConnection, deltas_by_time: Mapping[datetime, CounterDeltas]) -> None:
    """Add counts to their rows. Those are locked in a fixed order, and only by the last statements."""
    namespace_names = {source.namespace for deltas in deltas_by_time.values() for source, _, _ in deltas}
    absent = namespace_names - await namespaces.existing(connection, namespace_names)
    days: dict[int, _DailyValues] = {}
    for time, deltas in deltas_by_time.items():
        second = int(time.timestamp())
        day = days.setdefault(second // DAY, _DailyValues(second - second % DAY, absent))
        await day.load(connection, {source for source, _, _ in deltas})
    rows = await threads.run(_to_rows, days, deltas_by_time)
    await statistics.admit_values(connection, [value for day in days.values() for value in day.admitted])
    await statistics.add(connection, rows)


async def recent_devices(connection: AsyncConnection, namespace_name: str, now: int) -> set[str]:
    """Return the devices that have had traffic lately, including those that only missed."""
    today = now - now % DAY
    days = range(today - KEPT_SECONDS[HOUR], today + 1, DAY)
    groups = await statistics.values_on_days(connection, days, f"{namespace_name} groups")
    return {group.split("'")[1] for group in groups}


class _DailyValues:
    """Tracks which values have their own rows on one day. The first to arrive get them, up to a limit."""

    def __init__(self, start: int, absent_namespaces: set[str]) -> None:
        self._start = start
        self._absent = absent_namespaces
        self._values: dict[str, set[str]] = {}
        self.admitted: list[tuple[int, str, str]] = []

    async def load(self, connection: AsyncConnection, sources: set[TrafficSource]) -> None:
        scopes: set[str] = set()
        for namespace_name, labels, caller in sources:
            parts = ("groups", "labels", *(f"label {label}" for label, _ in labels))
            shared = ("", *(f"{namespace_name} {part}" for part in parts))
            scopes.update(shared, (_of_caller(scope, caller) for scope in shared))
        if scopes := scopes - self._values.keys():
            stored = await statistics.admitted_values(connection, self._start, scopes)
            self._values |= {scope: stored[scope] for scope in scopes}

    def admits(self, scope: str, value: str, limit: int, caller: str) -> bool:
        values = self._values[scope]
        own_values = self._values[_of_caller(scope, caller)]
        if value not in values and len(own_values) < limit and len(values) < _TOKENS_AT_THE_LIMIT * limit:
            values.add(value)
            own_values.add(value)
            self.admitted += [(self._start, scope, value), (self._start, _of_caller(scope, caller), value)]
        return value in values

    def admits_namespace(self, namespace_name: str, caller: str) -> bool:
        """Admit a limited number of namespaces that do not exist.

        They must be counted, because a first job misses before its write creates the namespace.
        """
        return namespace_name not in self._absent or self.admits(
            "", namespace_name, _MAX_ABSENT_NAMESPACES, caller
        )


def _to_rows(
    days: Mapping[int, _DailyValues], deltas_by_time: Mapping[datetime, CounterDeltas]
) -> dict[Bucket, Counter[str]]:
    rows = defaultdict[Bucket, Counter[str]](Counter)
    for time, deltas in deltas_by_time.items():
        second = int(time.timestamp())
        for (source, group, counter), count in deltas.items():
            if count:
                for bucket in _buckets(days[second // DAY], second, source, group):
                    rows[bucket][counter] += count
    return rows


def _of_caller(scope: str, caller: str) -> str:
    return f"({caller}) {scope}"  # No namespace's name starts with a parenthesis.


def _buckets(day: _DailyValues, second: int, source: TrafficSource, group: KeyDimensions) -> Iterator[Bucket]:
    namespace_name, _, caller = source
    if not day.admits_namespace(namespace_name, caller):
        return
    yield Bucket(namespace_name, seconds=ALL_TIME, label="", start=0, kind=group.kind)
    if (group.device or group.version) and not day.admits(
        f"{namespace_name} groups", "'".join(group), _MAX_GROUPS, caller
    ):
        group = KeyDimensions(group.kind, OTHER, OTHER)
    labels = [
        (
            label,
            value
            if day.admits(f"{namespace_name} label {label}", value, _MAX_LABEL_VALUES, caller)
            else OTHER,
        )
        for label, value in source.labels
        if day.admits(f"{namespace_name} labels", label, _MAX_LABEL_NAMES, caller)
    ]
    for seconds in KEPT_SECONDS:
        start = second - second % seconds
        yield Bucket(
            namespace_name,
            seconds,
            label="",
            start=start,
            kind=group.kind,
            device=group.device,
            version=group.version,
        )
        for label, value in labels:
            yield Bucket(namespace_name, seconds, label=label, start=start, value=value)
