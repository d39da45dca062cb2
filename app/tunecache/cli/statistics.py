"""The `stats` command."""

from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.core import gpu_models
from tunecache.core.durations import format_duration
from tunecache.core.statistics import EXPLANATIONS, format_rate

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import GroupOut, Point, StatisticsOut

_FILTERS = ("device", "version", "kind", "label")
_HEADINGS = ("HIT RATE", "HITS", "MISSES", "WRITES", "CONFLICTS")
_SUMMARY_HEADING_WIDTHS = (9,)


@click.command()
@options.time("--since", "The start of the period, such as 2h or 2026-03-01. The default is 24h.")
@options.time("--until", "The end of the period. The default is now.")
@click.option(
    "--group-by", multiple=True, metavar="PART", help="Split by device, version or kind, or by label:NAME."
)
@click.option(
    "--step", type=options.parse_seconds, metavar="LENGTH", help="Show a time series, with steps such as 1h."
)
@options.key_filters
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Select traffic with this label.")
@options.as_json
@options.with_api
def stats(api: "ApiClient", as_json: bool, **query: Any) -> None:
    """Show the hit rate, the time saved, and why keys missed."""
    by_kind = not (as_json or query["group_by"] or query["label"])  # Labels cannot be split further.
    statistics = api.get_statistics(query | {"group_by": "kind"} if by_kind else query)
    output.note_if_absent(api.namespace, statistics)
    if as_json:
        output.print_json(statistics)
        return
    since, until = _format_minute(statistics["since"]), _format_minute(statistics["until"])
    output.echo(f"Namespace {api.namespace}, from {since} to {until} UTC\n")
    for row in _summary_rows(statistics):
        output.echo(output.format_row(row, _SUMMARY_HEADING_WIDTHS))
    if not (statistics["hits"] or statistics["misses"]) and any(query[name] for name in _FILTERS):
        output.note("The filters match no lookup. Use --group-by to see the exact values that exist.")
    groups = statistics["groups"]
    # A split by kind that the user did not ask for is shown only if there are several kinds.
    if groups and (not by_kind or _kinds_looked_up(groups) > 1):
        _print_groups(statistics)
    if query["step"]:
        output.echo("")
        rows = [[*_count_cells(step), _format_minute(step["start"])] for step in statistics["series"]]
        output.print_table([*_HEADINGS, "FROM (UTC)"], rows, right_aligned=len(_HEADINGS))


def _print_groups(statistics: "StatisticsOut") -> None:
    groups = statistics["groups"]
    columns = sorted(groups[0]["group"], key=lambda column: column == "device")  # The widest goes last.
    headings = [*_HEADINGS, "SAVED"] if _has_timed_hits(statistics) else _HEADINGS
    rows = []
    for group in groups:
        saved = format_duration(group["saved_seconds"]) if _has_timed_hits(group) else "-"
        numbers = [*_count_cells(group), saved][: len(headings)]
        rows.append(
            [*numbers, *(_group_name(column, group["group"][column], statistics) for column in columns)]
        )
    output.echo("")
    output.print_table([*headings, *map(str.upper, columns)], rows, right_aligned=len(headings))
    if statistics["more_groups"]:
        output.note(f"Only the {len(groups)} groups with the most lookups are shown.")


def _has_timed_hits(counts: "StatisticsOut | GroupOut") -> bool:
    return counts["untimed_hits"] < counts["hits"]


def _format_minute(timestamp: str) -> str:
    return output.format_time(timestamp)[:16]


def _kinds_looked_up(groups: list["GroupOut"]) -> int:
    return len([group for group in groups if group["group"]["kind"] and (group["hits"] or group["misses"])])


def _summary_rows(statistics: "StatisticsOut") -> list[tuple[str, str]]:
    rate, hits, misses, writes, conflicts = _count_cells(statistics)
    if statistics["hit_rate"] is None and statistics["misses"]:
        rate = "none, as no job could tell its hits"
    elif statistics["hit_rate"] is None:
        rate = "none, as nothing was looked up"
    if tiers := ", ".join(f"{count:,} {tier}" for tier, count in statistics["tiers"].items() if count):
        hits += f" ({tiers})"
    rows = [("hit rate", rate), ("hits", hits), ("misses", misses)]
    by_count = sorted(statistics["reasons"].items(), key=lambda pair: -pair[1])
    rows += [("", f"  {count:,} {EXPLANATIONS[name]}") for name, count in by_count if count]
    if _has_timed_hits(statistics):
        untimed = statistics["untimed_hits"]
        rest = f", and {untimed:,} hits have no measured time" if untimed else ""
        rows.append(("saved", f"{format_duration(statistics['saved_seconds'])} of tuning{rest}"))
    reused, shared = statistics["artifacts_reused"], statistics["artifacts_shared"]
    if reused:
        rows.append(("saved", f"{format_duration(statistics['compile_saved_seconds'])} of compiling"))
    if reused or shared:
        rows.append(("artifacts", f"{reused:,} reused, {shared:,} shared"))
    rows += [("writes", writes), ("conflicts", conflicts)]
    if refused := statistics["refused"]:
        rows.append(("refused", f"{refused:,} entries, over the quota"))
    if unrated := statistics["unrated_misses"]:
        rows.append(
            ("unrated", f"{unrated:,} misses, not in the hit rate since their jobs could not count hits")
        )
    warming = statistics["warming"]
    if any(warming.values()):
        rows.append(
            ("warming", f"{warming['hits']:,} hits and {warming['misses']:,} misses, not in the hit rate")
        )
    if pulled := statistics["pulled"]:
        rows.append(("pulled", f"{pulled:,} entries downloaded in bulk, not counted as hits"))
    return rows


def _count_cells(counts: "StatisticsOut | GroupOut | Point") -> list[str]:
    rate = "-" if counts["hit_rate"] is None else format_rate(counts["hit_rate"])
    numbers = (counts["hits"], counts["misses"], counts["writes"], counts["conflicts"])
    return [rate, *(f"{number:,}" for number in numbers)]


def _group_name(column: str, value: int | str | None, statistics: "StatisticsOut") -> str:
    if value is None:
        return "(unknown)"
    if column != "device":
        return str(value)
    return gpu_models.with_model(statistics["device_names"].get(str(value), str(value)))
