"""`explain`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import keys, onednn, options, output
from tunecache.cli.answers import result_text
from tunecache.cli.output import one_line
from tunecache.core.kernels import kernel
from tunecache.core.keys import DIGEST, Key
from tunecache.core.names import check_toolchain

if TYPE_CHECKING:
    from tunecache.client.connection import Connection

_SIZES_SHOWN = 8


# A digest may start with a dash.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("key", metavar="[DIGEST|FILE]", required=False)
@keys.device_option
@keys.version_option
@keys.toolchain_option
@onednn.setup_options
@options.as_json
@options.connected
def explain(
    connection: "Connection",
    key: str | None,
    device: str | None,
    version: int | None,
    toolchain: str | None,
    as_json: bool,
    **setup: Any,
) -> None:
    """Say how the nearest stored entries differ from a key.

    Give the DIGEST of a key that has missed, or a FILE: a key's HLO, a module, a dump directory, or a
    oneDNN Graph dump. With neither, this lists the families of stored keys that differ in one dimension.
    """
    from tunecache.client import explanations

    if key is None:
        found = explanations.families(connection)
        if as_json:
            output.print_json(found)
        else:
            _print_families(connection.namespace, found)
        return
    asked, results = _keys(key, device, version, setup), list[Any]()
    answer: Any = {"unindexed": 0}
    for answer in explanations.explain(connection, asked, check_toolchain(toolchain)):
        results += answer["results"]
    if as_json:
        output.print_json({"results": results, "unindexed": answer["unindexed"]})
        return
    for text, result in zip(asked.values(), results, strict=True):
        _print(text, result)
    if not asked:
        output.note(f"{key} holds no instruction that XLA looks up.")
    _note_unindexed(answer)


def _keys(
    given: str, device: str | None, version: int | None, setup: dict[str, Any]
) -> dict[Key | str, str | None]:
    from tunecache.client import check, dumps

    if DIGEST.fullmatch(digest := given.removesuffix(".textproto")) and not os.path.exists(given):  # noqa: PTH110
        return {digest: None}
    path = options.parse_path(given)
    if key := onednn.read_key(path, device, setup, version=version):
        return {key: key.hlo}
    if key := dumps.read_key(path, device=device, version=version):
        if version is None:
            output.note("With no --version, the key takes the namespace's.")
        return {key: key.hlo}
    found = [
        each
        for module in dumps.read_dump(path, device=device, version=version).modules
        for each in check.lookups(module)
    ]
    for each in found:
        if each.key is None:
            output.note(f"Left out {each.kernels[0].name}: {each.kernels[0].uncertain}")
    return {each.key: each.kernels[0].hlo for each in found if each.key}


def _print(text: str | None, result: Mapping[str, Any]) -> None:
    output.say(one_line("  ".join(filter(None, (result["digest"], text and kernel(text))))))
    output.say(one_line(f"  miss: {result['summary']}" if result["status"] == "miss" else "  hit"))
    if family := result["family"]:
        output.say(one_line(f"  family: {_family(family)}"))
    if result["neighbours"]:
        output.say("  Starting points for a tuner. These configs are UNTESTED for this key:")
    for each in result["neighbours"]:
        config = result_text(each["untested"])
        output.say(one_line(f"    {each['digest']}  {each['difference']}"))
        output.say(one_line(f"      {config}"))


def _family(family: Mapping[str, Any]) -> str:
    sizes = family["sizes"]
    shown = ", ".join(map(str, sizes[:_SIZES_SHOWN])) + ", ..." * (len(sizes) > _SIZES_SHOWN)
    count = f"{len(sizes):,}{' or more' * (len(sizes) >= 1000)}"
    return f"{count} stored keys differ only in {family['dimension']} ({shown})"


def _print_families(namespace: str, answer: Mapping[str, Any]) -> None:
    output.note_if_absent(namespace, answer)
    for family in answer["families"]:
        output.say(one_line(family["kernel"]))
        output.say(one_line(f"  {_family(family)}"))
    output.note(
        "Each new size is tuned afresh. Pad inputs to a few sizes, and they hit."
        if answer["families"]
        else "Found no family of three or more stored keys that differ in one dimension."
    )
    _note_unindexed(answer)


def _note_unindexed(answer: Mapping[str, Any]) -> None:
    if answer["unindexed"]:
        output.note(f"Up to {answer['unindexed']:,} new entries were not searched yet. Ask again for those.")
