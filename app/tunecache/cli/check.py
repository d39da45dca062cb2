"""The `check` command."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import keys, options, output
from tunecache.core.keys import XLA
from tunecache.core.statistics import EXPLANATIONS
from tunecache.core.validation import check_toolchain

if TYPE_CHECKING:
    from tunecache.client.analysis.check import Prediction
    from tunecache.client.analysis.dumps import DumpedModule
    from tunecache.client.api import ApiClient

_WORST_FIRST = ("miss", "uncertain", "hit")


def parse_rate(text: str) -> float:
    try:
        rate = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate <= 1:
        raise ValueError(f"{text!r} is not a rate, such as 0.95 or 95%.")
    return rate


@click.command()
@click.argument("dump_dir", type=options.parse_path)
@keys.device_option
@keys.version_option
@keys.toolchain_option
@click.option(
    "--min-hit-rate",
    type=parse_rate,
    metavar="RATE",
    help="Fail if the hit rate is below this, such as 0.95 or 95%.",
)
@options.as_json
@options.with_api
def check(
    api: "ApiClient",
    dump_dir: Path,
    device: str | None,
    version: int | None,
    toolchain: str | None,
    min_hit_rate: float | None,
    as_json: bool,
) -> None:
    """Predict which of a job's kernels will hit and which will miss.

    DUMP_DIR is an --xla_dump_to directory, or one module of it. The command needs no GPU and no JAX, and does
    not count in the statistics.
    """
    from tunecache.client.analysis.check import hit_rate, predict
    from tunecache.client.analysis.dumps import read_dump

    dump = read_dump(dump_dir, device=device, version=version)
    predictions = predict(api, dump.modules, check_toolchain(toolchain), device=device)
    counts = Counter(prediction.status for prediction in predictions)
    rate = hit_rate(predictions)
    warnings = list(dump.warnings)
    if digest_only := sum(prediction.digest_only for prediction in predictions):
        warnings.append(
            f"{output.pluralize(digest_only, 'hit is', 'hits are')} known by digest alone, and so reach XLA "
            "through `run` or a pulled directory, but not through a pulled file."
        )
    if as_json:
        output.print_json(
            {
                "namespace": api.namespace,
                "hits": counts["hit"],
                "misses": counts["miss"],
                "uncertain": counts["uncertain"],
                "hit_rate": rate,
                "modules": [keys.module_fields(module) for module in dump.modules],
                "lookups": [_fields(prediction) for prediction in predictions],
                "warnings": warnings,
            }
        )
    else:
        _print(predictions, dump.modules)
        lookups = output.pluralize(len(predictions), "lookup", "lookups")
        uncertain = f", {counts['uncertain']:,} uncertain" if counts["uncertain"] else ""
        output.echo(
            f"Of {lookups} in namespace {api.namespace}, {counts['hit']:,} will hit, "
            f"{counts['miss']:,} will miss{uncertain}."
        )
        for warning in warnings:
            output.note(warning)
    if rate is None:
        message = f"{dump_dir} has nothing that XLA looks up. Is it the module as the autotuner sees it?"
        if min_hit_rate is not None:
            raise click.ClickException(message)
        output.note(message)
    elif min_hit_rate is not None and round(rate, 12) < round(min_hit_rate, 12):
        raise click.ClickException(
            f"the hit rate is {100 * rate:.4g}%, below the {100 * min_hit_rate:.4g}% required."
        )
    elif min_hit_rate and dump.is_partial:
        raise click.ClickException(
            f"{dump_dir} lacks a module as the autotuner sees it, so some of the job's lookups were not "
            "checked. Dump the job again, into an empty directory."
        )


def _fields(prediction: "Prediction") -> dict[str, Any]:
    kernels = prediction.lookup.kernels
    return {
        "status": prediction.status,
        "module": prediction.lookup.module.name,
        "instructions": [kernel.name for kernel in kernels],
        "category": kernels[0].category,
        "op_names": list(dict.fromkeys(name for kernel in kernels for name in kernel.op_names)),
        "digest": prediction.digest,
        "fingerprint": kernels[0].fingerprint,
        "reason": prediction.reason,
        "summary": prediction.summary,
    }


def _print(predictions: Sequence["Prediction"], modules: Sequence["DumpedModule"]) -> None:
    for description in dict.fromkeys(_describe_keys(module) for module in modules if module.kernels):
        output.echo(description)
    rows = [
        [
            lookup["status"],
            next(iter(lookup["op_names"]), "-"),
            f"{lookup['module']}/{lookup['instructions'][0]}" + _and_others(len(lookup["instructions"]) - 1),
            lookup["summary"] or EXPLANATIONS.get(lookup["reason"], ""),
        ]
        for lookup in map(_fields, predictions)
    ]
    if rows:
        rows.sort(key=lambda row: (_WORST_FIRST.index(row[0]), row[1]))
        output.print_table(["STATUS", "OP_NAME", "INSTRUCTION", "WHY"], rows)


def _and_others(count: int) -> str:
    return f" (+{count})" if count else ""


def _describe_keys(module: "DumpedModule") -> str:
    looked_up = f"Classic keys of version {module.version}" if module.kind == XLA else "Fingerprint keys"
    release = f" (the dump looks like JAX {module.release}'s)" if module.release else ""
    return f"{looked_up}{release}, on {module.device}"
