"""Runs a workload as `make bench` does: on the CPU, with Postgres, Redis and the tests' frameworks."""

import subprocess
from collections.abc import Iterator

from benchmarks.fresh import fleet
from benchmarks.fresh.trial import Setting
from benchmarks.fresh.workloads import WORKLOADS
from benchmarks.results import Result
from benchmarks.stack import Stack
from tests.support.frameworks import frameworks_python, inference_python
from tests.support.processes import ROOT

_JAX = "0.12.2"


def measure(name: str, rounds: int, stack: Stack) -> Iterator[Result]:
    if name == "jax":
        python = subprocess.check_output([ROOT / "scripts/xla-env", _JAX], text=True).strip()
    elif name == "vllm":
        python = inference_python()
    else:
        python = frameworks_python()
    with fleet.around(stack.server) as machines:
        redis_url = stack.storage.redis.url
        yield from WORKLOADS[name](Setting(machines, python, "cpu", rounds, redis_url))
