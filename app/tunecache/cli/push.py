"""`push`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import counted
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import MAX_VERSION, Key
from tunecache.core.names import check_toolchain, parse_labels

if TYPE_CHECKING:
    from tunecache.client.connection import Connection

_NAMED_AT_MOST = 10


@click.command()
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path)
)
@click.option(
    "--version",
    type=click.IntRange(1, MAX_VERSION),
    metavar="N",
    help="For keys that have none, not the namespace's.",
)
@click.option("--toolchain", metavar="TAG", help="Tag the keys as used by this toolchain, for pull.")
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Record this with each entry.")
@click.option(
    "--if-epoch", metavar="EPOCH", help="Store nothing if anything was invalidated since this epoch."
)
@click.option("--replace", is_flag=True, help="Change the winner of keys that have another config.")
@click.option("--skip-invalid", is_flag=True, help="Store the valid entries even if others are not.")
@options.yes
@options.as_json
@options.connected
def push(
    connection: "Connection",
    paths: tuple[Path, ...],
    version: int | None,
    toolchain: str | None,
    label: tuple[str, ...],
    if_epoch: str | None,
    replace: bool,
    skip_invalid: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Upload XLA's results files and cache directories.

    Either format, text or binary, gzipped or not. All input is checked before any of it is sent.
    """
    from tunecache.client import push as uploads
    from tunecache.client import sources

    fields = {
        "labels": parse_labels(label),
        "toolchain": check_toolchain(toolchain),
        "if_epoch": if_epoch,
        "replace": replace,
    }
    limits = uploads.fetch_limits(connection)
    with output.progress(lambda done: f"Checked {counted(done)}") as advance:
        found = sources.read(paths, limits, advance)
    invalid = [str(error) for error in found.invalid]
    if invalid and not skip_invalid:
        raise InvalidInputError(f"{_some(invalid)}\nNothing was stored. Fix that, or pass --skip-invalid.")
    submissions = uploads.distinct(found.submissions, version, replace=replace)
    if replace:
        keys = counted(len(submissions), "key", "keys")
        output.confirm(
            f"This overwrites the winners of up to {keys} in namespace {connection.namespace}.", yes=yes
        )
    with output.progress(lambda done: f"Sent {done:,} of {counted(len(submissions))}") as advance:
        pushed = uploads.push(connection, submissions, limits, fields, advance)
    stamped = len(
        {each.key for each in found.submissions if isinstance(each.key, Key) and each.key.version is None}
    )
    report = {
        "namespace": connection.namespace,
        "version": pushed.version,
        "epoch": pushed.epoch,
        "files": found.files,
        "counts": pushed.counts,
        "conflicts": pushed.conflicts,
        "stamped": stamped,
        "stamped_version": (version or pushed.version) if stamped else None,
        "unknown_fields": sum(None in (each.result.text, each.result.binary) for each in submissions),
        "invalid": invalid,
        "ignored": [str(path) for path in found.ignored],
    }
    if as_json:
        output.print_json(report)
    else:
        _describe(report)


def _some(lines: list[str]) -> str:
    rest = len(lines) - _NAMED_AT_MOST
    return "\n".join(lines[:_NAMED_AT_MOST] + [f"... and {rest:,} more."] * (rest > 0))


def _describe(report: dict[str, Any]) -> None:
    counts = report["counts"]
    parts = [f"{counts['stored']:,} stored", f"{counts['exists']:,} already there"]
    parts += [f"{counts['replaced']:,} replaced"] * bool(counts["replaced"])
    parts += [f"{counts['conflict']:,} in conflict"] * bool(counts["conflict"])
    output.say(
        f"Pushed {counted(counts.total())} from {counted(report['files'], 'file', 'files')} "
        f"to namespace {report['namespace']}: {', '.join(parts)}."
    )
    if report["stamped"]:
        output.say(
            f"{counted(report['stamped'], 'key', 'keys')} had no version and got version "
            f"{report['stamped_version']}. XLA hits only on its own version, which --version sets."
        )
    if report["conflicts"]:
        output.note(
            f"These keys keep their stored config (see `tunecache show`):\n{_some(report['conflicts'])}"
        )
    if report["unknown_fields"]:
        output.note(
            f"{counted(report['unknown_fields'], 'result has', 'results have')} fields that tunecache "
            "does not know, and can be pulled only in the encoding (text or binary) that was pushed."
        )
    if report["invalid"]:
        output.note(f"Skipped as invalid:\n{_some(report['invalid'])}")
    if report["ignored"]:
        output.note(f"Ignored, as not results:\n{_some(report['ignored'])}")
