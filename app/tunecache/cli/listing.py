"""The `ls` and `show` commands."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import onednn, options, output
from tunecache.cli.output import one_line
from tunecache.cli.render import device_name, format_config, format_provenance, format_result, kernel_name
from tunecache.core import gpu_models
from tunecache.core.errors import InvalidInputError, NotFoundError
from tunecache.core.keys import Key, check_digest

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import (
        EntriesOut,
        EntryOut,
        LinksOut,
        RivalOut,
    )

_LS_HEADINGS = ("DIGEST", "KIND", "VERSION", "WRITTEN (UTC)", "DEVICE", "KERNEL")
_SHOW_HEADING_WIDTHS = (9,)


@click.command()
@options.filters
@options.show_at_most(None, "entries")
@options.as_json
@options.with_api
def ls(api: "ApiClient", limit: int | None, as_json: bool, **query: Any) -> None:
    """List entries, oldest first."""
    from tunecache.client.pagination import pages

    if as_json:
        entries = _entries_with_devices(api, query, limit)
        output.print_json({"entries": [{**entry, "device_name": device} for entry, device in entries]})
        return
    widths: list[int] = []
    for page in pages(api.list_entries, lambda page: page["entries"], query, limit):
        output.note_if_absent(api.namespace, page)
        rows = [_ls_row(entry, page) for entry in page["entries"]]
        if rows and not widths:
            # Each page is printed as it arrives, so the first one sets the widths.
            rows.insert(0, list(_LS_HEADINGS))
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            output.echo(output.format_row(row, widths))
    if not widths:
        output.note(f"No entries{' match' if any(query.values()) else ''} in namespace {api.namespace}.")


def _ls_row(entry: "EntryOut", page: "EntriesOut") -> list[str]:
    device = device_name(entry["device"], page["device_names"])
    cells = (
        entry["digest"],
        entry["kind"],
        str(entry["version"] or "-"),
        output.format_time(entry["created_at"]),
        gpu_models.short_name(device) if device else "(known by digest alone)",
        kernel_name(entry["hlo"], page["classic_hlos"]) if entry["hlo"] else "-",
    )
    return list(map(one_line, cells))


# A digest may start with a dash.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("argument", metavar="DIGEST|GRAPH")
@click.option(
    "--indexing",
    is_flag=True,
    help="Also show the indexing maps between inputs and outputs, and the transposes.",
)
@options.single("--device", metavar="NAME", help="The device of a oneDNN graph. The default is this CPU.")
@onednn.setup_options
@options.as_json
@options.with_api
def show(
    api: "ApiClient", argument: str, indexing: bool, device: str | None, as_json: bool, **setup: Any
) -> None:
    """Show an entry's key, result, writer and conflicts.

    Pass the entry's DIGEST, or a oneDNN GRAPH dump, which is a file or - for standard input.
    """
    key = onednn.read_key(Path(argument), device, setup)
    digest = key.digest if key else _parse_digest(argument, device)
    match = next(_entries_with_devices(api, {"digest": digest}, 1), None)
    if match is None:
        raise NotFoundError(f"there is no entry {digest} in namespace {api.namespace}.{_graph_hint(key)}")
    entry, readable_device = match
    conflicts = api.list_conflicts({"digest": digest}, slow=False)["conflicts"]
    conflicting = conflicts[0]["rivals"] if conflicts else []
    links: LinksOut = api.get_links(digest) if entry["hlo"] else {"links": [], "classic_hlo": None}
    report = {**entry, "device_name": readable_device, **links}
    indexing_rows: list[tuple[str, str]] = []
    if indexing:
        from tunecache.cli.indexing import analyse, report_rows

        report["indexing"] = analysis = analyse(entry, links["classic_hlo"])
        indexing_rows += report_rows(analysis)
    if as_json:
        output.print_json({**report, "rivals": conflicting})
        return
    for row in _entry_rows(entry, readable_device, conflicting, links) + indexing_rows:
        output.echo(output.format_row(row, _SHOW_HEADING_WIDTHS, gap=1))


def _entry_rows(
    entry: "EntryOut",
    readable_device: str | None,
    conflicting: list["RivalOut"],
    links: "LinksOut",
) -> list[tuple[str, str]]:
    rows = [("digest", entry["digest"]), ("kind", entry["kind"])]
    if entry["device"] is None:
        rows.append(("key", "known by digest alone, until a results file with its key is pushed"))
    else:
        alias = "" if readable_device == entry["device"] else f" ({readable_device})"
        if model := gpu_models.model_of(readable_device or ""):
            rows.append(("gpu", model))
        rows += [("device", entry["device"] + alias), ("version", str(entry["version"]))]
    if (config := format_config(entry["kind"], entry)) != format_result(entry):
        rows.append(("config", config))
    results: list[tuple[str, EntryOut | RivalOut]] = [("result", entry)]
    results += [("conflict", result) for result in conflicting]
    for heading, result in results:
        rows += [(heading, format_result(result)), ("", format_provenance(result))]
    rows += [
        (link["role"], f"{link['name']}{link['position']} in {link['model']}") for link in links["links"]
    ]
    rows = [(heading, one_line(text)) for heading, text in rows]
    # Only HLO keeps its line breaks.
    rows += [
        (heading, hlo) for heading, hlo in (("hlo", entry["hlo"]), ("classic", links["classic_hlo"])) if hlo
    ]
    return rows


def _parse_digest(argument: str, device: str | None) -> str:
    try:
        digest = check_digest(argument.removesuffix(".textproto"))
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nor is it a file that holds a oneDNN Graph dump.") from None
    if device:
        raise InvalidInputError("--device is only for a oneDNN Graph dump.")
    return digest


def _graph_hint(key: Key | None) -> str:
    if key is None:
        return ""
    return (
        f" The graph was looked up for {key.device}, version {key.version}. "
        "`tunecache explain` searches other devices and versions."
    )


def _entries_with_devices(
    api: "ApiClient", query: dict[str, Any], limit: int | None
) -> Iterator[tuple["EntryOut", str | None]]:
    """Yield each entry that matches, with the readable name of its device."""
    from tunecache.client.pagination import pages

    for page in pages(api.list_entries, lambda page: page["entries"], query, limit):
        output.note_if_absent(api.namespace, page)
        for entry in page["entries"]:
            yield entry, device_name(entry["device"], page["device_names"])
