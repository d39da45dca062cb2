"""The command line of the benchmarks: `python -m benchmarks [NAME...]`."""

import compileall
import signal
import time
from pathlib import Path

import click

import tunecache
from benchmarks import (
    bump,
    busy,
    crowd,
    explain,
    exports,
    fleet,
    get,
    imports,
    inductor,
    invalidation,
    lookup,
    neighbour,
    pull,
    report,
    run,
    sizing,
    templates,
    writes,
)
from benchmarks.results import Figure, Result
from benchmarks.stack import serving, storage

# The benchmarks that insert a million rows come last, so that Postgres's cleanup does not disturb the others.
BENCHMARKS = {
    "get": get.measure,
    "lookup": lookup.measure,
    "inductor": inductor.measure,
    "templates": templates.measure,
    "import": imports.measure,
    "writes": writes.measure,
    "run": run.measure,
    "pull": pull.measure,
    "sizing": sizing.measure,
    "busy": busy.measure,
    "crowd": crowd.measure,
    "neighbour": neighbour.measure,
    "fleet": fleet.measure,
    "explain": explain.measure,
    "invalidation": invalidation.measure,
    "export": exports.measure,
    "bump": bump.measure,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--write-docs", is_flag=True, help="Rewrite the tables and the chart of docs/reference/performance.md."
)
def main(names: tuple[str, ...], write_docs: bool) -> None:
    """Run the named benchmarks, or all of them. A wrong result stops the run; a missed target does not."""
    if names and write_docs:
        raise click.UsageError("--write-docs needs the results of every benchmark. Leave out the names.")
    # pip compiles bytecode when it installs. Without it, every command would compile its modules at startup.
    compileall.compile_dir(Path(tunecache.__file__).parent, quiet=1)
    # Treat SIGTERM like Ctrl-C, so that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results: list[Result] = []
    with storage() as stores:
        for name in names or BENCHMARKS:
            started = time.monotonic()
            with serving(stores) as stack:
                measured = [*BENCHMARKS[name](stack)]
                measured.append(Figure(f"`{name}`: the server's peak memory", f"{stack.peak_mib():,.0f} MiB"))
            click.echo(f"{name} ({time.monotonic() - started:.0f} s)")
            click.echo("".join(f"  {report.line(result)}\n" for result in measured))
            results += measured
        if write_docs:
            report.write_docs(results, stores)


main()
