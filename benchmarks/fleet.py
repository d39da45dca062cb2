"""Measures what a fleet of real JAX jobs tunes, downloads and stores, against a shared directory."""

import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack
from tests.faults.link import Link
from tests.support.machine import Machine
from tests.support.processes import wait_until
from tests.support.samples import entry, fingerprint_entry
from tests.support.server import Namespace, environment
from tests.support.xla import JOB, XlaJob, python_with

_RELEASES = ("0.10.2", "0.11.2", "0.12.1")
_KERNELS = range(1, 21)
_JOBS = 10
# Each row has the seconds between the jobs' first compiles, and the seconds that tuning a kernel takes.
_SCHEDULES = ((1.0, 1.0), (0.0, 1.0), (1.0, 0.0), (0.0, 0.0))
_OTHER_ENTRIES = 30_000
_OWN_ENTRIES = 2000
_JOBS_ON_A_MACHINE = 8
_COMPILE_ALL = f"compile {' '.join(map(str, _KERNELS))}"


def measure(stack: Stack) -> Iterator[Result]:
    for release in _RELEASES:
        yield from _overlapping_jobs(stack, release)
        yield from _download_and_disk(stack, release)


def _start(stack: Stack, machine: Machine, release: str, *options: str) -> XlaJob:
    return XlaJob.start(machine, release, *options, env={"TUNECACHE_TOKEN": stack.token})


def _machine(stack: Stack, ns: Namespace, name: object) -> Machine:
    return Machine(ns, stack.folder / f"{ns.name}-{name}", jax=None)


def _overlapping_jobs(stack: Stack, release: str) -> Iterator[Result]:
    ns = stack.server.namespace()
    directory = stack.folder / ns.name
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    variables = environment() | {"XLA_FLAGS": f"--xla_gpu_per_fusion_autotune_cache_dir={directory}"}
    command = [python_with(release), JOB]
    ours = _tunings([_start(stack, _machine(stack, ns, number), release) for number in range(_JOBS)], ns)
    theirs = _tunings(
        [
            XlaJob(subprocess.Popen(command, env=variables, text=True, start_new_session=True, **streams))
            for _ in range(_JOBS)
        ]
    )
    for (gap, seconds), *tunings in zip(_SCHEDULES, ours, theirs, strict=True):
        work = f"JAX {release}: {_JOBS} jobs {gap:g} s apart, {seconds:g} s to tune a kernel"
        yield Comparison(work, "one shared directory", "tunings", *tunings, at_most(1.1))


def _tunings(jobs: list[XlaJob], ns: Namespace | None = None) -> list[int]:
    """Have the jobs compile new kernels on each schedule, each in its own order. Count the misses of each.

    The jobs never exit. They are killed at the end.
    """
    counts = []
    with ExitStack() as running, ThreadPoolExecutor(_JOBS) as pool:
        # A job's start-up takes far longer than its compiles, so it is kept out of the schedules.
        list(pool.map(lambda job: job.do("compile 1"), map(running.enter_context, jobs)))
        for index, (gap, seconds) in enumerate(_SCHEDULES, start=1):
            kernels = [index * len(_KERNELS) + kernel for kernel in _KERNELS]
            counts.append(sum(pool.map(partial(_compile_all, jobs, kernels, gap, seconds), range(_JOBS))))
    assert ns is None or ns.export()[1]["entries"] == 1 + len(_SCHEDULES) * len(_KERNELS)
    return counts


def _compile_all(jobs: list[XlaJob], kernels: list[int], gap: float, seconds: float, number: int) -> int:
    jobs[number].do(f"exec sys.modules['writing_xla'].TUNING_SECONDS = {seconds}")
    time.sleep(number * gap)
    order = random.Random(number).sample(kernels, len(kernels))
    outcome = jobs[number].do(f"compile {' '.join(map(str, order))}")
    assert outcome["failed"] == 0
    return len(kernels) - outcome["hits"]


def _download_and_disk(stack: Stack, release: str) -> Iterator[Result]:
    ns = stack.server.namespace()
    with _start(stack, _machine(stack, ns, "warm"), release) as job:
        job.do(_COMPILE_ALL)
        wait_until(lambda: ns.export()[1]["entries"] == len(_KERNELS), "the warm-up's entries")
    own = {part: ns.get("entries")["entries"][0][part] for part in ("device", "version")}
    make_entry = entry if release == "0.10.2" else fingerprint_entry

    def write(count: int, **key: object) -> None:
        for start in range(0, count, 1000):
            ns.write(*(make_entry(number) | key for number in range(start, start + 1000)))

    write(_OTHER_ENTRIES, device="a" * 16, version=own["version"])
    received, _ = _run_together(stack, ns, release, "fresh", jobs=1)
    name = f"JAX {release}: download for {len(_KERNELS)} entries, among {_OTHER_ENTRIES:,} of other devices"
    yield Figure(name, f"{received:,} bytes")

    write(_OWN_ENTRIES, **own)
    one, many = (_run_together(stack, ns, release, jobs, jobs=jobs) for jobs in (1, _JOBS_ON_A_MACHINE))
    for what, index in (("download", 0), ("disk", 1)):
        work = f"JAX {release}: {what} of {_JOBS_ON_A_MACHINE} jobs on a machine, {_OWN_ENTRIES:,} entries"
        yield Comparison(work, "one job", "KB", many[index] / 1000, one[index] / 1000, at_most(1.2))


def _run_together(stack: Stack, ns: Namespace, release: str, name: object, *, jobs: int) -> tuple[int, int]:
    """Return the bytes that a new machine receives, and the disk space that it uses while its jobs run."""
    machine = _machine(stack, ns, name)
    with Link(stack.server.port) as link, ExitStack() as running:
        url = f"http://127.0.0.1:{link.port}"
        started = [running.enter_context(_start(stack, machine, release, "--url", url)) for _ in range(jobs)]
        for job in started:
            job.send(_COMPILE_ALL)
        assert [job.receive() for job in started] == [{"hits": len(_KERNELS), "failed": 0}] * jobs
        disk = int(subprocess.check_output(["du", "-s", "--block-size=1", machine.state]).split()[0])
        for job in started:
            job.finish()
        return link.bytes_to_clients, disk
