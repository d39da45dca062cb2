"""Measures the tuning that sharing Inductor's template choices saves on a real model, with no shared code."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import timing
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack
from tests.support.processes import ROOT
from tests.support.server import COMMAND, Namespace, environment

_ROUNDS = 3
_MACHINES = 4
_PLAIN = "without tunecache"


class _Compile(NamedTuple):
    tuning_seconds: float
    candidates: int


def measure(stack: Stack) -> Iterator[Result]:
    python = subprocess.check_output([ROOT / "scripts/frameworks-env"], text=True).strip()

    def compile_on_a_new_machine(ns: Namespace | None = None) -> _Compile:
        command = [python, Path(__file__).with_name("templates_model.py")]
        with tempfile.TemporaryDirectory(dir=stack.folder) as folder:
            variables = environment(url=stack.server.url, token=stack.token, dir=f"{folder}/tunecache")
            done = subprocess.run(
                [*COMMAND, "run", "--strict", "--namespace", ns.name, "--", *command] if ns else command,
                env=variables | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"},
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stderr
        return _Compile(**json.loads(done.stdout.splitlines()[-1]))

    # This downloads the model, and builds the headers that Inductor keeps outside its cache directory.
    candidates = compile_on_a_new_machine().candidates
    shared = stack.server.namespace()
    compile_on_a_new_machine(shared)
    sides = {_PLAIN: compile_on_a_new_machine, "second": partial(compile_on_a_new_machine, shared)}
    plain, second = timing.alternate(sides, _ROUNDS, warm_up=0).values()
    ours, theirs = (median(one.tuning_seconds for one in side) for side in (second, plain))
    yield Comparison("DistilBERT: tuning on the second machine", _PLAIN, "s", ours, theirs, at_most(0.05))

    with ThreadPoolExecutor(_MACHINES) as pool:
        together = list(pool.map(compile_on_a_new_machine, [stack.server.namespace()] * _MACHINES))
    yield Figure(
        "DistilBERT: candidates timed",
        f"{candidates} {_PLAIN}; {max(one.candidates for one in second)} on the second machine; "
        f"{sum(one.candidates for one in together)} in all on {_MACHINES} machines that start together",
    )
