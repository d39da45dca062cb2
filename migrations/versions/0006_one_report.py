"""Replaces usage reports with the counted totals of jobs, and mends the rows that earlier releases left."""

import json
import math
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql, sqlite

revision = "0006"
down_revision = "0005"

BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIME = sa.DateTime(timezone=True)
MINUTE, HOUR, DAY = 60, 3600, 86400
PAGE_ROWS = 100  # A row may hold megabytes.

Tables = Mapping[str, sa.Table]


def upgrade() -> None:
    metadata = sa.MetaData()
    metadata.reflect(op.get_bind())
    tables = metadata.tables
    now = datetime.now(UTC)
    for namespace in _rows(tables["namespaces"]):
        _reject_untimed_results(tables, namespace.id, now)
    _count_last_misses_by_time(tables)
    reports = tables["usage_reports"]
    for report in _rows(reports, reports.c.counted_at.is_(None)):
        _count_usage_report(tables["statistics"], report)
    op.drop_table("usage_reports")
    op.create_table(
        "counted_ranks",
        sa.Column("job_id", BYTEWISE, primary_key=True),
        sa.Column("rank_id", BYTEWISE, primary_key=True),
        sa.Column("reporter", BYTEWISE, nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("hits", "misses", "timed_hits", "saved_milliseconds")
        ),
    )
    op.create_index("ix_counted_ranks_reporter", "counted_ranks", ["reporter", "updated_at"])


