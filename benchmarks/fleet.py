"""Measures what a fleet of real JAX jobs tunes, downloads and stores, against a shared directory."""

import random
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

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
_START_GAP_SECONDS = 1.0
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
    for name, gap in (("1 s apart", _START_GAP_SECONDS), ("at once", 0.0)):
        ns = stack.server.namespace()

        def with_tunecache(number: int, ns: Namespace = ns) -> XlaJob:
            return _start(stack, _machine(stack, ns, number), release)

        def with_shared_directory(number: int, directory: Path = stack.folder / ns.name) -> XlaJob:
            variables = environment() | {"XLA_FLAGS": f"--xla_gpu_per_fusion_autotune_cache_dir={directory}"}
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            command = [python_with(release), JOB]
            return XlaJob(
                subprocess.Popen(command, env=variables, text=True, start_new_session=True, **streams)
            )

        ours, theirs = (_tunings(start, gap) for start in (with_tunecache, with_shared_directory))
        assert ns.export()[1]["entries"] == len(_KERNELS)
        work = f"JAX {release}: {_JOBS} jobs that begin {name}, and are killed"
        yield Comparison(work, "one shared directory", "tunings", ours, theirs, at_most(1.1))


def _tunings(start: Callable[[int], XlaJob], gap: float) -> int:
    """Have each job compile all kernels in its own order, then kill them, and count the misses."""
    with ExitStack() as running, ThreadPoolExecutor(_JOBS) as pool:
        jobs = [running.enter_context(start(number)) for number in range(_JOBS)]
        # A job's start-up takes far longer than its compiles, so it is kept out of the schedule.
        list(pool.map(lambda job: job.do("exec load_jax(); device()"), jobs))

        def work(number: int) -> int:
            time.sleep(number * gap)
            kernels = random.Random(number).sample(_KERNELS, len(_KERNELS))
            outcome = jobs[number].do(f"compile {' '.join(map(str, kernels))}")
            assert outcome["failed"] == 0
            return len(kernels) - outcome["hits"]

        return sum(pool.map(work, range(_JOBS)))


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
