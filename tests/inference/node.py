"""A machine with its own user, folders and copy of the programs in `programs/`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.machine import Machine
from tests.support.server import environment

not_in_ci = pytest.mark.skipif(bool(os.environ.get("CI")), reason="it starts vLLM too often for CI")

# With these, vLLM and Ray report to no one, and look for no address but loopback.
_LOCAL_ONLY = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class Node:
    """Runs a program, and keeps what each of its processes has reported."""

    def __init__(self, ns, folder, python):
        self.ns, self.folder, self.python = ns, folder, python
        shutil.copytree(Path(__file__).parent / "programs", folder / "programs")
        (folder / "tmp").mkdir()
        self.variables = _LOCAL_ONLY | {
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "XDG_CACHE_HOME": str(folder / ".cache"),
            "USER": folder.name,
            "LOGNAME": folder.name,
            "VLLM_RPC_BASE_PATH": "/tmp",  # The path of a socket must be short.
            "VLLM_TARGET_DEVICE": "cpu",
            "JAX_PLATFORMS": "cpu",
            "FLASHINFER_DISABLE_JIT": "1",
            "TUNECACHE_DEVICE": "Test GPU",
            "PYTHONDONTWRITEBYTECODE": "",  # vLLM is installed without bytecode.
        }

    def run(self, program, *arguments, role="publish", options=(), status=0, **variables):
        """Return whether each process did a compile or a load."""
        variables = self.variables | {"TUNECACHE_TOKEN": self.token(role)} | variables
        command = self._prepare(program, arguments)
        machine = Machine(self.ns, self.folder, jax=None)
        result = machine.run("--json", *options, "--", *command, env=variables, status=status)
        lines = result.stderr.splitlines()
        self.stderr = result.stderr
        self.warnings = [line for line in lines if line.startswith("tunecache: warning")]
        self.summary = json.loads([line for line in lines if line.startswith('{"')][-1])
        return self._collect()

    def run_standalone(self, program, *arguments, **variables):
        command = self._prepare(program, arguments)
        variables = environment() | self.variables | variables
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return self._collect()

    def token(self, role):
        return self.ns.server.new_token(role)["token"]

    def bundles(self):
        return sorted(self.folder.glob(".cache/vllm/**/model"))

    def field(self, name):
        return {process: report[name] for process, report in self.reports.items()}

    def _prepare(self, program, arguments):
        shutil.rmtree(self.folder / "reports", ignore_errors=True)
        (self.folder / "reports").mkdir()
        return [self.python, str(self.folder / f"programs/with_{program}.py"), *arguments]

    def _collect(self):
        self.reports = {
            path.stem: json.loads(path.read_text()) for path in self.folder.glob("reports/*.json")
        }
        return self.field("did")
