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
_UNDO = "For 7 days, `tunecache undo` can bring them back."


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
    """Invalidate everything in the namespace, and raise its version."""
    from tunecache.client import invalidation

    current = api.get_namespace()["version"] if if_version is None else if_version
    if to is not None and to <= current and not yes:
        raise PreconditionError(f"--to must be higher than version {current}.")
    output.confirm(
        f"This invalidates every entry in namespace {api.namespace} at {api.url}, "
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
        f"{_UNDO}\nA bump does not affect files that were pulled, or what a compiler has already cached."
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

    Jobs that are already running will not share results that match.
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
    if not dry_run and (yes or response["invalidated"] or response["conflicts"]):
        expected = response["invalidated"]
        also = f" It deletes {_conflicts(response)}." if response["conflicts"] else ""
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
    if response["invalidated"] and not dry_run:
        output.note(_UNDO)
    elif not (dry_run or yes or response["conflicts"]):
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


def _conflicts(response: "InvalidateOut") -> str:
    return f"{pluralize(response['conflicts'], 'conflicting config', 'conflicting configs')} of other entries"
