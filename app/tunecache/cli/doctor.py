"""The `doctor` command."""

import click

from tunecache.cli import options, output

_COLUMN_WIDTHS = (7, 9)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@options.as_json
@options.server_options
def doctor(url: str | None, namespace: str, command: tuple[str, ...], as_json: bool) -> None:
    """Check this machine's setup, and suggest fixes.

    The command looks for JAX and the plugins' frameworks where `run` would look for them for COMMAND. Without
    COMMAND, it looks in the Python on PATH.
    """
    from tunecache.cli.doctor_checks import run_checks

    findings = list(run_checks(url, namespace, command))
    if as_json:
        output.print_json({"findings": [finding._asdict() for finding in findings]})
    else:
        for finding in findings:
            output.echo(output.format_row((finding.status, finding.check, finding.message), _COLUMN_WIDTHS))
    if any(finding.status == "error" for finding in findings):
        raise SystemExit(1)
