"""The command line of the benchmarks: `python -m benchmarks [NAME...]`."""

import compileall
import signal
import time
from collections import defaultdict
from pathlib import Path

import click

import tunecache
from benchmarks import (
    bump,
    busy,
    crowd,
    day,
    explain,
    exports,
    first_sync,
    get,
    imports,
    inductor,
    invalidation,
    large_namespace,
    lookup,
    neighbour,
    overlap,
    pull,
    report,
    run,
    sizing,
    templates,
    writes,
)
from benchmarks.results import Result
from benchmarks.stack import new_database, serving, storage

# Each has the section of the performance page that shows it. Those that insert a million rows come last, so
# that Postgres's cleanup does not disturb the others.
BENCHMARKS = {
    "get": (get.measure, "server"),
    "lookup": (lookup.measure, "server"),
    "import": (imports.measure, "server"),
    "writes": (writes.measure, "server"),
    "run": (run.measure, "agent"),
    "pull": (pull.measure, "agent"),
    "first-sync": (first_sync.measure, "agent"),
    "sizing": (sizing.measure, "server"),
    "busy": (busy.measure, "server"),
    "day": (day.measure, "day"),
    "inductor": (inductor.measure, "agent"),
    "templates": (templates.measure, "fleet"),
    "overlap": (overlap.measure, "fleet"),
    "large-namespace": (large_namespace.measure, "agent"),
    "neighbour": (neighbour.measure, "neighbour"),
    "explain": (explain.measure, "server"),
    "invalidation": (invalidation.measure, "fleet"),
    "crowd": (crowd.measure, "agent"),
    "export": (exports.measure, "server"),
    "bump": (bump.measure, "server"),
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
    sections: dict[str, list[Result]] = defaultdict(list)
    with storage() as stores:
        for name in names or BENCHMARKS:
            measure, section = BENCHMARKS[name]
            started = time.monotonic()
            # A new database keeps the background work on one benchmark's entries from disturbing the next.
            with new_database(stores) as own, serving(own) as stack:
                measured = [*measure(stack)]
            click.echo(f"{name} ({time.monotonic() - started:.0f} s)")
            click.echo("".join(f"  {report.line(result)}\n" for result in measured))
            sections[section] += measured
        if write_docs:
            report.write_docs(sections, stores)


main()
