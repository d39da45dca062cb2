"""The `pull` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import pluralize

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient

_LEFT_OUT = {
    "digest_only": "known by digest alone, which only a directory or a .jsonl file can hold",
    "other_kind": "of kinds other than XLA's, which only a .jsonl file can hold",
    "other_format": (
        "of XLA's other format. A text file holds only one format: pull to a .pb file, or choose with --kind"
    ),
    "other_variant": (
        "from other toolchains. A directory holds only one variant of each kernel: choose with --toolchain"
    ),
    "unknown_fields": "with unknown fields, which exist only in the encoding that was pushed",
}


@click.command()
@click.argument("path", type=options.parse_path)
@options.filters
@click.option(
    "--toolchain",
    metavar="TAG",
    help="Prefer the variants that were pushed with this tag over the newest ones.",
)
@click.option(
    "--full",
    is_flag=True,
    help="Include each entry's writer, time, labels, toolchain tags, conflicts and links, so that push can "
    "make an exact copy. PATH must end in .jsonl.",
)
@click.option("--omit-version", is_flag=True, help="Leave out the keys' versions, for JAX before 0.6.")
@click.option(
    "--invalidated", is_flag=True, help="Pull the entries that were invalidated in the last 7 days instead."
)
@click.option(
    "--invalidated-since",
    type=options.parse_time,
    metavar="TIME",
    help="Pull the entries that were invalidated since this time instead.",
)
@options.snapshot
@options.as_json
@options.with_api
def pull(api: "ApiClient", path: Path, as_json: bool, **query: Any) -> None:
    """Download entries, for XLA to load or to push again.

    PATH is a binary file if it ends in .pb, a text file if it ends in .textproto or the like, JSON Lines if
    it ends in .jsonl, and otherwise a cache directory. The binary file and the directory work with every JAX
    release. Only JSON Lines can hold kinds other than XLA's.
    """
    from tunecache.client.transfer.pull import pull_to_path

    if str(path) == "-":
        raise click.UsageError("pull writes a file or a directory, not standard output. Name one.")
    with output.progress("Received", "B", scaled=True) as advance:
        report = pull_to_path(api, path, query, advance)
    if as_json:
        output.print_json({"namespace": api.namespace, "path": str(path), **report})
        return
    changes = ""
    if report["format"] == "directory":
        changes = "/: {written:,} written, {unchanged:,} unchanged, {removed:,} removed".format_map(report)
    output.echo(f"Pulled {pluralize(report['entries'])} from namespace {api.namespace} to {path}{changes}.")
    is_history = query["invalidated"] or query["invalidated_since"]
    if report["format"] == "jsonl" and report["entries"] and not (query["full"] or is_history):
        output.echo("The file has only keys and results. To copy a namespace exactly, add --full.")
    for reason, count in report["left_out"].items():
        output.note(f"Left out {pluralize(count)} {_LEFT_OUT.get(reason, reason)}.")
    if report.get("disowned"):
        output.note(
            f"Kept {pluralize(report['disowned'], 'file', 'files')} from an earlier pull that something "
            "else has since changed."
        )
    if foreign := report.get("foreign"):
        output.note(
            f"Left out {pluralize(len(foreign))} where a file that pull did not write is in the way, such as "
            f"{foreign[0]}. Delete those files to get the cached results."
        )
    if not report["namespace_exists"]:
        output.note_if_absent(api.namespace, report)
    elif query["device"] and not report["entries"]:
        output.note("No entry matches that device. Pass a model or a full name, as `tunecache ls` shows it.")
    elif query["toolchain"] and not report["toolchain_known"]:
        output.note(
            f"Nothing was ever pushed with toolchain {query['toolchain']}, so the newest variants come first."
        )
