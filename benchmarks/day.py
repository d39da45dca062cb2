"""Plays a fleet's day with no cache, with one shared directory and with tunecache, all at the same time."""

import json
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks import day_script
from benchmarks.day_script import NEW_DRIVER, OLD_DRIVER, Job, Tuning
from benchmarks.results import Comparison, Result, Table, at_most
from benchmarks.stack import Stack
from tests.faults.link import Link
from tests.support.machine import Machine
from tests.support.server import Namespace
from tunecache import Key
from tunecache.core.entries import Result as StoredResult
from tunecache.kinds.xla import classic

_NO_CACHE, _DIRECTORY, _TUNECACHE = _SETUPS = ("No cache", "One shared directory", "tunecache")
_JOB = Path(__file__).with_name("day_job.py")
_INVALIDATED_KERNELS = 5


class _Use(NamedTuple):
    """A config that a job has used for a kernel."""

    job: Job
    tuning: Tuning
    was_tuned: bool


def measure(stack: Stack) -> Iterator[Result]:
    jobs = day_script.jobs()
    ns = stack.server.namespace()
    ns.write()
    directory = stack.folder / "shared"
    # The operator pins a config for the first job's first kernel, and withdraws its next few.
    promoted = Tuning(jobs[0].tunings[0].key, OLD_DRIVER, day_script.CANDIDATES)
    invalidated = jobs[0].tunings[1 : 1 + _INVALIDATED_KERNELS]
    actions = {
        day_script.PROMOTION_AT: partial(_promote, ns, directory, promoted),
        day_script.INVALIDATION_AT: partial(_invalidate, ns, directory, invalidated),
        day_script.RESTART_AT: partial(_restart, stack),
        day_script.BUMP_AT: partial(_bump, ns, directory),
    }
    with Link(stack.server.port) as link, ThreadPoolExecutor(len(_SETUPS) * len(jobs) + len(actions)) as pool:
        started = time.monotonic()

        def at(seconds: float, action: Callable[[], object]) -> object:
            time.sleep(max(started + seconds - time.monotonic(), 0))
            return action()

        running = {
            setup: [
                pool.submit(at, job.starts_at, partial(_run, stack, ns, link, setup, job)) for job in jobs
            ]
            for setup in _SETUPS
        }
        for operator in [pool.submit(at, *scheduled) for scheduled in actions.items()]:
            operator.result()
        uses = {setup: [use for job in running[setup] for use in job.result()] for setup in _SETUPS}
    moved = {
        _NO_CACHE: 0,
        _DIRECTORY: sum(len(use.tuning.file()[1]) for use in uses[_DIRECTORY]),
        _TUNECACHE: link.bytes_to_clients + link.bytes_to_server,
    }
    assert not _stale(uses[_TUNECACHE]), "a job with the new driver used a result of the old one"
    yield from _results(jobs, uses, moved)


def _results(jobs: list[Job], uses: dict[str, list[_Use]], moved: dict[str, int]) -> Iterator[Result]:
    kernels = len({use.tuning.key for use in uses[_NO_CACHE]})
    tunings = {setup: sum(use.was_tuned for use in uses[setup]) for setup in _SETUPS}
    rows = {
        "Tunings": lambda setup: f"{tunings[setup]:,}",
        "Tunings for each kernel": lambda setup: f"{tunings[setup] / kernels:.2f}",
        "Old driver's results that jobs used after the bump": lambda setup: f"{_stale(uses[setup]):,}",
        "Distinct configs for a kernel after the bump, mean and most": lambda setup: _configs(uses[setup]),
        "Bytes moved": lambda setup: f"{moved[setup] / 1000:,.0f} KB",
    }
    preempted = sum(job.preempted_at is not None for job in jobs)
    yield Table(
        (f"{len(jobs)} jobs, {preempted} preempted, {kernels} kernels", *_SETUPS),
        [(name, *map(cell, _SETUPS)) for name, cell in rows.items()],
    )
    for setup, target in ((_DIRECTORY, at_most(1.1)), (_NO_CACHE, None)):
        yield Comparison(
            "a fleet's day", setup.lower(), "tunings", tunings[_TUNECACHE], tunings[setup], target
        )


