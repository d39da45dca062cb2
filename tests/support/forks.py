"""Runs tunecache's commands in forks of a process that has already imported them.

Importing is most of what a command costs. A fork still has its own environment, streams and exit status.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tunecache

_CONTEXT = multiprocessing.get_context("forkserver")
_PACKAGE = Path(tunecache.__file__).parent
_CONTEXT.set_forkserver_preload(
    [
        "pytest",  # Each fork imports the main module again.
        "httpcore",
        "tunecache.server.main",
        "tunecache.server.app",
        *(
            ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            for package in ("cli", "client", "formats", "hlo", "kinds")
            for path in sorted((_PACKAGE / package).rglob("[a-z]*.py"))
        ),
    ]
)


class Fork:
    """A command in a process group of its own, with the methods of `subprocess.Popen` that tests call."""

    def __init__(self, arguments, *, cwd, env, outputs):
        self.arguments = arguments
        self.process = _CONTEXT.Process(target=_run_command, args=(arguments, cwd, env, outputs))
        self.process.start()
        self.pid, self.terminate = self.process.pid, self.process.terminate

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self.process.join(timeout)
        if self.returncode is None:
            self.process.kill()
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.returncode


def run(arguments, *, cwd, env, timeout):
    """Do what `subprocess.run` does with `capture_output`, `text` and an empty input."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        status = Fork(arguments, cwd=cwd or Path.cwd(), env=env, outputs=outputs).wait(timeout)
        return subprocess.CompletedProcess(arguments, status, *(path.read_text() for path in outputs))


def _run_command(arguments, cwd, env, outputs):
    from tunecache.cli.main import main

    os.setsid()
    # A collection would write to every imported object, and so copy the memory that the fork shares.
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["tunecache", *arguments]
    main()
