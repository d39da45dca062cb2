"""Measures what sharing Inductor's template choices saves on a real model, and what it costs."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
    compile_seconds: float
    candidates: int


def measure(stack: Stack) -> Iterator[Result]:
    python = subprocess.check_output([ROOT / "scripts/frameworks-env"], text=True).strip()
    namespaces: list[Namespace] = []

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

    def compile_first() -> _Compile:
        namespaces.append(stack.server.namespace())
        return compile_on_a_new_machine(namespaces[-1])

    # This downloads the model, and builds the headers that Inductor keeps outside its cache directory.
    candidates = compile_on_a_new_machine().candidates
    sides = {_PLAIN: compile_on_a_new_machine, "first": compile_first}
    plain, first = timing.alternate(sides, _ROUNDS, warm_up=0).values()
    second = [compile_on_a_new_machine(ns) for ns in namespaces]
    for work, compiles, field, target in (
        ("tuning on the second machine", second, "tuning_seconds", at_most(0.05)),
        ("compile on the second machine", second, "compile_seconds", None),
        ("compile on the first machine", first, "compile_seconds", at_most(1.05)),
    ):
        ours, theirs = (median(getattr(one, field) for one in side) for side in (compiles, plain))
        yield Comparison(f"DistilBERT: {work}", _PLAIN, "s", ours, theirs, target)

    with ThreadPoolExecutor(_MACHINES) as pool:
        together = list(pool.map(compile_on_a_new_machine, [stack.server.namespace()] * _MACHINES))
    yield Figure(
        "DistilBERT: candidates timed",
        f"{candidates} {_PLAIN}; {max(one.candidates for one in second)} on the second machine; "
        f"{sum(one.candidates for one in together)} in all on {_MACHINES} machines that start together",
    )
