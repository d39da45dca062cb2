"""Computes and formats the indexing maps and transposes for `show --indexing`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tunecache.cli.output import one_line
from tunecache.client.schemas import EntryOut
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.hlo.indexing.report import inputs_report, outputs_report, transposes_report
from tunecache.hlo.parser import parse_key
from tunecache.kinds import registry

Row = tuple[str, str]  # A heading, which may be empty, and its text.


def analyse(entry: EntryOut, classic_hlo: str | None) -> dict[str, Any]:
    """Return an entry's maps and transposes, or the reason why it has none.

    `classic_hlo` is the text that a fingerprint key stands for. The server stores a key even if it is not
    valid HLO.
    """
    report: dict[str, Any] = {"outputs": None, "transposes": None, "problem": None, "inputs": None}
    if entry["hlo"] is None:
        return report | {"problem": "the entry is known by digest alone, so there is no HLO to read."}
    if classic_hlo is None and not registry.named(entry["kind"]).hlo_is_text:
        return report | {"problem": f"a key of kind {entry['kind']} holds no HLO."}
    try:
        computation = parse_key(classic_hlo or entry["hlo"], Limits())
    except InvalidInputError as error:
        return report | {"problem": f"the key does not parse as HLO: {error}"}
    try:
        # The transposes come first, since they are worth showing even if the maps exceed a limit.
        report["transposes"] = transposes_report(computation)
        report["outputs"] = outputs_report(computation)
    except InvalidInputError as error:
        return report | {"problem": str(error)}
    # `problem` is about the output maps, so input maps that exceed a limit are just left out.
    with suppress(InvalidInputError):
        report["inputs"] = inputs_report(computation)
    return report


def report_rows(report: dict[str, Any]) -> Iterator[Row]:
    if report["problem"]:
        yield "indexing", f"no maps: {one_line(report['problem'])}"
    for result in report["outputs"] or ():
        name = _array_name("output", result["output"], result["shape"])
        yield "indexing", f"{name} reads{'' if result['reads'] else ' no parameter'}"
        for read in result["reads"]:
            yield from _map_rows(f"parameter {read['parameter']} {read['shape']}", read["maps"])
    if report["transposes"] == []:
        yield "transpose", "none that moves data"
    for transpose in report["transposes"] or ():
        yield "transpose", _describe_transpose(transpose)
    if report["inputs"] is None and not report["problem"]:
        yield "inputs", "no maps: they are too large, or cannot be computed for this key."
    for parameter in report["inputs"] or ():
        name = _array_name("parameter", [parameter["parameter"], *parameter["element"]], parameter["shape"])
        yield "inputs", f"{name} feeds{'' if parameter['feeds'] else ' no output'}"
        for fed in parameter["feeds"]:
            yield from _map_rows(_array_name("output", fed["output"], fed["shape"]), fed["maps"])


def _array_name(role: str, position: list[int], shape: str) -> str:
    return " ".join(filter(None, [role, ".".join(map(str, position)), shape]))


def _map_rows(array_name: str, maps: list[str]) -> Iterator[Row]:
    yield "", f"  {array_name}"
    for text in maps:
        first_line, *other_lines = text.splitlines()
        yield "", f"    {first_line}"
        for line in other_lines:
            yield "", f"      {line}"


def _describe_transpose(transpose: dict[str, Any]) -> str:
    text = "{name}: to {dimensions} by {permutation}, {bit_width}-bit elements".format_map(transpose)
    if shared_bytes := transpose["shared_memory_bytes"]:
        text += f"; likely tiled in {shared_bytes:,} bytes of shared memory"
    else:
        text += "; likely not tiled"
    return f"{text}; a hero" if transpose["is_hero"] else text
