"""The `audit` command."""

import json
from typing import TYPE_CHECKING

import click

from tunecache.cli import options, output

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import EventOut


@click.command()
@options.show_at_most(50, "events")
@options.as_json
@options.with_api
def audit(api: "ApiClient", limit: int, as_json: bool) -> None:
    """Show who changed what in every namespace that you administer, newest first."""
    from tunecache.client.pagination import pages

    audit_pages = pages(api.list_audit_events, lambda page: page["events"], {}, limit)
    events = [event for page in audit_pages for event in page["events"]]
    if as_json:
        output.print_json({"events": events})
    elif not events:
        output.note("The audit log is empty. It records bumps, invalidations, replacements and tokens.")
    else:
        output.print_table(
            ("ID", "TIME (UTC)", "NAMESPACE", "WHO", "WHAT", "WHY", "DETAILS"), list(map(_row, events))
        )


def _row(event: "EventOut") -> list[str]:
    details = ", ".join(f"{name} {json.dumps(value)}" for name, value in event["details"].items() if value)
    cells = (event["namespace"], event["actor"], event["action"], event["reason"])
    return [
        str(event["id"]),
        output.format_time(event["created_at"]),
        *(cell or "-" for cell in cells),
        details,
    ]
