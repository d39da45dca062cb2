"""The command line of the benchmarks: `python -m benchmarks [NAME...]`."""

import compileall
import signal
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import click

import tunecache
from benchmarks import (
    bump,
    busy,
    crowd,
    day,
    download,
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
from benchmarks.fresh import on_stack
from benchmarks.fresh.workloads import WORKLOADS
from benchmarks.results import Result
from benchmarks.stack import new_database, serving, storage

# Each has the section of the performance page that shows it. Those that insert a million rows come last, so
# that Postgres's cleanup does not disturb the others.
BENCHMARKS = {
    "get": (get.measure, "server"),
    "lookup": (lookup.measure, "server"),
    "download": (download.measure, "download"),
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
@click.argument("names", nargs=-1, type=click.Choice([*WORKLOADS, *BENCHMARKS]))
@click.option(
    "--rounds",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help=f"The number of rounds of {', '.join(WORKLOADS)}.",
)
@click.option("--write-docs", is_flag=True, help="Rewrite their tables in docs/reference/performance.md.")
def main(names: tuple[str, ...], rounds: int, write_docs: bool) -> None:
    """Run the named benchmarks, or all of them. A wrong result stops the run; a missed target does not."""
    benchmarks = {name: (partial(on_stack.measure, name, rounds), name) for name in WORKLOADS} | BENCHMARKS
    if write_docs and (charted := [name for name in names if benchmarks[name][1] in report.CHARTED_SECTIONS]):
        raise click.UsageError(
            f"{charted[0]} is in the chart, which needs the results of every benchmark. Leave out the names."
        )
    # pip compiles bytecode when it installs. Without it, every command would compile its modules at startup.
    compileall.compile_dir(Path(tunecache.__file__).parent, quiet=1)
    # Treat SIGTERM like Ctrl-C, so that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sections: dict[str, list[Result]] = defaultdict(list)
    with storage() as stores:
        for name in names or benchmarks:
            measure, section = benchmarks[name]
            started = time.monotonic()
            # A new database keeps the background work on one benchmark's entries from disturbing the next.
            with new_database(stores) as own, serving(own) as stack:
                measured = [*measure(stack)]
            click.echo(f"{name} ({time.monotonic() - started:.0f} s)")
            click.echo("".join(f"  {report.line(result)}\n" for result in measured))
            sections[section] += measured
            if write_docs and names:
                report.write_section(section, measured)
        if write_docs and not names:
            for section, results in sections.items():
                report.write_section(section, results)
            report.write_overview(sections, stores)


main()
