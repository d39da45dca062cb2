"""A simulated build machine, with a local directory and an installed JAX, that runs `tunecache run`."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.processes import ROOT
from tests.support.samples import CLASSIC
from tests.support.server import COMMAND, environment
from tunecache.agent.local import folders, outbox
from tunecache.client.mirror.database import FILE_NAME, Database

_VARIABLES_THAT_RUN_DETECTS = ("GITHUB_", "GITLAB_", "BUILDKITE", "SLURM_", "XLA_", "JAX_", "TEST_UNDECLARED")
_DETAILS = tuple(
    f"tunecache: {start}: "
    for start in ("job", "tuning time", "JAX's compile time", "compiled code", "missed")
)

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can mount disks and act as two users"
)


def without_details(lines):
    """Drop the lines of a summary that differ from run to run, or that name kernels."""
    return [line for line in lines if not line.startswith(_DETAILS)]


def job_url(stderr):
    link = re.search(r"^tunecache: job: (\S+)$", stderr, re.MULTILINE)
    return link and link[1]


def job_id(url):
    return url.partition("?")[0].rpartition("/")[2]


def pretend_xla(fixture=CLASSIC, *options):
    (dump,) = fixture.glob("*.pb")
    return [sys.executable, ROOT / "tests/support/programs/pretend_xla.py", fixture / "dir", dump, *options]


def through_shell(*command):
    """Return a command in which `run` cannot see the Python."""
    return ["sh", "-c", shlex.join(map(str, command))]


def tune_kernels(*names):
    return [sys.executable, ROOT / "tests/support/programs/tune_kernels.py", *names]


class Machine:
    """A machine with its own TUNECACHE_DIR and packages, which uses one namespace."""

    def __init__(self, ns, folder, jax="0.12.1"):
        self.ns, self.folder, self.state = ns, folder, folder / "state"
        self.install_jax(jax)

    def install_jax(self, release):
        self.packages = self.folder / f"packages-{release}"
        for package in (f"jaxlib-{release}", "nvidia_cudnn_cu13-9.10.0") if release else ():
            (self.packages / f"{package}.dist-info").mkdir(parents=True, exist_ok=True)

    def install_package(self, name, code=""):
        (self.packages / name).mkdir(parents=True, exist_ok=True)
        (self.packages / name / "__init__.py").write_text(code)

    def start_python_with(self, code):
        """Run `code` at the start of every Python on this machine, that of `tunecache` included."""
        (self.packages / "sitecustomize.py").write_text(code)

    def database(self):
        return closing(
            Database(folders.namespace_folder({"TUNECACHE_DIR": str(self.state)}, self.ns.name) / FILE_NAME)
        )

    def waiting(self):
        """Count the results that the machine has not shared."""
        with self.database() as database:
            return sum(outbox.counts(database).values())

    def start(self, *arguments, env=(), subcommand="run", patient=True, launcher=(), **options):
        if patient and subcommand == "run":
            # A busy test machine must not be mistaken for an outage.
            arguments = ("--timeout", 8, *arguments)
        server = self.ns.server
        base = environment(url=server.url, token=server.token, namespace=self.ns.name, dir=self.state)
        base = {
            name: value for name, value in base.items() if not name.startswith(_VARIABLES_THAT_RUN_DETECTS)
        }
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*launcher, *COMMAND, subcommand, *map(str, arguments)],
            env=base | {"PYTHONPATH": str(self.packages), "JAX_PLATFORMS": "cpu"} | dict(env),
            text=True,
            **streams | options,
        )

    def run(self, *arguments, status=0, input="", **options):
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(input, timeout=300)
        assert process.returncode == status, stdout[-2000:] + stderr
        # The only error that tunecache may raise in the command is that of a miss under --frozen.
        assert stderr.count("Traceback") == stderr.count("RuntimeError: tunecache has no result"), stderr
        return RunResult(stdout, stderr)

    def look(self, *options, **keywords):
        """Run a command that tunes nothing and prints the files that XLA would find."""
        return self.run(*options, "--", *pretend_xla(CLASSIC, "--no-directory", "--no-dump"), **keywords)


class RunResult:
    """The output of one run. The properties read what `pretend_xla.py` printed."""

    def __init__(self, stdout, stderr):
        self.stdout, self.stderr = stdout, stderr
        self.lines = without_details(stderr.splitlines())
        self.job_url = job_url(stderr)
        self.warnings = [line for line in self.lines if "warning" in line]

    @property
    def environment(self):
        return json.loads(self.stdout)["environment"]

    @property
    def directory(self):
        return Path(json.loads(self.stdout)["directory"])

    @property
    def found(self):
        """The content of each file that was in XLA's directory when the command started."""
        return {name: bytes.fromhex(content) for name, content in json.loads(self.stdout)["found"].items()}
