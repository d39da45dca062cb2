"""Queries the stored statistics for hit rates over a window of time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from tunecache.core.entries import EntryFilter
from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.core.statistics import ARTIFACT_COUNTS, Counts, KeyDimensions
from tunecache.core.validation import check_name
from tunecache.service.devices import device_names
from tunecache.service.statistics.rollups import DAY, HOUR, KEPT_SECONDS, MINUTE
from tunecache.store.database import Database
from tunecache.store.queries import history, namespaces, statistics
from tunecache.store.queries.statistics import StatsScope

MAX_GROUPS = 200
MAX_POINTS = 1500

_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY)
_DEFAULT_MAX_POINTS = 200  # If no step is given, one is chosen that gives at most this many points.
_UNITS = {MINUTE: "minute", HOUR: "hour", DAY: "day"}
# Date arithmetic would overflow outside these times.
_EARLIEST = 2 * DAY
_LATEST = datetime(9998, 1, 1, tzinfo=UTC).timestamp()
_MAX_GROUPS_WITH_SERIES = 20
_MAX_INVALIDATIONS = 100


@dataclass(frozen=True, slots=True)
class StatsQuery:
    """Which traffic to sum, and how to group it."""

    # Only the filter's devices, version, kind, labels, since and until apply.
    entry_filter: EntryFilter = field(default_factory=EntryFilter)
    group_by: Sequence[str] = ()  # Give any of `kind`, `device` and `version`, or one `label:NAME`.
    step: int | None = None
    most_misses_first: bool = False  # Otherwise the groups with the most lookups come first.


@dataclass(frozen=True, slots=True)
class Window:
    """A period in Unix time, aligned with the stored rows that cover `seconds` each."""

    since: int
    until: int
    step: int
    seconds: int

    @property
    def starts(self) -> range:
        return range(self.since - self.since % self.step, self.until, self.step)


@dataclass(frozen=True, slots=True)
class Traffic:
    """The counts of a window, in total and over time."""

    total: Counts
    series: Mapping[int, Counts]  # The key is the start of a step. Steps without traffic are left out.


@dataclass(frozen=True, slots=True)
class StatsResult:
    """The traffic that matches a StatsQuery, overall and by group."""

    namespace_exists: bool
    window: Window
    traffic: Traffic
    groups: list[tuple[dict[str, str | None], Traffic]]
    more_groups: bool
    device_names: Mapping[str, str]
    invalidations: list[tuple[datetime, str, int]]  # Each item is (time, action, version).


class StatsService:
    """Reads the statistics that all replicas have saved."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def query(self, namespace_name: str, query: StatsQuery) -> StatsResult:
        label, parts = _grouping(query)
        window = _window(query, datetime.now(UTC).timestamp())
        scope = _scope(namespace_name, window, query.entry_filter)
        group_totals: dict[tuple[Any, ...], Counts] = {}
        group_series: dict[tuple[Any, ...], Counts] = {}
        invalidations: list[tuple[datetime, str, int]] = []
        async with self._database.snapshot() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            series = await statistics.grouped(connection, scope, [], step=window.step)
            if parts:
                scope = scope._replace(label=label)
                group_totals = await statistics.grouped(
                    connection, scope, parts, limit=MAX_GROUPS + 2, most_misses_first=query.most_misses_first
                )
            if 0 < len(group_totals) <= _MAX_GROUPS_WITH_SERIES:
                group_series = await statistics.grouped(connection, scope, parts, step=window.step)
            names = await device_names(
                connection, namespace_name, {value for group in group_totals for value in group}
            )
            if namespace:
                since = datetime.fromtimestamp(window.since, UTC)
                until = datetime.fromtimestamp(window.until, UTC)
                invalidations = await history.between(connection, namespace, since, until, _MAX_INVALIDATIONS)
        total = Counts()
        for counts in series.values():
            total.by_name.update(counts.by_name)
        groups = _traffic_by_group(query.group_by, group_totals, group_series)
        return StatsResult(
            namespace_exists=namespace is not None,
            window=window,
            traffic=Traffic(total, {start: counts for (start,), counts in series.items()}),
            groups=groups[:MAX_GROUPS],
            more_groups=len(groups) > MAX_GROUPS,
            device_names=names,
            invalidations=invalidations,
        )

    async def label_names(self, namespace_name: str, since: int) -> list[str]:
        """Return the labels that traffic has carried since the day of the Unix time `since`."""
        async with self._database.connect() as connection:
            return await statistics.label_names(connection, namespace_name, DAY, since - since % DAY)


