"""Runs tunecache's commands in forks of a process that has already imported them.

Importing is most of what a command costs. A fork still has its own environment, streams and exit status.
"""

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
        *(
            ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            for package in ("cli", "client", "formats", "hlo", "kinds")
            for path in sorted((_PACKAGE / package).rglob("[a-z]*.py"))
        ),
    ]
)


def run(arguments, *, cwd, env, timeout):
    """Do what `subprocess.run` does with `capture_output`, `text` and an empty input."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        fork = _CONTEXT.Process(target=_run_command, args=(arguments, cwd or Path.cwd(), env, outputs))
        fork.start()
        fork.join(timeout)
        if fork.exitcode is None:
            fork.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, fork.exitcode, *(path.read_text() for path in outputs))


def _run_command(arguments, cwd, env, outputs):
    from tunecache.cli.main import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["tunecache", *arguments]
    main()
