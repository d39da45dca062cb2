"""`python -m benchmarks [NAME...]`."""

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
    get,
    imports,
    inductor,
    lookup,
    pull,
    report,
    run,
    sizing,
    writes,
)
from benchmarks.results import Figure, Result
from benchmarks.stack import serving, storage

# Those that fill a million rows come last, so that Postgres's clean-up after them disturbs no other.
BENCHMARKS = {
    "get": get.measure,
    "lookup": lookup.measure,
    "inductor": inductor.measure,
    "import": imports.measure,
    "writes": writes.measure,
    "run": run.measure,
    "pull": pull.measure,
    "sizing": sizing.measure,
    "busy": busy.measure,
    "crowd": crowd.measure,
    "explain": explain.measure,
    "export": exports.measure,
    "bump": bump.measure,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--write-docs", is_flag=True, help="Rewrite the tables and the chart of docs/performance.md.")
def main(names: tuple[str, ...], write_docs: bool) -> None:
    """Run the named benchmarks, or all. A wrong answer is an error; a missed target is only reported."""
    if names and write_docs:
        raise click.UsageError("--write-docs needs a whole run. Name no benchmark.")
    # As pip does when it installs. With no bytecode, every command would compile its modules as it starts.
    compileall.compile_dir(Path(tunecache.__file__).parent, quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped then too
    results: list[Result] = []
    with storage() as stores:
        for name in names or BENCHMARKS:
            started = time.monotonic()
            with serving(stores) as stack:
                found = [*BENCHMARKS[name](stack)]
                found.append(Figure(f"`{name}`: the server's peak memory", f"{stack.peak_mib():,.0f} MiB"))
            click.echo(f"{name} ({time.monotonic() - started:.0f} s)")
            click.echo("".join(f"  {report.line(each)}\n" for each in found))
            results += found
        if write_docs:
            report.write_docs(results, stores)


main()
