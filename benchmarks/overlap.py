"""Counts what overlapping jobs of real XLA tune, against the same jobs with one shared directory."""

import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks.results import Comparison, Result, at_most
from benchmarks.stack import Stack
from tests.support.machine import Machine
from tests.support.server import Namespace, environment
from tests.support.xla import JOB, XlaJob, python_with

_RELEASES = ("0.10.2", "0.12.1")  # Each has one of XLA's two formats.
_KERNELS = range(1, 21)
_JOBS = 10
# Each row has the seconds between the jobs' first compiles, and the seconds that tuning a kernel takes.
_SCHEDULES = ((1.0, 1.0), (0.0, 1.0), (1.0, 0.0), (0.0, 0.0))


def measure(stack: Stack) -> Iterator[Result]:
    for release in _RELEASES:
        yield from _overlapping_jobs(stack, release)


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