def _traffic_by_group(
    group_by: Sequence[str],
    totals: Mapping[tuple[Any, ...], Counts],
    series: Mapping[tuple[Any, ...], Counts],
) -> list[tuple[dict[str, str | None], Traffic]]:
    """Pair each group with its traffic. A key of `series` is a group followed by the start of a step."""
    groups = []
    for group, total in totals.items():
        # These are not counted by key, so on their own they would form an empty group.
        without_key = sum(total.by_name[name] for name in ("pulled", "refused", *ARTIFACT_COUNTS))
        if any(group) or total.by_name.total() > without_key:
            values = {part: value or None for part, value in zip(group_by, group, strict=True)}
            points = {key[-1]: counts for key, counts in series.items() if key[:-1] == group}
            groups.append((values, Traffic(total, points)))
    return groups


def _grouping(query: StatsQuery) -> tuple[str, Sequence[str]]:
    """Validate `group_by`. Return the label whose rows are grouped, if any, and the columns to group by."""
    entry_filter = query.entry_filter
    labels = [part.removeprefix("label:") for part in query.group_by if part.startswith("label:")]
    parts = [part for part in query.group_by if not part.startswith("label:")]
    for part in parts:
        if part not in KeyDimensions._fields:
            raise InvalidInputError(
                f"cannot group by {excerpt(part)}. Give device, version, kind, or label:NAME."
            )
    if len(set(query.group_by)) < len(query.group_by):
        raise InvalidInputError("group_by lists the same part twice. Give each part once.")
    named = {*labels, *entry_filter.labels}
    if len(named) > 1 or (
        named and (parts or entry_filter.devices or entry_filter.version or entry_filter.kind)
    ):
        raise InvalidInputError(
            "each label is counted on its own, so it cannot be combined with another label, or "
            "with a device, version or kind."
        )
    return (check_name("label", labels[0]), ["value"]) if labels else ("", parts)


def _scope(namespace_name: str, window: Window, entry_filter: EntryFilter) -> StatsScope:
    label, value = next(iter(entry_filter.labels.items()), ("", None))
    parts: dict[str, Sequence[str]] = {"device": entry_filter.devices} if entry_filter.devices else {}
    for part, required in (("value", value), ("kind", entry_filter.kind), ("version", entry_filter.version)):
        if required is not None:
            parts[part] = [required]
    return StatsScope(
        namespace=namespace_name,
        seconds=window.seconds,
        since=window.since,
        until=window.until,
        label=label,
        parts=parts,
    )


def _window(query: StatsQuery, now: float) -> Window:
    """Widen the query's period to the boundaries of the finest rows that are still kept for its start."""
    entry_filter = query.entry_filter
    since = entry_filter.since.timestamp() if entry_filter.since else None
    until = entry_filter.until.timestamp() if entry_filter.until else max(now, (since or 0) + 1)
    if since is not None and since >= until:
        raise InvalidInputError("since must be before until.")
    until = min(max(until, _EARLIEST), _LATEST)
    if since is not None and now < until:
        until = now if since < now else min(until, since + DAY)
    if since is None:
        since = until - DAY
    else:
        oldest_kept = min(now - KEPT_SECONDS[DAY], until - DAY)
        since = min(max(since, oldest_kept), until - 1e-3)
    finest = next(seconds for seconds, kept in KEPT_SECONDS.items() if since >= now - kept or seconds == DAY)
    first = int(since // finest) * finest
    end = max(math.ceil(until / finest) * finest, first + finest)
    fitting = next(step for step in _STEPS if step >= finest and end - first <= step * _DEFAULT_MAX_POINTS)
    step = query.step or fitting
    if step % finest or (end - first) / step > MAX_POINTS or step > KEPT_SECONDS[DAY]:
        raise InvalidInputError(
            f"this window is stored by the {_UNITS[finest]}, so a step must be whole {_UNITS[finest]}s, "
            f"and give 1 to {MAX_POINTS:,} points. "
            f"Try {fitting // finest}{_UNITS[finest][0]} ({fitting} seconds)."
        )
    # Read the coarsest rows that align with the boundaries. There are fewer of them, and their sum is the
    # same.
    edges = (first, step) if until == now else (first, step, end)
    coarsest = max(seconds for seconds in KEPT_SECONDS if not any(edge % seconds for edge in edges))
    return Window(since=first, until=end, step=step, seconds=coarsest)
