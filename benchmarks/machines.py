"""Runs commands on simulated build machines, and provides the start-up baseline for them."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.stack import Stack
from tests.support.machine import Machine
from tunecache.client.files import read_whole

START_UP = 'python -c "import httpx; httpx.Client()"'


def start_up() -> int:
    """Start Python and create an httpx client, as in a plain install.

    Pygments is hidden. With it and rich, httpx would start more slowly and make tunecache look better.
    """
    code = "import sys; sys.modules['pygments'] = None; import httpx; httpx.Client()"
    return subprocess.call([sys.executable, "-c", code])


def start(
    stack: Stack, machine: Machine, subcommand: str, *arguments: object, launcher: Sequence[str] = ()
) -> subprocess.Popen[str]:
    """Start `tunecache SUBCOMMAND` with its default timeout, as in an active environment that has JAX."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"TUNECACHE_TOKEN": stack.token, "PATH": path}
    return machine.start(*arguments, subcommand=subcommand, env=variables, patient=False, launcher=launcher)


def finish(command: subprocess.Popen[str]) -> str:
    """Wait for a command that must succeed, and return its standard error."""
    stderr = command.communicate()[1]
    assert command.returncode == 0, stderr
    return stderr


def cache_of(machine: Machine) -> dict[str, bytes]:
    """Return the files that XLA would have found in the cache directory of the machine's last run."""
    (directory,) = machine.state.glob("*/jobs/0/*/cache")
    return files_in(directory)


def files_in(directory: Path) -> dict[str, bytes]:
    return {file.name: read_whole(file.path) for file in os.scandir(directory) if file.is_file()}
