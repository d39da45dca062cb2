"""The `explain` command."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import keys, onednn, options, output
from tunecache.cli.output import one_line
from tunecache.cli.render import format_result
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.keys import DIGEST, KeyOrDigest
from tunecache.core.validation import check_toolchain

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import FamiliesOut, FamilyOut

_SIZES_SHOWN = 8
_MAX_SIZES_LISTED = 1000  # The server lists at most this many sizes of a family.


# A digest may start with a dash.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("key", metavar="[DIGEST|FILE]", required=False)
@keys.device_option
@keys.version_option
@keys.toolchain_option
@onednn.setup_options
@options.as_json
@options.with_api
def explain(
    api: "ApiClient",
    key: str | None,
    device: str | None,
    version: int | None,
    toolchain: str | None,
    as_json: bool,
    **setup: Any,
) -> None:
    """Show how the nearest stored entries differ from a key.

    Pass the DIGEST of a key that has missed, or a FILE that holds a key's HLO, a module or a oneDNN Graph
    dump, or a dump directory. Without an argument, the command lists the families of stored keys that differ
    in one dimension.
    """
    from tunecache.client.analysis import explanations

    if key is None:
        families = explanations.families(api)
        if as_json:
            output.print_json(families)
        else:
            _print_families(api.namespace, families)
        return
    toolchain = check_toolchain(toolchain)
    if (single_key := _single_key(key, device, version, setup)) is None:
        explained = _explain_modules(api, options.parse_path(key), toolchain, device, version)
    else:
        text = None if isinstance(single_key, str) else single_key.hlo
        explained = [(text, explanations.explain_keys(api, {single_key: text}, toolchain)[single_key])]
    unindexed = explanations.unindexed(api)
    if as_json:
        output.print_json({"results": [result for _, result in explained], "unindexed": unindexed})
        return
    for text, result in explained:
        _print(text, result)
    if not explained:
        output.note(f"{key} holds no instruction that XLA looks up.")
    _note_unindexed(unindexed)


def _single_key(
    argument: str, device: str | None, version: int | None, setup: dict[str, Any]
) -> KeyOrDigest | None:
    """Return the digest or the key that the argument stands for, or None for a module or a dump."""
    from tunecache.client.analysis import dumps

    if DIGEST.fullmatch(digest := argument.removesuffix(".textproto")) and not os.path.exists(argument):  # noqa: PTH110
        return digest
    path = options.parse_path(argument)
    if key := onednn.read_key(path, device, setup, version=version):
        return key
    key = dumps.read_key(path, device=device, version=version)
    if key and version is None:
        output.note("Without --version, the key gets the namespace's version. XLA hits only on its own.")
    return key


def _explain_modules(
    api: "ApiClient", path: Path, toolchain: str | None, device: str | None, version: int | None
) -> list[tuple[str | None, Mapping[str, Any]]]:
    """Return the text of each distinct key, with the same prediction that `check` makes."""
    from tunecache.client.analysis import check, dumps

    dump = dumps.read_dump(path, device=device, version=version)
    for warning in dump.warnings:
        output.note(warning)
    explained: dict[object, tuple[str | None, Mapping[str, Any]]] = {}
    for prediction in check.predict(api, dump.modules, toolchain, device=device):
        key = prediction.lookup.key
        kernel = prediction.lookup.kernels[0]
        if key is None:
            output.note(f"Left out {kernel.name}: {kernel.uncertain}")
        else:
            result = {field: getattr(prediction, field) for field in check.EXPLAINED_FIELDS}
            # Modules that were compiled with other flags can disagree about one key.
            explained[key, prediction.status] = kernel.hlo, result
    return list(explained.values())


def _print(text: str | None, result: Mapping[str, Any]) -> None:
    output.echo(one_line("  ".join(filter(None, (result["digest"], text and summarize_hlo(text))))))
    output.echo(one_line("  " + ": ".join(filter(None, (result["status"], result["summary"])))))
    if family := result["family"]:
        output.echo(one_line(f"  family: {_format_family(family)}"))
    if result["neighbours"]:
        output.echo("  Starting points for a tuner. These configs are UNTESTED for this key:")
    for neighbour in result["neighbours"]:
        config = format_result(neighbour["untested"])
        output.echo(one_line(f"    {neighbour['digest']}  {neighbour['difference']}"))
        output.echo(one_line(f"      {config}"))


def _format_family(family: "FamilyOut") -> str:
    sizes = family["sizes"]
    shown = ", ".join(map(str, sizes[:_SIZES_SHOWN]))
    if len(sizes) > _SIZES_SHOWN:
        shown += ", ..."
    count = f"{len(sizes):,} or more" if len(sizes) >= _MAX_SIZES_LISTED else f"{len(sizes):,}"
    return f"{count} stored keys differ only in {family['dimension']} ({shown})"


def _print_families(namespace: str, response: "FamiliesOut") -> None:
    output.note_if_absent(namespace, response)
    for family in response["families"]:
        output.echo(one_line(family["kernel"]))
        output.echo(one_line(f"  {_format_family(family)}"))
    output.note(
        "Each new size has to be tuned. Pad inputs to a few fixed sizes to get cache hits."
        if response["families"]
        else "Found no family of three or more stored keys that differ in one dimension."
    )
    _note_unindexed(response["unindexed"])


def _note_unindexed(count: int) -> None:
    if count:
        output.note(f"Up to {count:,} new entries are not indexed yet. Repeat the command to search them.")
