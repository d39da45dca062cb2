import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.machine import Machine

PYTHON = os.environ.get("TEST_GPU_PYTHON") or sys.executable


@dataclass
class Outcome:
    """What a program reported, and what `tunecache run --json` said about it."""

    report: dict
    summary: dict
    warnings: list[str]


class RealMachine:
    """A machine with this GPU, and empty local caches for tunecache and every framework."""

    def __init__(self, ns, folder):
        self.folder = folder
        self._machine = Machine(ns, folder, jax=None)

    def run(self, framework, *, options=(), status=0, **variables):
        variables |= {
            f"{name}_CACHE_DIR": str(self.folder / name) for name in ("TRITON", "TORCHINDUCTOR", "HELION")
        }
        variables |= {
            "FLASHINFER_WORKSPACE_BASE": str(self.folder),
            "JAX_PLATFORMS": "cuda",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        program = Path(__file__).parent / f"programs/with_{framework}.py"
        done = self._machine.run("--json", *options, "--", PYTHON, program, env=variables, status=status)
        report = json.loads(done.stdout.splitlines()[-1]) if done.stdout.endswith("}\n") else {}
        summary = json.loads(done.lines[-1])
        print(self.folder.name, framework, *options, report, summary, sep="\n  ")
        return Outcome(report, summary, [line for line in done.warnings if line.startswith("tunecache:")])


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def machine(ns, tmp_path, framework):
    """Return a function that creates a machine with the given name."""
    package = {"inductor": "torch"}.get(framework, framework)
    is_missing = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({package!r}) is None)"
    if subprocess.run([PYTHON, "-c", is_missing]).returncode:
        pytest.skip(f"{PYTHON} has no {package}")
    return lambda name: RealMachine(ns, tmp_path / name)
