"""`stats`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.core.statistics import EXPLANATIONS

if TYPE_CHECKING:
    from tunecache.client.connection import Connection

_FILTERS = ("device", "version", "kind", "label")
_HEADINGS = ("HIT RATE", "HITS", "MISSES", "WRITES", "CONFLICTS")


@click.command()
@options.once(
    "--since", type=options.parse_time, metavar="TIME", help="As in 2h or 2026-03-01; 24h by default."
)
@options.once("--until", type=options.parse_time, metavar="TIME", help="Now by default.")
@click.option(
    "--group-by", multiple=True, metavar="PART", help="Split by device, version or kind, or by label:NAME."
)
@click.option(
    "--step", type=options.parse_seconds, metavar="LENGTH", help="Show a time series, with steps such as 1h."
)
@options.key_filters
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Only traffic with this label.")
@options.as_json
@options.connected
def stats(connection: "Connection", as_json: bool, **query: Any) -> None:
    """Show the hit rate, and why keys missed."""
    by_kind = not (as_json or query["group_by"] or query["label"])  # Labels cannot be split further.
    answer = connection.call("GET", "stats", params=query | {"group_by": "kind"} if by_kind else query)
    output.note_if_absent(connection.namespace, answer)
    if as_json:
        output.print_json(answer)
        return
    since, until = (output.time_of(answer[edge])[:16] for edge in ("since", "until"))
    output.say(f"Namespace {connection.namespace}, from {since} to {until} UTC\n")
    for heading, text in _summary(answer):
        output.say(f"{heading:11}{text}")
    if not (answer["hits"] or answer["misses"]) and any(query[name] for name in _FILTERS):
        output.note("The filters match no lookup. --group-by shows the values that there are, in full.")
    groups = answer["groups"]
    if _kinds_looked_up(groups) > 1 if by_kind else groups:
        output.say("")
        parts = sorted(groups[0]["group"], key=lambda part: part == "device")  # The longest goes last.
        rows = [[*_rates(each), *(_named(each["group"][part], answer) for part in parts)] for each in groups]
        output.table([*_HEADINGS, *map(str.upper, parts)], rows, numbers=len(_HEADINGS))
        if answer["more_groups"]:
            output.note(f"Only the {len(groups)} groups with the most lookups are shown.")
    if query["step"]:
        output.say("")
        rows = [[*_rates(each), output.time_of(each["start"])[:16]] for each in answer["series"]]
        output.table([*_HEADINGS, "FROM (UTC)"], rows, numbers=len(_HEADINGS))


def _kinds_looked_up(groups: list[Any]) -> int:
    return sum(bool(each["group"]["kind"] and each["hits"] + each["misses"]) for each in groups)


def _summary(answer: Mapping[str, Any]) -> list[tuple[str, str]]:
    rate, hits, misses, writes, conflicts = _rates(answer)
    if answer["hit_rate"] is None:
        rate = "none, as no job could tell its hits" if answer["misses"] else "none, as nothing was looked up"
    tiers = ", ".join(f"{count:,} {tier}" for tier, count in answer["tiers"].items() if count)
    rows = [("hit rate", rate), ("hits", hits + f" ({tiers})" * bool(tiers)), ("misses", misses)]
    by_count = sorted(answer["reasons"].items(), key=lambda pair: -pair[1])
    rows += [("", f"  {count:,} {EXPLANATIONS.get(name, name)}") for name, count in by_count if count]
    rows += [("writes", writes), ("conflicts", conflicts)]
    warming = answer["warming"]
    for heading, count, text in (
        ("refused", answer["refused"], "{:,} entries, over the quota"),
        ("unrated", answer["unrated_misses"], "{:,} of the misses, from jobs that could not tell their hits"),
        ("warming", sum(warming.values()), "{hits:,} hits and {misses:,} misses, counted apart"),
        ("pulled", answer["pulled"], "{:,} entries in bulk, counted apart"),
    ):
        rows += [(heading, text.format(count, **warming))] * bool(count)
    return rows


def _rates(counts: Mapping[str, Any]) -> list[str]:
    rate = "-" if counts["hit_rate"] is None else f"{counts['hit_rate']:.1%}"
    return [rate, *(f"{counts[name]:,}" for name in ("hits", "misses", "writes", "conflicts"))]


def _named(value: object, answer: Mapping[str, Any]) -> str:
    return "(unknown)" if value is None else str(answer["device_names"].get(value, value))
