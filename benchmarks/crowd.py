"""Measures many new machines that start `tunecache run` at the same moment."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import corpus, machines, resources
from benchmarks.results import Comparison, Figure, Result, at_least
from benchmarks.stack import Stack
from tests.support.machine import Machine

_CLIENTS = 100
_ENTRIES = 10_000
# Real builders have cores of their own, so these must not take the server's.
_LOW_PRIORITY = ("chrt", "--idle", "0")


def measure(stack: Stack) -> Iterator[Result]:
    # They have disks of their own too. One disk would take minutes to create and delete a million files.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield from _start_together(stack, Path(folder))


def _start_together(stack: Stack, folder: Path) -> Iterator[Result]:
    samples = corpus.samples(_ENTRIES)
    ns = stack.namespace_with(samples)
    files = corpus.directory_files(samples)
    builders = [Machine(ns, folder / str(number)) for number in range(_CLIENTS)]
    while ns.post("explain", keys=[])["unindexed"]:  # Otherwise this would count as the builders' CPU time.
        pass
    started = time.perf_counter()
    cpu_before = resources.cpu_seconds(stack.server)
    commands = [
        machines.start(stack, machine, "run", "--", "true", launcher=_LOW_PRIORITY) for machine in builders
    ]
    warned = ["warning" in machines.finish(command) for command in commands]
    seconds = time.perf_counter() - started
    cpu = resources.cpu_seconds(stack.server) - cpu_before
    for machine, did_warn in zip(builders, warned, strict=True):
        assert machines.cache_of(machine) == ({} if did_warn else files), "a cache was partial or wrong"
    work = f"{_CLIENTS} first syncs of {_ENTRIES:,} entries at once"
    yield Comparison(work, "all of them", "without a timeout", warned.count(False), _CLIENTS, at_least(1))
    yield Figure(
        work, f"{seconds:.0f} s, with {1000 * cpu / _CLIENTS:.0f} ms of server CPU for each whole job"
    )
