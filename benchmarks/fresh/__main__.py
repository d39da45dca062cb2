"""Runs the workloads with any Python and device, and needs no network, Postgres, Redis or nginx."""

import compileall
import os
import secrets
import shutil
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

import click

import tunecache
from benchmarks import report
from benchmarks.fresh import fleet
from benchmarks.fresh.trial import Setting
from benchmarks.fresh.workloads import WORKLOADS
from tests.support.server import Server

_WITHOUT_DOWNLOADS = ("training", "inference", "jax", "triton")
_CORES_FOR_A_WORKLOAD = 4


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--python", required=True, help="A Python that has PyTorch, Triton and JAX.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=1, show_default=True)
def main(names: tuple[str, ...], python: str, device: str, rounds: int) -> None:
    """Run the named workloads, or all that need no download, on a SQLite server.

    With enough cores they run side by side, each on cores of its own. A failure stops only its workload.
    """
    if not names:
        names = _WITHOUT_DOWNLOADS
        click.echo("DistilBERT is left out, since it needs a download. Name `distilbert` to run it.")
    compileall.compile_dir(Path(tunecache.__file__).parent, quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The programs run in other folders.
    python = str(Path(shutil.which(python) or python).absolute())
    cores = sorted(os.sched_getaffinity(0))
    workers = max(1, min(len(names), len(cores) // _CORES_FOR_A_WORKLOAD))
    shares: SimpleQueue[list[int]] = SimpleQueue()
    for worker in range(workers):
        shares.put(cores[worker::workers])

    with Server(admin_token=secrets.token_hex(32)) as server, fleet.around(server) as machines:
        setting = Setting(fleet=machines, python=python, device=device, rounds=rounds, redis_url=None)

        def measure(name: str) -> None:
            results = [*WORKLOADS[name](setting)]
            click.echo(f"\n{report.tables(results)}\n")

        # On Linux, this sets the cores of one thread, and of the processes that it starts.
        pool = ThreadPoolExecutor(workers, initializer=lambda: os.sched_setaffinity(0, shares.get()))
        futures = {name: pool.submit(measure, name) for name in names}
        try:
            wait(futures.values())
        finally:
            pool.shutdown(cancel_futures=True)
    errors = {name: error for name, future in futures.items() if (error := future.exception())}
    for name, error in errors.items():
        click.echo(f"{name} failed: {''.join(traceback.format_exception(error))[-2000:]}")
    sys.exit(1 if errors else 0)


main()
