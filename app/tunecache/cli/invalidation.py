"""The `bump` and `invalidate` commands."""

from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.output import pluralize
from tunecache.core.errors import PreconditionError, UnavailableError
from tunecache.core.keys import MAX_VERSION
from tunecache.core.validation import parse_labels

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import InvalidateOut

_VERSION = click.IntRange(1, MAX_VERSION)
_UNDO = "For 7 days, `tunecache undo` can bring the entries back."


@click.command()
@click.option(
    "--to", type=_VERSION, metavar="N", help="The new version. The default is the current version plus one."
)
@click.option("--if-version", type=_VERSION, metavar="N", help="Bump only if this is the current version.")
@options.reason
@options.yes
@options.as_json
@options.with_api
def bump(
    api: "ApiClient",
    to: int | None,
    if_version: int | None,
    reason: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Invalidate every entry and artifact in the namespace, and raise its version."""
    from tunecache.client import invalidation

    current = api.get_namespace()["version"] if if_version is None else if_version
    if to is not None and to <= current and not yes:
        raise PreconditionError(f"--to must be higher than version {current}.")
    output.confirm(
        f"This invalidates every entry and artifact in namespace {api.namespace} at {api.url}, "
        f"and takes its version from {current} to {to or current + 1}.",
        yes=yes,
    )
    namespace = invalidation.bump(api, from_version=current, to=to, reason=reason)
    if as_json:
        output.print_json(namespace)
        return
    output.echo(
        f"Namespace {namespace['name']} is at version {namespace['version']}. Earlier entries are invalid."
    )
    output.note(
        f"{_UNDO}\nJobs will compile their graphs and executables again. "
        "A bump does not affect files that were pulled."
    )


@click.command()
@click.option("--digest", multiple=True, help="Select the entry with this digest.")
@options.filters
@click.option(
    "--include-digest-only",
    is_flag=True,
    help="Let entries known by digest alone match any device and version.",
)
@click.option("--dry-run", is_flag=True, help="Count the matching entries, and change nothing.")
@options.reason
@options.yes
@options.as_json
@options.with_api
def invalidate(
    api: "ApiClient",
    digest: tuple[str, ...],
    device: tuple[str, ...],
    label: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Invalidate the entries that match every filter given.

    This also retires the artifacts that contain those entries, and those that match by device, label or time.
    --writer retires all artifacts. Jobs that are already running will not share anything that matches.
    """
    if len(device) > 1:
        raise click.UsageError("invalidate takes one --device at a time.")
    fields |= {
        "digests": digest or None,
        "device": device[0] if device else None,
        "labels": parse_labels(label),
    }

    body = {name: value for name, value in fields.items() if value is not None}
    where = f"in namespace {api.namespace} at {api.url}"
    response = api.invalidate({**body, "dry_run": True})
    # Even if the server has nothing of a writer's left, machines may still hold its code.
    retires_all = fields["writer"] is not None
    is_sent = not dry_run and (yes or retires_all or _changes_anything(response))
    if is_sent:
        expected = response["invalidated"]
        also = f" It deletes {_conflicts(response)}." if response["conflicts"] else ""
        also += (
            f" It retires {_artifacts(response, retires_all)}."
            if response["artifacts"] or retires_all
            else ""
        )
        output.confirm(f"This invalidates {pluralize(expected)} {where}.{also}", yes=yes)
        retries_before = api.retries
        try:
            # The flag is set only when it is needed, since it would make a retry record a second change.
            response = api.invalidate({**body, "record_if_empty": not (expected or also)})
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} The entries may have been invalidated. It is safe to run the command again."
            ) from None
        # If an earlier attempt succeeded and its response was lost, the last one had nothing to do.
        if api.retries != retries_before and response["invalidated"] < expected:
            response["invalidated"] = expected
            output.note(
                "The request had to be repeated, so the count is of the entries that matched just before. "
                "`tunecache audit` has the exact number."
            )
    if as_json:
        output.print_json(response)
        return
    output.echo(
        f"{'Would invalidate' if dry_run else 'Invalidated'} {pluralize(response['invalidated'])} {where}."
    )
    if response["conflicts"]:
        output.echo(f"{'Would delete' if dry_run else 'Deleted'} {_conflicts(response)}.")
    if response["artifacts"] or retires_all:
        output.echo(f"{'Would retire' if dry_run else 'Retired'} {_artifacts(response, retires_all)}.")
    if response["invalidated"] and not dry_run:
        output.note(_UNDO)
    elif not (dry_run or is_sent):
        output.note("To refuse the matching results of jobs that are running now, repeat this with --yes.")
    elif not dry_run:
        output.note("Jobs that are running now will not share the results that this may match.")
    if response["digest_only_kept"]:
        why = (
            "which links cannot reach. Push a results file with their keys, and invalidate again."
            if any(fields[name] is not None for name in ("op_name", "origin", "model"))
            else "whose device and version are unknown. Add --include-digest-only to invalidate them."
        )
        output.note(f"Kept {pluralize(response['digest_only_kept'])} known by digest alone, {why}")


def _changes_anything(response: "InvalidateOut") -> bool:
    return bool(response["invalidated"] or response["conflicts"] or response["artifacts"])


def _artifacts(response: "InvalidateOut", retires_all: bool) -> str:
    count = pluralize(response["artifacts"], "artifact", "artifacts")
    return (
        f"all compiled code ({count}, and the graphs and executables on machines)" if retires_all else count
    )


def _conflicts(response: "InvalidateOut") -> str:
    return f"{pluralize(response['conflicts'], 'conflicting config', 'conflicting configs')} of other entries"