def _rows(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Iterator[sa.Row[Any]]:
    """Read the matching rows a page at a time. The caller may change the table in between.

    If the table has a `namespace_id`, the conditions must fix it. Comparing it again as part of the key would
    make the database read each page from the namespace's first row.
    """
    key = [column for column in table.primary_key.columns if column.name != "namespace_id"]
    first_page = sa.select(table).where(*conditions).order_by(*key).limit(PAGE_ROWS)
    query = first_page
    while page := op.get_bind().execute(query).all():
        yield from page
        query = first_page.where(sa.tuple_(*key) > tuple(page[-1]._mapping[column] for column in key))


def _insert(table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if op.get_bind().dialect.name == "postgresql" else sqlite.insert(table)


def _start_of(seconds: int, time: datetime) -> int:
    """Return the Unix time at which the minute, hour or day of a stored time began."""
    second = int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())  # SQLite stores no zone.
    return second - second % seconds


def _count_usage_report(statistics: sa.Table, report: sa.Row[Any]) -> None:
    """Add a report to the statistics. Its misses get the reason `unknown`."""
    counters = [column.name for column in statistics.c if not column.primary_key]
    insert = _insert(statistics)
    add = insert.on_conflict_do_update(
        index_elements=statistics.primary_key.columns,
        set_={name: statistics.c[name] + insert.excluded[name] for name in counters},
    )
    for count in report.counts:
        amounts = _amounts(report, count)
        row = {"namespace": report.namespace, **{name: amounts[name] for name in counters}}
        blank = dict.fromkeys(("label", "value", "kind", "device", "version"), "")
        group = {name: str(count[name] or "") for name in ("kind", "device", "version")}
        labels = [{"label": label, "value": value} for label, value in report.labels.items()]
        buckets = [{"seconds": 0, "start": 0, "kind": count["kind"]}]  # This row is for all time.
        for seconds in (MINUTE, HOUR, DAY):
            period = {"seconds": seconds, "start": _start_of(seconds, report.began_at or report.created_at)}
            buckets += [period | part for part in (group, *labels)]
        op.get_bind().execute(add, [row | blank | bucket for bucket in buckets])


def _amounts(report: sa.Row[Any], count: Mapping[str, Any]) -> Counter[str]:
    if report.warm:
        return Counter(warm_hits=count["hits"] if report.hits_known else 0, warm_misses=count["misses"])
    if not report.hits_known:
        return Counter(unknown=count["misses"], unrated_misses=count["misses"])
    return Counter(
        local=count["hits"],
        unknown=count["misses"],
        timed_hits=count.get("timed_hits", 0),
        saved_milliseconds=round(count.get("saved_seconds", 0) * 1000),
    )


def _count_last_misses_by_time(tables: Tables) -> None:
    """Give each missed key a count at the time of its last miss. Before 0005, there were no such counts."""
    insert = _insert(tables["miss_counts"]).on_conflict_do_nothing()
    for miss in _rows(tables["misses"]):
        row = {
            "namespace": miss.namespace,
            "digest": miss.digest,
            "label": "",
            "times": 1,
            "tuning_milliseconds": 0,
        }
        periods = [
            {"seconds": seconds, "start": _start_of(seconds, miss.last_at)} for seconds in (MINUTE, HOUR)
        ]
        op.get_bind().execute(insert, [row | period for period in periods])


def _is_untimed(triton_result: str) -> bool:
    """Return whether the config that Triton would choose was never timed.

    This is the only check of a JSON kind that a released server did not make.
    """
    timing = min(timing for _, timing in json.loads(triton_result)["configs_timings"])
    times = timing if isinstance(timing, list) else [timing]
    return not (times and all(0 <= time < math.inf for time in times))


def _reject_untimed_results(tables: Tables, namespace_id: int, now: datetime) -> None:
    """Invalidate a namespace's untimed Triton results, so that no undo or promotion can bring one back."""
    connection, entries, namespaces = op.get_bind(), tables["entries"], tables["namespaces"]
    lock = sa.select(namespaces).where(namespaces.c.id == namespace_id).with_for_update()
    namespace = connection.execute(lock).one()
    removed = 0
    for entry in _rows(entries, entries.c.namespace_id == namespace_id, entries.c.kind == "triton"):
        if not _is_untimed(entry.result_text):
            continue
        # An entry that is invalid already gets the new time too, since an undo finds entries by that time.
        changes: dict[str, object] = {"invalidated_at": now}
        if entry.generation == namespace.generation and entry.invalidated_at is None:
            removed += 1
            changes["removal_sequence"] = namespace.sequence + removed
        same = (entries.c.namespace_id == namespace_id, entries.c.sequence == entry.sequence)
        connection.execute(entries.update().where(*same).values(changes))
    deleted_conflicts = _delete_untimed_conflicts(tables, namespace_id)
    if removed or deleted_conflicts:
        _start_epoch(tables, namespace, removed, deleted_conflicts, now)


def _delete_untimed_conflicts(tables: Tables, namespace_id: int) -> int:
    connection, entries, conflicts = op.get_bind(), tables["entries"], tables["conflicts"]
    c = conflicts.c
    kind = sa.select(entries.c.kind).where(
        entries.c.namespace_id == c.namespace_id, entries.c.sequence == c.entry_sequence
    )
    deleted = 0
    for first in _rows(
        conflicts, c.namespace_id == namespace_id, c.position == 0, kind.scalar_subquery() == "triton"
    ):
        of_entry = (c.namespace_id == namespace_id, c.entry_sequence == first.entry_sequence)
        stored = connection.execute(sa.select(conflicts).where(*of_entry).order_by(c.position)).all()
        kept = [conflict for conflict in stored if not _is_untimed(conflict.result_text)]
        if len(kept) < len(stored):
            deleted += len(stored) - len(kept)
            connection.execute(conflicts.delete().where(*of_entry))
            for position, conflict in enumerate(kept):  # Positions must have no gaps.
                connection.execute(conflicts.insert(), conflict._asdict() | {"position": position})
    return deleted


def _start_epoch(
    tables: Tables, namespace: sa.Row[Any], removed: int, deleted_conflicts: int, now: datetime
) -> None:
    """Record the change as the server would. It has no facets, so it makes no job's write outdated."""
    connection, counter, namespaces = op.get_bind(), tables["change_counter"], tables["namespaces"]
    next_change = counter.update().values(value=counter.c.value + 1).returning(counter.c.value)
    sequence = namespace.sequence + removed + 1
    connection.execute(
        namespaces.update()
        .where(namespaces.c.id == namespace.id)
        .values(
            epoch=secrets.token_hex(16),
            epoch_started_at=now,
            sequence=sequence,
            last_change=connection.execute(next_change).scalar_one(),
        )
    )
    event = {
        "action": "reject",
        "actor": "migrate",
        "reason": "The config that Triton would choose was never timed.",
        "created_at": now,
    }
    connection.execute(
        tables["invalidations"]
        .insert()
        .values(
            **event,
            namespace_id=namespace.id,
            sequence=sequence,
            version=namespace.version,
            entries=removed,
            ended_epoch=namespace.epoch,
            entry_filter={},
        )
    )
    details = {"version": namespace.version, "entries": removed, "conflicts": deleted_conflicts}
    connection.execute(tables["audit"].insert().values(**event, namespace=namespace.name, details=details))
