"""The `run` command."""

import gc
import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tunecache.cli import options, output
from tunecache.core.errors import TunecacheError
from tunecache.core.validation import check_toolchain, parse_labels

if TYPE_CHECKING:
    from tunecache.runner.session import Outcome

# `env` and `timeout` use the same statuses, to tell their own failures from the command's.
_CACHE_FAILURE = 125
_CANNOT_RUN = 126
_NOT_FOUND = 127

_STATUS_TEXTS = {
    "shared": " but not shared",
    "waiting": ", to be shared on a later run with the same URL and token",
    "outdated": " but not shared, since entries were invalidated meanwhile",
    "read-only": "",
    "frozen": ", which --frozen forbids",
}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--device", "devices", multiple=True, help="Fetch only this device's entries.")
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
    "--strict", is_flag=True, help="Fail if the cache cannot be used. --snapshot and --frozen imply this."
)
@click.option("--offline", is_flag=True, help="Use the local copy as it is, without contacting the server.")
@click.option(
    "--warm", is_flag=True, help="Mark this job as warming the cache, which keeps it out of the hit rate."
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
def run(command: tuple[str, ...], label: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Run COMMAND with the cached results, and share what it tunes.

    If the cache fails, this prints a warning and runs the command anyway. It exits with the command's status.
    """
    gc.disable()  # What is created before the command starts lives until exit.
    if values["offline"] and values["snapshot"] is not None:
        raise click.UsageError("--snapshot needs the server, so it cannot go with --offline.")
    if values["frozen"] and values["warm"]:
        raise click.UsageError("--frozen shares nothing, so it cannot --warm the cache.")
    values["strict"] |= values["frozen"] or values["snapshot"] is not None
    try:
        values |= {"labels": parse_labels(label), "toolchain": check_toolchain(values["toolchain"])}
    except TunecacheError as error:
        raise click.UsageError(str(error)) from None
    values["url_was_given"] = (
        click.get_current_context().get_parameter_source("url") != ParameterSource.DEFAULT
    )
    from tunecache.runner import detection, process

    try:
        # The detection runs in a subprocess while the remaining modules are imported.
        wait_for_detection = detection.detect(command, os.environ, values["timeout"])
        from tunecache.plugins.job_config import JobConfig
        from tunecache.runner.session import RunSession

        session = RunSession(command, wait_for_detection(), JobConfig(**values), _log)
        variables = session.prepare()
    except Exception as error:  # Not even a bug in tunecache may fail a build.
        if _report_failure(error, "The command runs without the cache.", strict=values["strict"]):
            raise SystemExit(_CACHE_FAILURE) from None
        session = None
        variables = {}

    gc.freeze()
    gc.enable()
    try:
        status = process.run(command, {**os.environ, **variables})
    except (OSError, ValueError) as error:
        _log(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}.")
        raise SystemExit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN) from None

    failed = False
    try:
        if session:
            outcome = session.finish(command_succeeded=status == 0)
            _report(outcome, as_json=as_json)
            failed = outcome.failed
            if outcome.stopped_by_plugin and status > 0:
                status = _CACHE_FAILURE
    except (Exception, KeyboardInterrupt) as error:
        failed = _report_failure(error, "New results may not have been shared.", strict=values["strict"])
    process.exit_with_status(_CACHE_FAILURE if failed and status == 0 else status)


def _log(text: str, prefix: str = "tunecache: ") -> None:
    """Write a line to standard error, which may be closed or full. Standard output is the command's."""
    with suppress(OSError):
        os.write(2, f"{prefix}{output.one_line(text)}\n".encode())


def _report_failure(error: BaseException, consequence: str, *, strict: bool) -> bool:
    """Log a failure of the cache, and return whether it must fail the run."""
    from tunecache.agent.messages import describe

    cause = describe(error)
    _log(f"error: {cause}" if strict else f"warning: {cause} {consequence}")
    return strict


def _report(run_outcome: "Outcome", *, as_json: bool) -> None:
    summary = run_outcome.summary
    if as_json:
        counts = {"reused": summary.reused, "tuned": summary.tuned, "shared": summary.shared}
        unshared = {"unshared_seconds": round(sum(run_outcome.unshared_seconds.values()), 3)}
        _log(json.dumps(counts | unshared if run_outcome.unshared_seconds else counts), prefix="")
        return
    if unshared_seconds := run_outcome.unshared_seconds:
        slowest = max(unshared_seconds, key=unshared_seconds.__getitem__)
        _log(
            f"{sum(unshared_seconds.values()):.1f} s went to tuning that cannot be shared, "
            f"most of all to {slowest}."
        )
    reused = "reuse unknown (no dump from XLA)" if summary.reused is None else f"{summary.reused} reused"
    if summary.tuned == 0:
        outcome = ""
    elif summary.shared == summary.tuned:
        outcome = " and shared"
    elif summary.shared and summary.status == "shared":
        outcome = f", {summary.shared} of them shared"
    elif summary.shared and summary.status == "outdated":
        outcome = (
            f", {summary.shared} of them shared, since entries like the others were invalidated meanwhile"
        )
    elif summary.shared and summary.status == "waiting":
        outcome = f", {summary.shared} of them shared, and the others{_STATUS_TEXTS['waiting'][1:]}"
    else:
        outcome = _STATUS_TEXTS[summary.status]
    _log(f"{reused}, {summary.tuned} tuned{outcome}")
