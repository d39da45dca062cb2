"""The `jobs` command."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

import click

from tunecache.cli import options, output
from tunecache.cli.output import one_line
from tunecache.cli.render import device_name, stored_instead
from tunecache.core import gpu_models
from tunecache.core.durations import format_duration
from tunecache.core.jobs import STATUSES, UPLOAD_EXPLANATIONS, id_in
from tunecache.core.sizes import format_bytes
from tunecache.core.statistics import EXPLANATIONS
from tunecache.core.validation import check_name

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import ComparisonOut, JobCounts, JobKernelOut, JobOut, JobRecordOut, RankOut

_HEADING_WIDTHS = (9,)
_MAX_RANKS = 10


@click.command()
@click.argument("job_ids", nargs=-1, metavar="[JOB [OTHER]]")
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Select jobs with this label.")
@options.single("--device", help="Select jobs that used this device or GPU model, such as H100.")
@options.single(
    "--status", type=click.Choice(STATUSES, case_sensitive=False), help="Select jobs with this status."
)
@options.time("--since", "Select jobs that began since this time, such as 2h.")
@options.time("--until", "Select jobs that began before this time.")
@options.show_at_most(20, "jobs")
@options.as_json
@options.with_api
def jobs(api: "ApiClient", job_ids: tuple[str, ...], limit: int, as_json: bool, **query: Any) -> None:
    """List jobs, newest first. Name a JOB to see its misses, or two to compare them."""
    if len(job_ids) > 2 or (job_ids and any(query.values())):
        raise click.UsageError("Give either filters, or one job to show, or two to compare.")
    # A job's link may be given in place of its id. Its host is ignored, because the token is for --url.
    ids = [check_name("job", id_in(text)) for text in job_ids]
    named = {name for text in job_ids for name in parse_qs(text.partition("?")[2]).get("namespace", ())}
    if len(named) > 1:
        raise click.UsageError("The two jobs are in different namespaces.")
    if named:
        from tunecache.client.api import ApiClient

        api = click.get_current_context().with_resource(closing(ApiClient(api.url, namespace=named.pop())))
    if len(ids) == 2:
        comparison = api.compare_jobs(*ids)
        return output.print_json(comparison) if as_json else _print_comparison(comparison)
    if ids:
        record = api.get_job(ids[0])
        return output.print_json(record) if as_json else _print_record(record)
    return _list(api, query, limit, as_json=as_json)


def _list(api: "ApiClient", query: Mapping[str, Any], limit: int, *, as_json: bool) -> None:
    from tunecache.client.pagination import pages

    listed = [
        job for page in pages(api.list_jobs, lambda page: page["jobs"], query, limit) for job in page["jobs"]
    ]
    if as_json:
        output.print_json({"jobs": listed})
    elif listed:
        headings = (
            "JOB",
            "STARTED (UTC)",
            "STATUS",
            "RANKS",
            "HITS",
            "MISSES",
            "TUNING SAVED",
            "COMPILING SAVED",
            "PROGRAM",
            "DEVICES",
        )
        output.print_table(headings, list(map(_row, listed)))
    else:
        output.note(f"No jobs{' match' if any(query.values()) else ''} in namespace {api.namespace}.")


def _row(job: "JobOut") -> list[str]:
    counts = job["counts"]
    return [
        job["id"],
        output.format_time(job["started_at"]),
        _status(job),
        f"{job['rank_count']:,}",
        _hits(counts),
        f"{counts['misses']:,}",
        format_duration(counts["saved_seconds"]) if counts["timed_hits"] else "-",
        format_duration(counts["compile_saved_seconds"]) if counts["artifacts_reused"] else "-",
        job["description"]["program"],
        "; ".join(map(gpu_models.short_name, job["description"]["devices"])) or "-",
    ]


def _hits(counts: "JobCounts") -> str:
    return f"{counts['hits']:,}{'+' if counts['ranks_with_unknown_hits'] else ''}"


def _status(job: "RankOut") -> str:
    return f"failed ({job['exit_status']})" if job["status"] == "failed" else job["status"]


def _print_record(record: "JobRecordOut") -> None:
    description, counts = record["description"], record["counts"]
    untimed = counts["hits"] - counts["timed_hits"]
    troubled = [
        rank for rank in record["ranks"] if rank["status"] in ("failed", "lost") and record["rank_count"] > 1
    ]
    saved = f"{format_duration(counts['saved_seconds'])} of tuning"
    rows = [
        ("job", record["id"]),
        ("program", description["program"]),
        ("options", " ".join(f"--{option}" for option in description["options"])),
        ("status", _status(record)),
        ("started", f"{output.format_time(record['started_at'])} UTC"),
        ("ranks", f"{record['rank_count']:,}"),
        *(("", f"{rank['description']['program']}: {_status(rank)}") for rank in troubled[:_MAX_RANKS]),
        *(("device", gpu_models.with_model(name)) for name in description["devices"]),
        ("toolchain", description["toolchain"]),
        ("driver", description["driver"]),
        ("labels", ", ".join(f"{name}={value}" for name, value in description["labels"].items())),
        ("hits", _hits(counts) + (" (XLA wrote no dump)" if counts["ranks_with_unknown_hits"] else "")),
        (
            "misses",
            f"{counts['misses']:,} ({counts['tuned']:,} tuned, {counts['shared']:,} shared)",
        ),
        ("saved", f"{saved}, and an unknown time for {untimed:,} of the hits" if untimed else saved),
        *_artifact_rows(counts),
    ]
    for heading, text in rows:
        if text:
            output.echo(output.format_row((heading, one_line(text)), _HEADING_WIDTHS))
    for kernel in record["kernels"]:
        if kernel["outcome"] != "hit":
            output.echo("")
            _print_miss(kernel, record["device_names"])


def _artifact_rows(counts: "JobCounts") -> Iterator[tuple[str, str]]:
    if reused := counts["artifacts_reused"]:
        yield "saved", f"{format_duration(counts['compile_saved_seconds'])} of compiling"
        seconds, size = counts["artifact_load_seconds"], counts["artifact_bytes_downloaded"]
        yield (
            "artifacts",
            f"{reused:,} reused in {format_duration(seconds)} ({format_bytes(size)} downloaded)",
        )
    if built := counts["artifacts_built"]:
        seconds, size = counts["compile_seconds"], counts["artifact_bytes_uploaded"]
        shared = f"{counts['artifacts_shared']:,} shared, {format_bytes(size)} uploaded"
        yield "artifacts", f"{built:,} built in {format_duration(seconds)} ({shared})"


def _print_miss(kernel: "JobKernelOut", names: Mapping[str, str]) -> None:
    reason = kernel["reason"] or "unknown"
    lines = [f"{kernel['name']}: {EXPLANATIONS[reason]}"]
    if device := device_name(kernel["device"], names):
        lines.append(f"  requested for {gpu_models.short_name(device)}, kind {kernel['kind']}")
    if nearest := kernel["nearest"]:
        lines += [f"  {line}" for line in stored_instead(kernel["device"], kernel["version"], nearest, names)]
        lines.append(f"  nearest entry {nearest['digest']}")
    if upload := kernel["upload"]:
        lines.append(f"  tuned: {UPLOAD_EXPLANATIONS[upload]}")
    for line in lines:
        output.echo(one_line(line))


def _print_comparison(comparison: "ComparisonOut") -> None:
    for difference in comparison["setup"]:
        _print_pair(difference["name"], difference["first"], difference["second"])
    for pair in comparison["different_configs"]:
        _print_pair(f"config of {pair['first']['name']}", pair["first"]["config"], pair["second"]["config"])
    for pair in comparison["different_outcomes"]:
        first, second = pair["first"], pair["second"]
        note = " (same config)" if first["config"] and second["config"] else ""
        _print_pair(first["name"] + note, first["outcome"], second["outcome"])
    _print_kernels("only in the first job", comparison["only_in_first"])
    _print_kernels("only in the second job", comparison["only_in_second"])
    output.echo(f"Kernels with the same config and outcome: {comparison['same']:,}.")


def _print_pair(heading: str, first: str | None, second: str | None) -> None:
    for line in (f"{heading}:", f"  first:  {first or '-'}", f"  second: {second or '-'}"):
        output.echo(one_line(line))


def _print_kernels(heading: str, kernels: Sequence["JobKernelOut"]) -> None:
    if kernels:
        output.echo(f"{heading}:")
    for kernel in kernels:
        output.echo(one_line(f"  {kernel['name']}"))
