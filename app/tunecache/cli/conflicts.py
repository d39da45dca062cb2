"""The `conflicts` command."""

from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import one_line
from tunecache.cli.render import collect_pages, device_name, format_config, format_provenance
from tunecache.core import gpu_models
from tunecache.core.errors import NotFoundError
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.keys import check_digest

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import Conflict, EntryOut, RivalOut

_ROW_WIDTHS = (0, 12)  # An empty first column indents the row.


@click.command()
@options.filters
@options.show_at_most(None, "keys")
@click.option(
    "--promote",
    nargs=2,
    metavar="DIGEST ID",
    help="Make this config its key's winner. Requires an admin token.",
)
@click.option(
    "--dismiss",
    nargs=2,
    metavar="DIGEST ID",
    help="Delete this conflicting config, or each one if ID is `all`. Requires an admin token.",
)
@options.reason
@options.yes
@options.as_json
@options.with_api
def conflicts(
    api: "ApiClient",
    limit: int | None,
    promote: tuple[str, str] | None,
    dismiss: tuple[str, str] | None,
    reason: str | None,
    yes: bool,
    as_json: bool,
    **query: Any,
) -> None:
    """List the keys for which machines found different configs, or choose a key's winner."""
    if (promote or dismiss) and (limit or any(value not in (None, ()) for value in query.values())):
        raise click.UsageError(
            f"--{'promote' if promote else 'dismiss'} names one config, so it takes no filter."
        )
    if promote and dismiss:
        raise click.UsageError("Give either --promote or --dismiss.")
    if dismiss:
        _dismiss(api, check_digest(dismiss[0]), dismiss[1], reason, yes=yes, as_json=as_json)
        return
    if promote:
        _promote(api, check_digest(promote[0]), promote[1], reason, yes=yes, as_json=as_json)
        return
    listed, device_names = collect_pages(
        api.namespace, api.list_conflicts, lambda page: page["conflicts"], query, limit
    )
    if as_json:
        output.print_json({"conflicts": listed, "device_names": device_names})
        return
    for conflict in listed:
        _print_conflict(conflict, device_names)
    if listed:
        output.note("To change a winner: tunecache conflicts --promote DIGEST ID")
    else:
        output.note(f"No conflicts{' match' if any(query.values()) else ''} in namespace {api.namespace}.")


def _print_conflict(conflict: "Conflict", device_names: dict[str, str]) -> None:
    entry = conflict["entry"]
    if device := device_name(entry["device"], device_names):
        name = gpu_models.short_name(device)
        output.echo(one_line(f"{entry['digest']}  {name}, {entry['kind']} version {entry['version']}"))
    else:
        output.echo(one_line(f"{entry['digest']}  (known by digest alone)"))
    if entry["hlo"]:
        output.echo(one_line(f"  {summarize_hlo(entry['hlo'])}"))
    results: list[tuple[str, EntryOut | RivalOut]] = [("winner", entry)]
    results += [(result["id"], result) for result in conflict["rivals"]]
    for heading, result in results:
        text = f"{format_config(entry['kind'], result)}\n{one_line(format_provenance(result))}"
        output.echo(output.format_row(("", heading, text), _ROW_WIDTHS))


def _promote(
    api: "ApiClient", digest: str, result_id: str, reason: str | None, *, yes: bool, as_json: bool
) -> None:
    where = f"in namespace {api.namespace} at {api.url}"
    if yes:
        plan = f"This makes the config {result_id} the winner of {digest} {where}."
    else:
        listed = api.list_conflicts({"digest": digest}, slow=False)["conflicts"]
        results = (result for conflict in listed for result in conflict["rivals"])
        chosen = next((result for result in results if result["id"] == result_id), None)
        if chosen is None:
            raise NotFoundError(
                f"entry {digest} has no conflicting result with that id. `tunecache conflicts` shows them."
            )
        entry = listed[0]["entry"]
        old, new = (format_config(entry["kind"], result) for result in (entry, chosen))
        plan = f"This replaces\n  {old}\nwith\n  {new}\n{where}."
    output.confirm(plan, yes=yes)
    entry = api.promote(digest, result_id, reason)
    if as_json:
        output.print_json(entry)
    else:
        output.echo(f"The winner of {digest} is now {format_config(entry['kind'], entry)}")


def _dismiss(
    api: "ApiClient", digest: str, result_id: str, reason: str | None, *, yes: bool, as_json: bool
) -> None:
    which = "all conflicting configs" if result_id == "all" else f"the conflicting config {result_id}"
    where = f"in namespace {api.namespace} at {api.url}"
    output.confirm(f"This permanently deletes {which} of {digest} {where}. The winner stays.", yes=yes)
    response = api.dismiss(digest, None if result_id == "all" else result_id, reason)
    if as_json:
        output.print_json(response)
    else:
        output.echo(f"Dismissed {output.pluralize(response['dismissed'], 'config', 'configs')} of {digest}.")
