"""Runs real XLA, which compiles for a GPU without needing one."""

import functools
import json
import os
import signal
import subprocess
from contextlib import suppress

from tests.support.machine import without_details
from tests.support.processes import ROOT

ORACLE = ROOT / "tests/xla/oracle.py"
JOB = ROOT / "tests/xla/job.py"
FAIL_ON_MISS = "--xla_gpu_require_complete_aot_autotune_results=true"


@functools.cache
def python_with(release):
    """Return the path of a Python that has this JAX release."""
    return subprocess.run(
        [ROOT / "scripts/xla-env", release], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def compile_from(release, path, *programs, flags=""):
    """Compile programs from a results file or a cache directory, and return the oracle's report on each.

    A cache miss makes the program fail to compile.
    """
    source = (
        "--xla_gpu_per_fusion_autotune_cache_dir" if path.is_dir() else "--xla_gpu_load_autotune_results_from"
    )
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": f"{source}={path} {FAIL_ON_MISS} {flags}".strip(),
    }
    done = subprocess.run(
        [python_with(release), ORACLE, *programs], env=environment, capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["programs"]


def hits(programs):
    """Count the cache hits. XLA reports a count for the fingerprint format, and a list for the classic."""
    return sum(
        program["counters"].get("hits") or sum(lookup["outcome"] != "miss" for lookup in program["lookups"])
        for program in programs.values()
    )


def gemm_tiles(program):
    """Return the (block_m, block_n) of each Triton matmul in the compiled code."""
    fusions = [
        config.get("fusion_backend_config", {})
        for name, config in program["configs"].items()
        if "gemm_fusion" in name
    ]
    return {
        tuple(map(int, fusion["block_level_fusion_config"]["output_tiles"][0]["sizes"][-2:]))
        for fusion in fusions
        if "block_level_fusion_config" in fusion
    }


def assert_all_missed(programs):
    for program in programs.values():
        assert not program["ok"]
        assert "No cached config found" in program["error"], program["error"]


class XlaJob:
    """A running `tests/xla/job.py`, which takes one step for each line of its input."""

    def __init__(self, process):
        self.process = process

    @classmethod
    def start(cls, machine, release, *options, command=(), **keywords):
        arguments = ("--timeout", 30, *options, "--", *command, python_with(release), JOB)
        return cls(machine.start(*arguments, start_new_session=True, **keywords))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def send(self, step):
        print(step, file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()[-3000:]
        return json.loads(line)

    def do(self, step):
        self.send(step)
        return self.receive()

    def finish(self, status=0):
        """Let the job end, and return the lines that tunecache has printed."""
        self.stderr = stderr = self.process.communicate(timeout=120)[1]
        assert self.process.returncode == status, stderr[-3000:]
        return [
            line.removeprefix("tunecache: ")
            for line in without_details(stderr.splitlines())
            if line.startswith("tunecache: ")
        ]

    def kill(self):
        """Kill the job and its agent, as a scheduler does."""
        with self.process, suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)
