"""The `run` command."""

import gc
import json
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import options, output
from tunecache.core.errors import CACHE_FAILURE, TunecacheError
from tunecache.core.validation import check_toolchain, parse_labels

if TYPE_CHECKING:
    from tunecache.agent.agent import Agent

# Shells use the same statuses.
_CANNOT_RUN = 126
_NOT_FOUND = 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--device",
    "devices",
    multiple=True,
    help="Fetch only this device's entries. It may be a model, such as H100.",
)
@click.option(
    "--toolchain",
    metavar="TAG",
    help="The toolchain's tag. The default is detected from the command's Python.",
)
@click.option(
    "--label",
    multiple=True,
    metavar="NAME=VALUE",
    help="Record this label with the results and the usage report.",
)
@options.snapshot
@click.option("--frozen", is_flag=True, help="Share nothing, and fail on any miss.")
@click.option(
    "--write-lock",
    type=options.parse_path,
    metavar="FILE",
    help="If the command succeeds, write the entries that it used to this lock file.",
)
@click.option(
    "--locked",
    type=options.parse_path,
    metavar="FILE",
    help="Use only this lock file's entries, contact no server, and fail on any miss.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Fail if the cache cannot be used. --snapshot, --frozen and the lock options imply this.",
)
@click.option(
    "--offline",
    is_flag=True,
    help="Contact no server. XLA gets the local copy as it is, and other frameworks use their own caches.",
)
@click.option(
    "--warm", is_flag=True, help="Mark this job as warming the cache, which keeps it out of the hit rate."
)
@click.option(
    "--no-artifacts",
    is_flag=True,
    help="Neither load nor share compiled code. Tuning results are still shared.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0.01, 3600),
    default=2.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a server that makes no progress.",
)
@options.as_json
@options.server_options
def run(
    command: tuple[str, ...],
    label: tuple[str, ...],
    write_lock: Path | None,
    locked: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Run COMMAND with the cached results, and share what it tunes.

    If the cache fails, this prints a warning and runs the command anyway. It exits with the command's status.
    """
    gc.disable()  # What is created before the command starts lives until exit.
    values = _with_implied_options(values, write_lock, locked)
    try:
        values |= {"labels": parse_labels(label), "toolchain": check_toolchain(values["toolchain"])}
    except TunecacheError as error:
        raise click.UsageError(str(error)) from None
    from tunecache.runner import detection, inheritance, plugins, process

    process.die_of_interrupts()
    environment = inheritance.environment()
    descriptors = inheritance.descriptors([write_lock, environment.get("GITHUB_STEP_SUMMARY")])
    # The job's settings for Python and protobuf are the command's alone.
    warnings.simplefilter("ignore")
    os.environ.pop("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", None)
    try:
        selection = plugins.selection(environment, is_offline=values["offline"] and not locked)
        # The detection runs in a subprocess while the remaining modules are imported.
        wait_for_detection = detection.detect(command, environment, selection, values["timeout"])
        from tunecache.agent.agent import Agent
        from tunecache.plugins.protocol.job_config import JobConfig

        agent = Agent(JobConfig(**values), wait_for_detection(), None, _log)
        variables = agent.prepare() | plugins.variables(selection, environment)
    except Exception as error:  # Not even a bug in tunecache may fail a build.
        _add_failure_to_github_summary(command[0], error)
        if _report_failure(error, "The command runs without the cache.", strict=values["strict"]):
            raise SystemExit(CACHE_FAILURE) from None
        agent = None
        variables = {}

    gc.freeze()
    gc.enable()
    try:
        child = process.start(command, environment | variables)
    except OSError as error:
        _log(f"cannot run {command[0]}: {error.strerror}.")
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    else:
        inheritance.release(descriptors)
        status = process.wait(child.pid)

    if agent:
        status = _finish(agent, status, strict=values["strict"], as_json=as_json)
    process.exit_with_status(status)


def _with_implied_options(
    values: dict[str, Any], write_lock: Path | None, locked: Path | None
) -> dict[str, Any]:
    """Refuse options that exclude each other, and return the fields of the job's config."""
    has_snapshot = values["snapshot"] is not None
    if has_snapshot and (locked or values["offline"]):
        raise click.UsageError(
            f"--snapshot needs the server, so it cannot go with {'--locked' if locked else '--offline'}."
        )
    if values["warm"] and (locked or values["frozen"]):
        raise click.UsageError(
            f"{'--locked' if locked else '--frozen'} shares nothing, so it cannot --warm the cache."
        )
    if write_lock and values["offline"] and not locked:
        raise click.UsageError("--write-lock needs the server or --locked, so it cannot go with --offline.")
    if locked:
        values = values | {"locked": str(locked.absolute()), "frozen": True, "offline": True}
    strict = values["strict"] or values["frozen"] or has_snapshot or write_lock is not None
    return values | {"strict": strict, "write_lock": write_lock and str(write_lock)}


def _finish(agent: "Agent", status: int, *, strict: bool, as_json: bool) -> int:
    """End the job after the command has exited with `status`, and return the status of the run."""
    from tunecache.runner import process, summary

    try:
        with process.interruptible():
            outcome = agent.finish(status)
    except (Exception, KeyboardInterrupt) as error:
        must_fail = _report_failure(error, "New results may not have been shared.", strict=strict)
        return CACHE_FAILURE if must_fail and status == 0 else status
    with suppress(Exception, KeyboardInterrupt), process.interruptible():  # Reporting never fails a job.
        for line in summary.lines_for_misses(outcome):
            _log(line)
        if as_json:
            _log(json.dumps(summary.to_json(outcome)), prefix="")
        else:
            for line in summary.to_lines(outcome):
                _log(line)
        summary.add_to_github_summary(summary.to_markdown(outcome), os.environ)
    return outcome.status


def _add_failure_to_github_summary(program: str, error: Exception) -> None:
    with suppress(Exception):  # Reporting never fails a job.
        from tunecache.agent.messages import describe
        from tunecache.runner import summary

        markdown = summary.failure_to_markdown(Path(program).name, describe(error))
        summary.add_to_github_summary(markdown, os.environ)


def _log(text: str, prefix: str = "tunecache: ") -> None:
    """Write a line to standard error, which may be closed or full. Standard output is the command's."""
    with suppress(OSError):
        os.write(2, f"{prefix}{output.one_line(text)}\n".encode())


def _report_failure(error: BaseException, consequence: str, *, strict: bool) -> bool:
    """Log a failure of the cache, and return whether it must fail the run."""
    from tunecache.agent.messages import describe

    cause = "`run` was interrupted." if isinstance(error, KeyboardInterrupt) else describe(error)
    _log(f"error: {cause}" if strict else f"warning: {cause} {consequence}")
    return strict
