"""Replaces usage reports with the counted totals of jobs, and mends the rows that earlier releases left."""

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
    """Read the matching rows a page at a time. The caller may change the table in between."""
    key = table.primary_key.columns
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
