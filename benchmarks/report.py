"""Formats results as lines for a terminal, and as the tables of docs/reference/performance.md."""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import chart
from benchmarks.results import Comparison, Figure, Result, Table
from benchmarks.stack import Storage
from tests.support.processes import ROOT, sql

_PAGE = ROOT / "docs/reference/performance.md"
_END = "<!-- end -->"
CHARTED_SECTIONS = ("day", "agent", "fleet", "server")


def line(result: Result) -> str:
    if isinstance(result, Table):
        return _table(result.head, result.rows)
    if isinstance(result, Figure):
        return f"{result.name}: {result.value}"
    work, baseline, value, baseline_value, ratio, target = _cells(result)
    return f"{work}: {value}; {baseline}: {baseline_value}; ratio {ratio}, target {target}"


def tables(results: Sequence[Result]) -> str:
    return "\n\n".join(_tables(results))


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def write_section(section: str, results: Sequence[Result]) -> None:
    """Rewrite the tables of one section of the page. The text around them stays."""
    _replace(section, tables(results))


def write_overview(sections: Mapping[str, Sequence[Result]], storage: Storage) -> None:
    """Rewrite the description of the machine and the chart, from the results of every benchmark."""
    _replace("machine", f"These results are from one run on {_machine(storage)}.")
    charted = [result for section in CHARTED_SECTIONS for result in sections[section]]
    _PAGE.with_suffix(".svg").write_text(chart.draw([row for row in charted if isinstance(row, Comparison)]))


def _replace(name: str, text: str) -> None:
    before, start, rest = _PAGE.read_text().partition(f"<!-- {name}: written by make bench -->")
    _PAGE.write_text(f"{before}{start}\n\n{text}\n\n{rest[rest.index(_END) :]}")


def _tables(results: Sequence[Result]) -> Iterator[str]:
    yield from (line(result) for result in results if isinstance(result, Table))
    if comparisons := [result for result in results if isinstance(result, Comparison)]:
        comparisons.sort(key=lambda comparison: comparison.target is None)
        head = ("Work", "Compared with", "tunecache", "Baseline", "Ratio", "Target")
        yield _table(head, map(_cells, comparisons))
    if figures := [(result.name, result.value) for result in results if isinstance(result, Figure)]:
        yield _table(("Figure", "Measured"), figures)


def _cells(row: Comparison) -> tuple[str, ...]:
    value = _quantity(row.value, row.unit)
    baseline_value = _quantity(row.baseline_value, row.unit)
    target = "none"
    if row.target:
        target = f"{row.target}: {'met' if row.target.margin(row.ratio) >= 1 else 'missed'}"
    return row.work, row.baseline, value, baseline_value, f"{row.ratio:.2f}", target


def _quantity(value: float, unit: str) -> str:
    decimals = 1 if value < 100 and isinstance(value, float) else 0
    return f"{value:,.{decimals}f} {unit}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _machine(storage: Storage) -> str:
    ((postgres,),) = sql(storage.database_url, "SHOW server_version")
    return (
        f"{processor()}, with Python {platform.python_version()}, Postgres {postgres.split()[0]} and Redis "
        f"{storage.redis.client.info('server')['redis_version']}"
    )
