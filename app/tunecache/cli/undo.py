"""The `undo` command."""

from typing import TYPE_CHECKING

import click

from tunecache.cli import options, output
from tunecache.cli.output import pluralize
from tunecache.core import gpu_models

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import UndoOut


@click.command()
@click.argument("audit_id", required=False, type=click.IntRange(1, 2**31 - 1))
@click.option("--dry-run", is_flag=True, help="Show what would come back, and change nothing.")
@options.reason
@options.yes
@options.as_json
@options.with_api
def undo(
    api: "ApiClient", audit_id: int | None, dry_run: bool, reason: str | None, yes: bool, as_json: bool
) -> None:
    """Bring back the entries that a bump or an invalidation removed in the last 7 days.

    AUDIT_ID is the change's id in `tunecache audit`. The default is the last one in the namespace.
    """
    from tunecache.client import invalidation

    outcome = invalidation.preview_undo(api, audit_id)
    if not dry_run:
        output.confirm(_plan(outcome, api.url), yes=yes)
        outcome = invalidation.undo(api, outcome, reason)
    if as_json:
        output.print_json(outcome)
    elif dry_run:
        output.echo(_plan(outcome, api.url))
    else:
        output.echo(
            f"Undid {_change(outcome)}, and brought back {pluralize(outcome['restored'])}. "
            f"Namespace {outcome['name']} is at version {outcome['version']}."
        )
        if outcome["displaced"]:
            output.note(
                f"{pluralize(outcome['displaced'], 'newer entry', 'newer entries')} gave way. "
                "`tunecache conflicts` lists those that have a different config."
            )
        if outcome["still_invalid"]:
            output.note(
                f"{pluralize(outcome['still_invalid'])} stayed invalid, because of a later invalidation. "
                "`tunecache pull --invalidated --full` saves them to a file that you can push."
            )


def _change(outcome: "UndoOut") -> str:
    event = outcome["event"]
    return f"the {'bump' if event['action'] == 'bump' else 'invalidation'} with audit id {event['id']}"


def _plan(outcome: "UndoOut", url: str) -> str:
    from tunecache.cli.render import device_name

    event = outcome["event"]
    reason = f" ({output.one_line(event['reason'])})" if event["reason"] else ""
    lines = [
        f"This undoes {_change(outcome)} in namespace {outcome['name']} at {url}.",
        f"It was made by {event['actor']} at {output.format_time(event['created_at'])} UTC{reason}.",
        f"{pluralize(outcome['restored'])} will come back{':' if outcome['groups'] else '.'}",
    ]
    for group in outcome["groups"]:
        device = gpu_models.with_model(device_name(group["device"], outcome["device_names"]) or "")
        key = f"{device}, {group['kind']} version {group['version']}" if device else "known by digest alone"
        lines.append(f"{group['entries']:>9,}  {output.one_line(key)}")
    if others := outcome["restored"] - sum(group["entries"] for group in outcome["groups"]):
        lines.append(f"{others:>9,}  of other devices and versions")
    version = outcome["restored_version"]
    if version != outcome["version"]:
        lines.append(f"The namespace will go back from version {outcome['version']} to {version}.")
    if outcome["displaced"]:
        lines.append(
            f"{pluralize(outcome['displaced'])} written since then will give way. "
            "A different config is kept as a conflict."
        )
    if outcome["moved"]:
        lines.append(
            f"{pluralize(outcome['moved'])} written since then without a version will get version {version}."
        )
    if outcome["still_invalid"]:
        lines.append(
            f"{pluralize(outcome['still_invalid'])} will stay invalid, because of a later invalidation. "
            "To get everything back, undo that one first, since this change can be undone only once."
        )
    return "\n".join(lines)
