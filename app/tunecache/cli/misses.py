"""The `misses` command."""

from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import one_line, pluralize
from tunecache.cli.render import collect_pages, device_name, stored_instead
from tunecache.core import gpu_models
from tunecache.core.durations import format_duration
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.statistics import EXPLANATIONS, REASONS

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient


@click.command()
@click.option(
    "--reason", type=click.Choice(REASONS, case_sensitive=False), help="Select misses with this reason."
)
@options.key_filters
@options.single("--label", metavar="NAME=VALUE", help="Count only the misses with this label.")
@options.time("--since", "Count only the misses since this time.")
@options.show_at_most(20, "keys")
@options.as_json
@options.with_api
def misses(api: "ApiClient", limit: int, as_json: bool, **query: Any) -> None:
    """List the keys that missed and are still not stored, the most costly and frequent first."""
    listed, device_names = collect_pages(
        api.namespace, api.list_misses, lambda page: page["misses"], query, limit
    )
    if as_json:
        output.print_json({"misses": listed, "device_names": device_names})
        return
    if not listed:
        matching = "matching " if any(query.values()) else ""
        output.note(f"No {matching}misses recorded in namespace {api.namespace}.")
    for miss in listed:
        reason = EXPLANATIONS[miss["reason"]]
        seconds = miss["tuning_seconds"]
        cost = f", {format_duration(seconds)} of tuning" if seconds else ""
        output.echo(f"{miss['digest']}  {pluralize(miss['count'], 'miss', 'misses')}{cost}: {reason}")
        lines = []
        if hlo := miss["classic_hlo"] or miss["hlo"]:
            lines.append(summarize_hlo(hlo))
        if device := device_name(miss["device"], device_names):
            lines.append(
                f"requested for {gpu_models.short_name(device)}, {miss['kind']} version {miss['version']}"
            )
        if miss["nearest"]:
            lines += stored_instead(miss["device"], miss["version"], miss["nearest"], device_names)
        for line in lines:
            output.echo(one_line(f"  {line}"))
