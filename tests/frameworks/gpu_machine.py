"""A machine with the stand-in GPU, which runs one of the programs in `programs/`."""

import json
import subprocess
from pathlib import Path

from tests.support.machine import Machine, without_details
from tests.support.processes import free_port
from tests.support.server import environment

H100 = "NVIDIA H100 80GB HBM3"


def torchrun_arguments():
    """Return the arguments with which Python starts two ranks on loopback."""
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *addresses]


class GpuMachine:
    """A machine with its own framework caches, which runs one program."""

    def __init__(self, ns, folder, python, framework):
        self.ns, self.folder = ns, folder
        self.program = [python, str(Path(__file__).parent / f"programs/with_{framework}.py")]

    def variables(self, fastest, gpu=H100, meanwhile=None, **extra):
        caches = {
            f"{framework}_CACHE_DIR": str(self.folder / framework)
            for framework in ("TRITON", "TORCHINDUCTOR", "HELION")
        }
        caches["FLASHINFER_WORKSPACE_BASE"] = str(self.folder / "flashinfer")
        caches |= {"FLASHINFER_NO_DOWNLOAD": "1", "FLASHINFER_DISABLE_JIT": "1"}
        stand_in = {
            "GPU": gpu,
            "FASTEST": str(fastest),
            "MEANWHILE": json.dumps(meanwhile) if meanwhile else "",
        }
        return caches | {f"STAND_IN_{name}": value for name, value in stand_in.items()} | extra

    def run(self, *variation, options=(), status=0, **stand_in):
        machine = Machine(self.ns, self.folder, jax=None)
        completed = machine.run(
            *options, "--", *self.program, *variation, env=self.variables(**stand_in), status=status
        )
        return Outcome(completed.stdout, completed.stderr)

    def run_standalone(self, *variation, status=0, **stand_in):
        """Run the program without `tunecache run`."""
        env = environment(url=self.ns.server.url, namespace=self.ns.name, dir=self.folder / "state")
        env |= self.variables(**stand_in)
        done = subprocess.run(
            [*self.program, *variation], env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stderr
        return Outcome(done.stdout, done.stderr)


class Outcome:
    """What a program timed and chose, and the messages that tunecache printed."""

    def __init__(self, stdout, stderr):
        report = json.loads(stdout.splitlines()[-1]) if stdout.endswith("}\n") else {}
        self.timed, self.chosen, self.stderr = report.get("timed"), report.get("chosen"), stderr
        self.report = report
        self.from_graph_cache = report.get("from_graph_cache")
        self.messages = [
            line.removeprefix("tunecache: ")
            for line in without_details(stderr.splitlines())
            # Whether a wait is long enough to be mentioned depends on the machine's speed.
            if line.startswith("tunecache: ") and "waiting for another process" not in line
        ]
