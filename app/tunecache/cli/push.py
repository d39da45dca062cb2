"""The `push` command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import pluralize
from tunecache.core.errors import first_lines
from tunecache.core.keys import MAX_VERSION
from tunecache.core.validation import check_text, check_toolchain, parse_labels

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.parse_path)
@click.option(
    "--version",
    type=click.IntRange(1, MAX_VERSION),
    metavar="N",
    help="The version for keys that have none. The default is the namespace's version.",
)
@click.option(
    "--toolchain", metavar="TAG", help="Tag the keys as used by this toolchain, so that pull can prefer them."
)
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Record this label with each entry.")
@click.option(
    "--since-epoch",
    metavar="EPOCH",
    help="Leave out the entries that a bump or an invalidation since this epoch would have removed.",
)
@click.option(
    "--if-epoch", metavar="EPOCH", help="Store nothing if anything was invalidated since this epoch."
)
@click.option(
    "--replace",
    is_flag=True,
    help="Change the winner of keys that have a different config. Requires an admin token.",
)
@click.option("--skip-invalid", is_flag=True, help="Store the valid entries even if others are invalid.")
@click.option(
    "--hlo",
    type=options.parse_path,
    metavar="DUMP",
    help="Link entries to this dump's model, op_names and value origins. In a module without origins, "
    "each instruction's name is used as its origin.",
)
@click.option(
    "--model", metavar="NAME", help="The model's name for --hlo. The default is each module's name."
)
@options.reason
@options.yes
@options.as_json
@options.with_api
def push(
    api: "ApiClient",
    paths: tuple[Path, ...],
    version: int | None,
    toolchain: str | None,
    label: tuple[str, ...],
    since_epoch: str | None,
    if_epoch: str | None,
    replace: bool,
    skip_invalid: bool,
    hlo: Path | None,
    model: str | None,
    reason: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Upload results files and XLA's cache directories.

    A file is JSON Lines, or either of XLA's formats in text or binary, gzipped or not. All input is checked
    before any of it is sent.
    """
    from tunecache.client.transfer.push import push_paths

    if not (paths or hlo):
        raise click.UsageError("give a PATH, or --hlo DUMP, or both.")
    if model is not None and not hlo:
        raise click.UsageError("--model names the model of a dump, so it needs --hlo DUMP.")
    link = _prepare_links(api, hlo, model) if hlo else None
    if link and not paths:
        _print_report({"linked": link()}, as_json=as_json)
        return

    fields = {
        "labels": parse_labels(label),
        "toolchain": check_toolchain(toolchain),
        "since_epoch": since_epoch,
        "if_epoch": if_epoch,
        "replace": replace,
        "reason": reason,
    }
    if replace:
        output.confirm(
            f"This overwrites the winners of these files' keys in namespace {api.namespace} at {api.url}.",
            yes=yes,
        )
    with (
        output.progress("Checked", "entries") as on_checked,
        output.progress("Sent", "entries") as on_sent,
    ):
        report = push_paths(
            api,
            paths,
            fields,
            version=version,
            skip_invalid=skip_invalid,
            on_checked=on_checked,
            on_sent=on_sent,
        )
    if link:
        report["linked"] = link()
    _print_report(report, as_json=as_json)


def _prepare_links(api: "ApiClient", path: Path, model: str | None) -> Callable[[], dict[str, int]]:
    """Read a dump, and return a function that uploads its links.

    The dump is read first, so that an invalid one stops the push before anything is stored.
    """
    from tunecache.client.analysis import dumps, links

    check_text("--model", model or "")
    dump = dumps.read_dump(path, device=None, version=None, create_origins=True)
    for warning in dump.warnings:
        output.note(warning)
    if not any(module.kernels for module in dump.modules):
        output.note(f"{path} has nothing that XLA looks up. Is it the module as the autotuner sees it?")
    return partial(links.link, api, dump.modules, model)


def _print_report(report: dict[str, Any], *, as_json: bool) -> None:
    linked = report.get("linked")
    if linked and linked["uncertain"]:
        output.note(
            f"Left out {pluralize(linked['uncertain'], 'kernel whose key is', 'kernels whose keys are')} not "
            "certain, so `pull --model` will not give the whole model. `tunecache key` shows why."
        )
    if as_json:
        output.print_json(report)
        return
    if "counts" in report:
        _print_upload(report)
    if linked:
        kernels = pluralize(linked["kernels"], "kernel", "kernels")
        output.echo(f"Linked {kernels} to {pluralize(linked['links'], 'name', 'names')}.")


def _print_upload(report: dict[str, Any]) -> None:
    counts = report["counts"]
    parts = [f"{counts['stored']:,} stored", f"{counts['exists']:,} already there"]
    if counts["replaced"]:
        parts.append(f"{counts['replaced']:,} replaced")
    if counts["conflict"]:
        parts.append(f"{counts['conflict']:,} in conflict")
    if counts.get("outdated"):
        parts.append(f"{counts['outdated']:,} outdated and not stored")
    output.echo(
        f"Pushed {pluralize(sum(counts.values()))} from {pluralize(report['files'], 'file', 'files')} "
        f"to namespace {report['namespace']}: {', '.join(parts)}."
    )
    if left_out := report["invalidated_since_pull"]:
        output.note(
            f"Left out {pluralize(left_out)} that this namespace has invalidated since the pull. "
            "`tunecache undo` reverses a bump or an invalidation, and --replace stores them all the same."
        )
    if report["stamped"]:
        output.echo(
            f"{pluralize(report['stamped'], 'key', 'keys')} had no version and got version "
            f"{report['stamped_version']}. XLA hits only on its own version, which --version sets."
        )
    if report["writers_replaced"]:
        output.note(
            "The new entries have your token as their writer, and the current time. "
            "Only an admin token keeps the writers and times in the file."
        )
    if report["exported_version"] not in (None, report["version"]):
        output.note(
            f"The entries come from a namespace at version {report['exported_version']}, but this one is at "
            f"version {report['version']}. A lookup that gives no version may therefore miss."
        )
    if report["conflicts"]:
        output.note(
            f"These keys keep their stored config (see `tunecache show`):\n{first_lines(report['conflicts'])}"
        )
    if report["unknown_fields"]:
        output.note(
            f"{pluralize(report['unknown_fields'], 'result has', 'results have')} fields that tunecache "
            "does not know, and can reach XLA only in the encoding (text or binary) that was pushed."
        )
    if report["invalid"]:
        output.note(f"Skipped as invalid:\n{first_lines(report['invalid'])}")
    if report["ignored"]:
        output.note(f"Ignored, since they are not results files:\n{first_lines(report['ignored'])}")
