"""Synthetic traffic for `tunecache demo`. It uses the real API, but its configs and times are made up."""

import hashlib
import itertools
import json
import math
import random
import threading
from dataclasses import dataclass, replace
from typing import Any

from tunecache.client import entries
from tunecache.client.api import ApiClient
from tunecache.client.schemas import LookupResult
from tunecache.core.entries import Result
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.keys import Key
from tunecache.kinds import registry

_Machine = tuple[str, int | str]

_GPU = "CUDA: {}, Cores: {}, GPU clock: {} GHz, Memory bandwidth: {} GB/s, L2 cache: {} MB, DNN version: {}"
_H100 = _GPU.format("9.0", 132, 1.98, 3352, 50, "9.10.0")
_H100_NEW_DNN = _GPU.format("9.0", 132, 1.98, 3352, 50, "9.12.0")
_A100 = _GPU.format("8.0", 108, 1.41, 2039, 40, "9.10.0")
_L4 = _GPU.format("8.9", 58, 2.04, 300, 48, "9.10.0")
_TRITON = (
    "NVIDIA H100 80GB HBM3, 132 multiprocessors",
    "3.9.0",
)  # The device and the version of the `triton` keys.
# Each type of machine has a device, a key version and a share of the jobs.
_WARMED: dict[_Machine, int] = {(_H100, 45): 24, (_A100, 45): 12, _TRITON: 16}
_MACHINES = {**_WARMED, (_H100, 60): 1, (_H100_NEW_DNN, 45): 1, (_L4, 45): 1}
_PROJECTS = ("llm-pretrain", "vision", "ranking", "speech")
_KERNELS_PER_JOB = 20
# Each past job has its age in minutes, and the number of minutes of traffic that it stands for.
_PAST_JOBS = [*((age, 5) for age in range(1440, 60, -5)), *((age, 1) for age in range(60, 0, -1))]
_JOB_SECONDS = 10
_JOBS_BETWEEN_BUMPS = 120
_FIRST_BUMP = 6


@dataclass(frozen=True, slots=True)
class _Job:
    """One made-up job."""

    keys: list[Key]
    labels: dict[str, str]
    shares: bool  # Other jobs have read tokens, so their misses stay on the list of misses.
    is_frozen: bool = False
    group: str | None = None
    age_seconds: float = 0  # The job looked its keys up this long ago.


def _key(machine: _Machine, rows: int, inner: int, columns: int) -> Key:
    device, version = machine
    if machine == _TRITON:
        return Key(device, f"matmul_kernel M={rows} K={inner} N={columns}", version, "triton")
    return Key(device, _hlo(rows, inner, columns), version)


def _hlo(rows: int, inner: int, columns: int) -> str:
    left, right = f"bf16[{rows},{inner}]{{1,0}}", f"bf16[{inner},{columns}]{{1,0}}"
    return (
        f"{{\n  tmp_0 = {left} parameter(0)\n  tmp_1 = {right} parameter(1)\n"
        f"  ROOT tmp_2 = bf16[{rows},{columns}]{{1,0}} dot({left} tmp_0, {right} tmp_1), "
        "lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}"
    )