def _stale(uses: list[_Use]) -> int:
    return sum(use.job.driver == NEW_DRIVER and use.tuning.driver == OLD_DRIVER for use in uses)


def _configs(uses: list[_Use]) -> str:
    by_kernel: dict[Key, set[Tuning]] = defaultdict(set)
    for use in uses:
        if use.job.driver == NEW_DRIVER:
            by_kernel[use.tuning.key].add(use.tuning)
    counts = list(map(len, by_kernel.values()))
    return f"{mean(counts):.2f} and {max(counts)}"


def _run(stack: Stack, ns: Namespace, link: Link, setup: str, job: Job) -> list[_Use]:
    machine = Machine(ns, stack.folder / f"{setup} {job.starts_at}", jax=job.platform.jax)
    machine.install_package("jax")  # `run` then leaves the download to the plugin.
    plan = machine.folder / "plan.json"
    directory = stack.folder / "shared" if setup == _DIRECTORY else machine.folder / "own"
    plan.write_text(json.dumps(_plan(job, directory)))
    command = [sys.executable, _JOB, plan]
    if setup == _TUNECACHE:
        variables = {"TUNECACHE_TOKEN": stack.token, "TUNECACHE_URL": f"http://127.0.0.1:{link.port}"}
        process = machine.start("--", *command, env=variables, patient=False, start_new_session=True)
    else:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    stdout, stderr = process.communicate()
    assert process.returncode == (0 if job.preempted_at is None else -signal.SIGKILL), stderr
    lines = map(json.loads, stdout.splitlines())
    return [
        _Use(job, _tuning_in(bytes.fromhex(line["content"]), own.key), line["was_tuned"])
        for own, line in zip(job.tunings[: job.preempted_at], lines, strict=True)
    ]


def _plan(job: Job, directory: Path) -> dict[str, object]:
    kernels = []
    for tuning in job.tunings:
        path, content = tuning.file()
        # A classic file holds no key, so XLA lists the keys in its dump.
        dump_entry = classic.entry_text(tuning.key, "RESULT") if tuning.key.kind == classic.NAME else None
        kernels.append({"path": path, "content": content.hex(), "dump_entry": dump_entry})
    return {
        "kernels": kernels,
        "directory": str(directory),
        "request": job.platform.request(),
        "preempted_at": job.preempted_at,
        "tuning_seconds": day_script.TUNING_SECONDS,
        "pause_seconds": day_script.PAUSE_SECONDS,
    }


def _tuning_in(content: bytes, key: Key) -> Tuning:
    """Identify a file that a job has used. It must hold one of the key's possible configs."""
    drivers, candidates = (OLD_DRIVER, NEW_DRIVER), range(day_script.CANDIDATES + 1)
    possible = (Tuning(key, driver, candidate) for driver in drivers for candidate in candidates)
    tuning = next((tuning for tuning in possible if tuning.file()[1] == content), None)
    assert tuning, f"wrong result for {key}: {content!r}"
    return tuning


def _promote(ns: Namespace, directory: Path, tuning: Tuning) -> None:
    key = tuning.key
    fields = {"kind": key.kind, "device": key.device, "hlo": key.hlo, "version": key.version}
    assert ns.statuses(fields | {"result": tuning.result}) == ["conflict"]
    ns.post("promote", digest=key.digest, id=StoredResult(tuning.result, None).id)
    path, content = tuning.file()
    (directory / "promoted").write_bytes(content)
    (directory / "promoted").replace(directory / path)


def _invalidate(ns: Namespace, directory: Path, tunings: list[Tuning]) -> None:
    ns.post("invalidate", digests=[tuning.key.digest for tuning in tunings])
    for tuning in tunings:
        (directory / tuning.file()[0]).unlink(missing_ok=True)


def _restart(stack: Stack) -> None:
    stack.server.stop()
    stack.server.start()


def _bump(ns: Namespace, directory: Path) -> None:
    ns.post("bump")
    for file in (*directory.glob("*.textproto"), *directory.glob("*/*.pb")):
        with suppress(FileNotFoundError):
            file.unlink()
