"""The `artifacts` command."""

from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.cli.render import device_name
from tunecache.core import gpu_models
from tunecache.core.durations import format_duration
from tunecache.core.sizes import format_bytes

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import ArtifactOut, ArtifactTotalsOut

_HEADINGS = ("SIZE", "BUILD TIME", "ENTRIES", "KIND", "LAST USED (UTC)", "WRITER", "DEVICE", "NAME")


@click.command()
@options.single("--kind", help="Select this kind, such as jax-executable.")
@options.devices
@options.single("--writer", help="Select artifacts stored by the token with this name.")
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Select artifacts with this label.")
@options.show_at_most(50, "artifacts")
@options.as_json
@options.with_api
def artifacts(api: "ApiClient", limit: int, as_json: bool, **query: Any) -> None:
    """List the shared compiled code, newest first, and the space that it takes."""
    from tunecache.client.pagination import pages

    listed = [
        (artifact, device_name(artifact["device"], page["device_names"]))
        for page in pages(api.list_artifacts, lambda page: page["artifacts"], query, limit)
        for artifact in page["artifacts"]
    ]
    totals = api.get_artifact_totals()
    if as_json:
        described = [{**artifact, "device_name": device} for artifact, device in listed]
        output.print_json({"artifacts": described, "totals": totals})
        return
    if listed:
        output.print_table(_HEADINGS, [_row(*pair) for pair in listed], right_aligned=3)
    elif any(query.values()):
        output.note("No artifacts match.")
    _print_totals(api.namespace, totals)


def _row(artifact: "ArtifactOut", device: str | None) -> list[str]:
    return [
        format_bytes(artifact["size"]),
        format_duration(artifact["build_seconds"]),
        f"{artifact['dependencies']:,}",
        artifact["kind"],
        output.format_time(artifact["used_at"]),
        artifact["writer"],
        gpu_models.short_name(device) if device else "-",
        artifact["name"],
    ]


def _print_totals(namespace: str, totals: "ArtifactTotalsOut") -> None:
    output.note(
        f"Namespace {namespace} has {output.pluralize(totals['artifacts'], 'artifact', 'artifacts')}, in "
        f"{format_bytes(totals['bytes'])} of the {format_bytes(totals['limit_bytes'])} that it may use."
    )
    if problem := totals["reason"] or totals["storage_error"]:
        output.note(f"No artifact is stored or served, because {problem}")
