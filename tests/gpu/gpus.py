"""The real GPU and the simulated one, and machines that run the programs in `programs/` on either."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.machine import Machine

PROGRAMS = Path(__file__).parent / "programs"
PACKAGES = {
    "jax": "jaxlib",
    "triton": "triton",
    "inductor": "torch",
    "helion": "helion",
    "flashinfer": "flashinfer-python",
    "vllm": "vllm",
}
_TIMED_OUT = (124, 137)


@cache
def installed_releases(python):
    """Return the release of each framework that this Python has."""
    listing = """
import importlib.metadata, json
print(json.dumps({package.name: package.version for package in importlib.metadata.distributions()}))
"""
    found = json.loads(subprocess.check_output([python, "-c", listing]))
    found = {name.lower().replace("_", "-"): release for name, release in found.items()}
    return {framework: found[package] for framework, package in PACKAGES.items() if package in found}


@dataclass(frozen=True)
class Gpu:
    """A framework on a GPU. A program that is still running at the monotonic time `deadline` is ended."""

    framework: str
    python: str
    is_simulated: bool
    deadline: float

    @property
    def release(self):
        return installed_releases(self.python)[self.framework]

    @property
    def command(self):
        simulator = [Path(__file__).parent / "simulate.py"] if self.is_simulated else []
        return [self.python, *simulator, PROGRAMS / f"with_{self.framework}.py"]


@dataclass(frozen=True)
class Outcome:
    """What a program reported, and what `tunecache run --json` said about it."""

    report: dict
    summary: dict
    warnings: list[str]


class Builder:
    """A machine with empty local caches for tunecache and every framework.

    If its GPU is simulated, the block size that is nearest to `fastest` wins each search.
    """

    def __init__(self, gpu, ns, folder, fastest):
        self.folder = folder
        self._gpu = gpu
        self._machine = Machine(ns, folder, jax=None)
        self._variables = {
            **{f"{name}_CACHE_DIR": str(folder / name) for name in ("TRITON", "TORCHINDUCTOR", "HELION")},
            "FLASHINFER_WORKSPACE_BASE": str(folder),
            "FLASHINFER_NO_DOWNLOAD": "1",
            "JAX_PLATFORMS": "cpu" if gpu.is_simulated else "cuda",
            # Several tests use the GPU at once.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "STAND_IN_FASTEST": str(fastest),
        }

    def run(self, *options, status=0, **variables):
        seconds_left = self._gpu.deadline - time.monotonic()
        assert seconds_left > 1, "The time for the GPU tests was up before this program could start."
        # `Machine.run` would refuse the tracebacks that JAX prints for a miss, and Inductor for a bad config.
        process = self._machine.start(
            *("--json", *options, "--", *self._gpu.command),
            env=self._variables | variables,
            launcher=("timeout", "--kill-after=5", f"{seconds_left:.0f}"),
        )
        stdout, stderr = process.communicate()
        output = stdout[-2000:] + stderr[-10000:]
        assert process.returncode not in _TIMED_OUT, f"The time for the GPU tests is up.\n{output}"
        assert process.returncode == status, output
        report = _last_json(stdout) if status == 0 else {}
        summary = _last_json(stderr)
        facts = {name: value for name, value in report.items() if name != "chosen"}
        print(f"{self._gpu.framework} {self._gpu.release} on the {self.folder.name} machine:", *options)
        print(f"  {facts}\n  {summary}")
        warnings = [line for line in stderr.splitlines() if line.startswith("tunecache: warning")]
        return Outcome(report, summary, warnings)


def _last_json(output):
    """Return the last line that is a JSON object. A framework may print more as the process exits."""
    lines = [line for line in output.splitlines() if line.startswith('{"')]
    assert lines, output
    return json.loads(lines[-1])
