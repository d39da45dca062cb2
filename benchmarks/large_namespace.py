"""Measures how the number of entries in a namespace affects a job, on a new machine and on a used one."""

import itertools
import json
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from benchmarks import machines, timing
from benchmarks.results import Comparison, Result, at_most
from benchmarks.stack import Stack
from tests.faults.link import Link
from tests.support import plugin_steps
from tests.support.machine import Machine
from tests.support.samples import fingerprint_entry
from tests.support.server import Namespace, environment
from tests.support.xla import FAIL_ON_MISS, ORACLE, XlaJob, hits, python_with

_RELEASE = "0.12.1"
_LARGE, _OWN, _SMALL = 100_000, 10_000, 1000
_JOBS_ON_A_MACHINE = 8
_PYTORCH_KERNELS = 50
_PROGRAM = "matmul_bf16"


def measure(stack: Stack) -> Iterator[Result]:
    real = _tuned_entry(stack)

    def namespace(*, own: int, others: int = 0) -> Namespace:
        made_up = (
            fingerprint_entry(number, 1 + number % 8, version=real["version"], device=device)
            for device, count in ((real["device"], own - 1), ("a" * 16, others))
            for number in range(count)
        )
        return _filled(stack, itertools.chain(made_up, [real]))

    own = namespace(own=_OWN)
    yield from _new_machine(stack, namespace(own=_OWN, others=_LARGE - _OWN), own)
    yield from _jobs_on_one_machine(stack, own)
    yield _repeated_jax_job(stack, namespace(own=_LARGE), namespace(own=_SMALL))
    yield _repeated_pytorch_job(stack)


def _machine(stack: Stack, ns: Namespace, name: object) -> Machine:
    return Machine(ns, stack.folder / f"{ns.name}-{name}", jax=None)


def _tuned_entry(stack: Stack) -> dict[str, Any]:
    """Return the entry that real XLA writes for the program."""
    ns = stack.server.namespace()
    _machine(stack, ns, "first").run("--", python_with(_RELEASE), ORACLE, "--write", _PROGRAM)
    (entry,) = ns.get("entries")["entries"]
    return {field: entry[field] for field in ("kind", "device", "hlo", "version", "result")}


def _filled(stack: Stack, entries: Iterable[dict[str, Any]]) -> Namespace:
    ns = stack.server.namespace()
    remaining = iter(entries)
    while batch := list(itertools.islice(remaining, 5000)):
        assert ns.write(*batch)["counts"]["stored"] == len(batch)
    return ns


def _timed(start: Callable[[], subprocess.Popen[str]], is_correct: Callable[[str], bool]) -> float:
    return timing.milliseconds(lambda: start().communicate(), lambda output: is_correct(output[0]))


def _has_hit(stdout: str) -> bool:
    return hits(json.loads(stdout)["programs"]) == 1


def _compile(stack: Stack, machine: Machine, *options: str) -> float:
    command = (*options, "--", python_with(_RELEASE), ORACLE, _PROGRAM)
    return _timed(partial(machines.start, stack, machine, "run", *command), _has_hit)


def _new_machine(stack: Stack, large: Namespace, own: Namespace) -> Iterator[Result]:
    numbers = itertools.count()

    def first_job(ns: Namespace) -> tuple[float, float]:
        with Link(stack.server.port) as link:
            machine = _machine(stack, ns, next(numbers))
            elapsed = _compile(stack, machine, "--url", f"http://127.0.0.1:{link.port}")
            return elapsed, link.bytes_to_clients / 1000

    rounds = timing.alternate({ns.name: partial(first_job, ns) for ns in (large, own)}, 3)
    work = f"JAX job on a new machine, {_OWN:,} of {_LARGE:,} entries are its own"
    for index, unit in enumerate(("ms", "KB")):
        medians = (median(measured[index] for measured in side) for side in rounds.values())
        yield Comparison(work, f"only those {_OWN:,}", unit, *medians, at_most(1.2))


def _jobs_on_one_machine(stack: Stack, ns: Namespace) -> Iterator[Result]:
    many, one = (_download_and_disk(stack, ns, jobs) for jobs in (_JOBS_ON_A_MACHINE, 1))
    work = f"{_JOBS_ON_A_MACHINE} JAX jobs on a new machine, {_OWN:,} entries"
    for index, unit in enumerate(("KB downloaded", "KB of disk")):
        yield Comparison(work, "one job", unit, many[index] / 1000, one[index] / 1000, at_most(1.2))


def _download_and_disk(stack: Stack, ns: Namespace, jobs: int) -> tuple[int, int]:
    """Return the bytes that a new machine receives, and the disk space that it uses while its jobs run."""
    machine = _machine(stack, ns, f"{jobs} jobs")
    with Link(stack.server.port) as link, ExitStack() as running:
        variables = {"TUNECACHE_TOKEN": stack.token, "TUNECACHE_URL": f"http://127.0.0.1:{link.port}"}
        started = [running.enter_context(XlaJob.start(machine, _RELEASE, env=variables)) for _ in range(jobs)]
        for job in started:
            job.send(f"compile {_PROGRAM}")
        assert [job.receive() for job in started] == [{"hits": 1, "failed": 0}] * jobs
        disk = int(subprocess.check_output(["du", "-s", "--block-size=1", machine.state]).split()[0])
        for job in started:
            job.finish()
        return link.bytes_to_clients, disk


def _repeated_jax_job(stack: Stack, large: Namespace, small: Namespace) -> Comparison:
    directory = stack.folder / "pulled"
    small.cli("pull", directory)
    flags = f"--xla_gpu_per_fusion_autotune_cache_dir={directory} {FAIL_ON_MISS}"
    without_run = partial(
        subprocess.Popen,
        [python_with(_RELEASE), ORACLE, _PROGRAM],
        env=environment() | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    sides = [partial(_compile, stack, _machine(stack, ns, "used")) for ns in (large, small)]
    return _compare_overheads("JAX", *sides, partial(_timed, without_run, _has_hit))


def _repeated_pytorch_job(stack: Stack) -> Comparison:
    expected = [str(1 + number % 8) for number in range(_PYTORCH_KERNELS)]

    def side(entries: int) -> Callable[[], float]:
        # The job's own kernels are the newest, and so on the last page of changes.
        numbers = reversed(range(entries))
        ns = _filled(stack, (plugin_steps.entry(f"kernel {number}", 1 + number % 8) for number in numbers))
        machine = _machine(stack, ns, "used")
        machine.install_package("torch")  # `run` then leaves the download to the plugin.
        command = ("--", *plugin_steps.PROGRAM, f"get-many:{_PYTORCH_KERNELS}")
        start = partial(machines.start, stack, machine, "run", *command)
        return partial(_timed, start, lambda stdout: stdout.split() == expected)

    without_run = partial(subprocess.Popen, plugin_steps.PROGRAM)
    return _compare_overheads(
        "PyTorch", side(_LARGE), side(_SMALL), partial(_timed, without_run, lambda stdout: not stdout)
    )


def _compare_overheads(
    framework: str, large: Callable[[], float], small: Callable[[], float], without_run: Callable[[], float]
) -> Comparison:
    rounds = timing.alternate({"large": large, "without run": without_run, "small": small}, 9)
    large_ms, plain_ms, small_ms = map(median, rounds.values())
    work = f"overhead of a repeated {framework} job, {_LARGE:,} entries"
    return Comparison(
        work, f"{_SMALL:,} entries", "ms", large_ms - plain_ms, small_ms - plain_ms, at_most(1.5)
    )