class SyntheticTraffic:
    """The jobs of a made-up fleet of machines."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._random = random.Random(0)
        self._job_numbers = itertools.count(1)
        sizes = (512, 1024, 2048, 4096, 8192)
        self._shapes = list(itertools.product(sizes[:4], sizes, sizes))

    def make_history(self) -> None:
        """Warm the cache, and report a day of jobs that ran before now."""
        known = {}
        for machine in _WARMED:
            keys = [_key(machine, *shape) for shape in self._shapes]
            self._api.lookup({"keys": list(map(entries.key_fields, keys)), "warm": True})
            self._write(keys, {"project": "nightly-warm", "synthetic": "true"})
            known[machine] = self._look_up(keys)
        for age, minutes in _PAST_JOBS:
            (machine,) = self._random.choices(list(_WARMED), list(_WARMED.values()))
            hits = self._random.sample(list(known[machine].items()), self._random.randint(16, 20) * minutes)
            # The hit rate drops for a few hours, as if people were trying new shapes.
            miss_rate = 0.016 + 0.13 * math.exp(-(((age - 600) / 70) ** 2))
            missed = [self._new_key(machine) for _ in hits if self._random.random() < miss_rate]
            lookups = dict(hits) | self._look_up(missed)
            job = _Job(list(lookups), self._labels(), shares=False, age_seconds=age * 60)
            self._report(job, [self._kernel(job, key, lookup) for key, lookup in lookups.items()])
        usual_machines: list[_Machine] = [(_H100, 45), _TRITON]
        for machine in [*_MACHINES, *usual_machines * 10]:
            self._run(self._job(machine))
        self._run(replace(self._job((_L4, 45)), is_frozen=True))
        training = replace(self._job(_TRITON), group="training")
        for rank in range(8):
            self._run(replace(training, labels=training.labels | {"host": f"gpu-{rank}"}))
        self._write([self._new_key((_A100, 45)) for _ in range(12)], {"host": "gpu-17", "synthetic": "true"})
        self._api.invalidate({"labels": {"host": "gpu-17"}, "reason": "demo: this host was throttling"})

    def keep_running(self, stopping: threading.Event) -> None:
        for number in itertools.count(1):
            if stopping.wait(_JOB_SECONDS):
                return
            if number % _JOBS_BETWEEN_BUMPS == _FIRST_BUMP:
                self._api.bump(if_version=None, to=None, reason="demo: driver upgrade")
            self._run(self._job(*self._random.choices(list(_MACHINES), list(_MACHINES.values()))))

    def _job(self, machine: _Machine) -> _Job:
        keys = [_key(machine, *shape) for shape in self._random.sample(self._shapes, _KERNELS_PER_JOB - 1)]
        return _Job([*keys, self._new_key(machine)], self._labels(), shares=machine in _WARMED)

    def _labels(self) -> dict[str, str]:
        return {"project": self._random.choice(_PROJECTS), "synthetic": "true"}

    def _new_key(self, machine: _Machine) -> Key:
        return _key(machine, 8 * self._random.randint(1, 500), 128 * self._random.randint(1, 64), 4096)

    def _look_up(self, keys: list[Key]) -> dict[Key, LookupResult]:
        """Look keys up without counting them, since the job's report does that."""
        response = self._api.lookup({"keys": list(map(entries.key_fields, keys)), "counted": False})
        return dict(zip(keys, response["results"], strict=True))

    def _run(self, job: _Job) -> None:
        lookups = self._look_up(job.keys)
        tuned = [key for key, lookup in lookups.items() if lookup["status"] == "miss"]
        if job.shares:
            if self._random.random() < 0.3:
                tuned.append(job.keys[0])  # Now and then a job tunes a key again, and finds another config.
            self._write(tuned, job.labels)
        self._report(job, [self._kernel(job, key, lookup) for key, lookup in lookups.items()])

    def _kernel(self, job: _Job, key: Key, lookup: LookupResult) -> dict[str, Any]:
        fields = {
            **entries.key_fields(key),
            "digest": key.digest,
            "kernel_id": hashlib.sha256(key.hlo.encode()).hexdigest()[:16],
            "name": summarize_hlo(key.hlo),
            "age_seconds": job.age_seconds,
        }
        if lookup["status"] == "hit":
            config = registry.config_text(key.kind, Result(lookup["result"], None))
            return fields | {
                "outcome": "hit",
                "config": config,
                "tuning_seconds": lookup.get("tuning_seconds"),
            }
        if job.is_frozen:
            return fields | {"outcome": "missed"}
        upload = "stored" if job.shares else "read_only"
        return fields | {"outcome": "tuned", "upload": upload, "tuning_seconds": self._tuning_seconds(key)}

    def _report(self, job: _Job, kernels: list[dict[str, Any]]) -> None:
        hits = [kernel for kernel in kernels if kernel["outcome"] == "hit"]
        tuned = [kernel for kernel in kernels if kernel["outcome"] == "tuned"]
        counts = {
            "hits": len(hits),
            "misses": len(kernels) - len(hits),
            "tuned": len(tuned),
            "shared": len(tuned) if job.shares else 0,
            "timed_hits": sum(kernel["tuning_seconds"] is not None for kernel in hits),
            "saved_seconds": sum(kernel["tuning_seconds"] or 0 for kernel in hits),
            "tuning_seconds": sum(kernel["tuning_seconds"] or 0 for kernel in tuned),
        }
        description = {
            "program": "python",
            "labels": job.labels,
            "devices": [job.keys[0].device],
            "options": ["frozen"] if job.is_frozen else [],
        }
        self._api.report_job(
            {
                "rank_id": f"job-{next(self._job_numbers)}",
                "group": job.group,
                "number": 1,
                "age_seconds": job.age_seconds + self._random.uniform(60, 1800),
                "ended": True,
                "exit_status": 1 if job.is_frozen else 0,
                "description": description,
                "counts": counts,
                "kernels": kernels,
            }
        )

    def _tuning_seconds(self, key: Key) -> float | None:
        """Make up a time that stays the same for a key. XLA's kernels have none, as in a real fleet."""
        return round(random.Random(key.digest).uniform(0.5, 5), 1) if key.kind == "triton" else None

    def _write(self, keys: list[Key], labels: dict[str, str]) -> None:
        results = [
            {
                **entries.key_fields(key),
                "result": self._result(key.kind),
                "tuning_seconds": self._tuning_seconds(key),
            }
            for key in keys
        ]
        entries.write(self._api, results, {"labels": labels})

    def _result(self, kind: str) -> str:
        m, n, k = (self._random.choice((32, 64, 128)) for _ in range(3))
        stages, warps = self._random.randint(2, 4), self._random.choice((4, 8))
        if kind == "triton":
            config = {"kwargs": {"BLOCK_M": m, "BLOCK_N": n}, "num_warps": warps, "num_stages": stages}
            return json.dumps({"configs_timings": [[config, 1.0]]})
        tiles = f"block_m: {m} block_n: {n} block_k: {k}"
        return f"triton {{ {tiles} num_stages: {stages} num_warps: {warps} num_ctas: 1 }}"
