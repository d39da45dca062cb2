"""Finds out which JAX and which other frameworks a command will use, without importing them."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from tunecache.agent.command import Command
from tunecache.plugins.bootstrap.frameworks import FRAMEWORKS, PLUGINS_VARIABLE, PluginSelection

_PYTHON = re.compile(r"python[\d.]*t?")
_ASSIGNMENT = re.compile(r"(PATH|PYTHONPATH|PYTHONHOME)=(.*)", re.DOTALL)
# These launchers choose their own environment, so the Python on PATH says nothing about the command's.
_LAUNCHERS = {
    "uv",
    "poetry",
    "pdm",
    "hatch",
    "pixi",
    "pipenv",
    "conda",
    "mamba",
    "micromamba",
    "tox",
    "nox",
    "bazel",
    "docker",
    "podman",
    "apptainer",
    "singularity",
}
# These programs may pass the environment on to another machine or into a container.
_REMOTE_LAUNCHER = re.compile(
    rb"(?<![\w.-])(srun|sbatch|mpirun|mpiexec|jsrun|aprun|ssh|pdsh|"
    rb"docker|podman|apptainer|singularity|enroot)\s"
)
_SCRIPT_BYTES = 1 << 16
# These keep a Python from importing the plugins: its options -E, -I and -S, and changes made through `env`.
_WITHOUT_PLUGINS = re.compile(
    rf"-[a-zA-Z]*[EIS][a-zA-Z]*|(PYTHONPATH|{PLUGINS_VARIABLE})(=.*)?|-i", re.DOTALL
)
_MIN_WAIT_SECONDS = 2.0


def detect(
    command: Sequence[str], environment: Mapping[str, str], selection: PluginSelection, timeout: float
) -> Callable[[], Command]:
    """Start the command's Python in the background, and return a function that waits for what it finds."""
    environment = dict(environment)
    python, loads_plugins = _python_of(command, environment)
    probe = _start_probe(python, environment) if python else None

    def wait() -> Command:
        folders, failure = _wait_for_probe(probe, max(timeout, _MIN_WAIT_SECONDS)) if probe else ([], None)
        packages: list[str] = []
        for folder in folders:
            with suppress(OSError):
                packages += sorted(os.listdir(folder or "."))  # noqa: PTH208
        return Command(
            program=command[0],
            packages=packages,
            frameworks=tuple(
                framework.plugin for framework in FRAMEWORKS if _is_installed(framework.package, folders)
            ),
            enabled_plugins=selection.plugins,
            loads_plugins=loads_plugins,
            launcher=remote_launcher(command),
            failure=failure,
        )

    return wait


def _is_installed(package: str, folders: Sequence[str]) -> bool:
    """A mere folder of that name does not count, and nor does the working directory, whose name is empty."""
    return any(folder and os.access(Path(folder, package, "__init__.py"), os.R_OK) for folder in folders)


def remote_launcher(command: Sequence[str]) -> str | None:
    """Return a program in the command, or in its shell script, that starts processes elsewhere."""
    texts = list(map(os.fsencode, command))
    for word in command[:2]:
        with suppress(OSError, ValueError):
            path = Path(shutil.which(word) or word)
            if path.is_file():
                with path.open("rb") as file:
                    text = file.read(_SCRIPT_BYTES)
                if path.suffix == ".sh" or re.match(rb"#!.*sh\b", text):
                    texts.append(re.sub(rb"(?m)^\s*#.*", b"", text))
    launcher = _REMOTE_LAUNCHER.search(b" ".join(texts))
    return launcher[1].decode() if launcher else None


def _python_of(command: Sequence[str], environment: dict[str, str]) -> tuple[str | None, bool]:
    """Return the Python that the command names, or else that of its script, or else the one on PATH.

    The second value is true if that Python is sure to be started, and to import the plugins. If the command
    sets Python's variables through `env`, they are added to `environment`.
    """
    words = list(command)
    if words and (program := shutil.which(words[0], path=environment.get("PATH"))):
        is_python = _PYTHON.fullmatch(Path(words[0]).name)
        if not is_python:
            words[1:1] = _interpreter_line(program)
    has_launcher = False
    for index, word in enumerate(words):
        name = word.rpartition("/")[2]
        if assignment := _ASSIGNMENT.fullmatch(word):
            environment[assignment[1]] = assignment[2]
        elif _PYTHON.fullmatch(name):
            options = takewhile(lambda option: option.startswith("-"), words[index + 1 :])
            loads_plugins = not any(map(_WITHOUT_PLUGINS.fullmatch, [*words[:index], *options]))
            return (
                (None, False)
                if has_launcher
                else (shutil.which(word, path=environment.get("PATH")), loads_plugins)
            )
        has_launcher |= name in _LAUNCHERS
    on_path = (shutil.which(name, path=environment.get("PATH")) for name in ("python", "python3"))
    return None if has_launcher else next(filter(None, on_path), None), False


def _interpreter_line(program: str) -> list[str]:
    try:
        with Path(program).open("rb") as file:
            line = file.readline(1024)
        return shlex.split(os.fsdecode(line[2:])) if line.startswith(b"#!") else []
    except (OSError, ValueError):
        return []


def _start_probe(python: str, environment: Mapping[str, str]) -> subprocess.Popen[bytes] | None:
    # The probe imports only built-in modules, since a file in the working directory could shadow any other.
    probe_command = [python, "-c", "import sys; print(); print('\\0'.join(sys.path))"]
    devnull = subprocess.DEVNULL
    try:
        return subprocess.Popen(
            probe_command, env=environment, stdin=devnull, stdout=subprocess.PIPE, stderr=devnull
        )
    except (OSError, ValueError):
        return None


def _wait_for_probe(probe: subprocess.Popen[bytes], seconds: float) -> tuple[list[str], str | None]:
    """Return the Python's import path, or else why it did not answer."""
    with probe:
        try:
            stdout = probe.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            probe.kill()
            return [], f"the command's Python did not start in {seconds:g} seconds"
    if probe.returncode < 0:
        return [], f"the command's Python was ended by signal {-probe.returncode}"
    # A start-up script may print before the answer, and an exit handler after it.
    lines = [line for line in os.fsdecode(stdout).split("\n") if "\0" in line]
    return lines[-1].split("\0") if lines else [], None
