"""The recipes of the JAX guide, with real JAX and stand-ins for the cluster's own programs."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support.machine import without_details
from tests.support.processes import ROOT, free_port
from tests.support.server import environment
from tests.support.xla import JOB, python_with

pytestmark = pytest.mark.xla

GUIDE = (ROOT / "docs/guides/jax.md").read_text()
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_JOB_ID=$$
SLURM_NTASKS=2 SLURM_PROCID=1 "$@" & other=$!
SLURM_NTASKS=2 SLURM_PROCID=0 "$@" && wait $other
"""
# Ray gives a worker its variables after the worker's Python has started, and then calls the hook by its name.
RAY = """
import importlib, os

def init(runtime_env):
    for name in [name for name in os.environ if name in ("TUNECACHE_URL", "TUNECACHE_TOKEN")]:
        del os.environ[name]
    os.environ.update(runtime_env["env_vars"])
    module, _, function = runtime_env["worker_process_setup_hook"].rpartition(".")
    getattr(importlib.import_module(module), function)()
"""


def recipe(heading, language):
    return re.search(rf"## {heading}.*?```{language}\n(.*?)```", GUIDE, re.S)[1]


def script_with_steps(*steps):
    """Return a script that takes these steps of `job.py`. Each is an f-string that may use `os`."""
    lines = "\n".join(steps)
    return (
        f"import io, os, runpy, sys\nsys.path.append({str(JOB.parent)!r})\n"
        f"sys.stdin = io.StringIO(f{lines!r})\nrunpy.run_path({str(JOB)!r})\n"
    )


def run_in(folder, ns, *command):
    variables = environment(url=ns.server.url, token="unused", namespace=ns.name, dir=folder / "state")
    paths = (folder, Path(python_with("0.12.2")).parent, sysconfig.get_path("scripts"), variables["PATH"])
    variables |= {"PATH": ":".join(map(str, paths)), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    return sorted(line for line in done.stderr.splitlines() if line.startswith("tunecache: "))


def test_slurm_script_runs_two_ranks_that_share(embedded, tmp_path):
    ns = embedded.namespace()
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    for expected in ("0 reused, 1 tuned and shared", "1 reused, 0 tuned"):
        steps = (f"join {free_port()} {{os.getenv('SLURM_PROCID')}}", "compile 1")
        (tmp_path / "train.py").write_text(script_with_steps(*steps))
        lines = run_in(tmp_path, ns, "bash", "-c", recipe("Slurm", "bash"))
        assert without_details(lines) == [f"tunecache: {expected}"] * 2
        first_link, second_link = (line for line in lines if line.startswith("tunecache: job: "))
        assert first_link == second_link


def test_ray_worker_shares_through_its_setup_hook(embedded, tmp_path):
    ns = embedded.namespace()
    (tmp_path / "ray.py").write_text(RAY)
    installed = f"import sys; sys.path += {[str(ROOT / 'app'), sysconfig.get_path('purelib')]}\n"
    worker = installed + recipe("Ray", "python") + script_with_steps("compile 1")
    assert (run_in(tmp_path, ns, "python", "-c", worker), ns.export()[1]["entries"]) == ([], 1)
