"""Finds out which JAX and which other frameworks a command will use, without importing them."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PYTHON = re.compile(r"python[\d.]*t?")
_ASSIGNMENT = re.compile(r"(PATH|PYTHONPATH|PYTHONHOME)=(.*)", re.DOTALL)
# These choose an environment of their own, so the Python on our PATH says nothing about the command's.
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
# The packages that decide which kernels XLA can generate.
_PACKAGE = re.compile(
    r"(?:(jaxlib|jax_(?:cuda|rocm)\d+_pjrt)|nvidia_(cudnn|cublas|cuda_nvcc)(?:_cu\d+)?)-([\w.+]{1,30})\.dist-info"
)
_PLUGINS = {"triton": "triton", "torch": "inductor", "helion": "helion"}  # by the package that each serves
_ASK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Toolchain:
    tag: str  # such as "cudnn-9.10.0,jax_cuda13_pjrt-0.12.1,jaxlib-0.12.1"
    jax: tuple[int, ...]

    @property
    def default_kind(self) -> str:
        return "xla-fingerprint" if self.jax >= (0, 11, 2) else "xla"


@dataclass(frozen=True, slots=True)
class Installed:
    toolchain: Toolchain | None
    plugins: tuple[str, ...]  # whose frameworks are there
    has_tunecache: bool  # without which no plugin starts

    @property
    def jax(self) -> tuple[int, ...] | None:
        return self.toolchain.jax if self.toolchain else None

    @property
    def complaint(self) -> str | None:
        if self.plugins and not self.has_tunecache:
            names = ", ".join(self.plugins)
            return f"to share the results of {names}, install tunecache in the command's environment."
        return None


def detect(command: Sequence[str], environment: Mapping[str, str]) -> Callable[[], Installed]:
    """Starts asking the command's Python, and gives a function that waits for the answer."""
    environment = dict(environment)
    python = _python_of(command, environment)
    asking = _ask_for_import_path(python, environment) if python else None
    return lambda: _installed_in(_import_path(asking) if asking else ())


def _installed_in(folders: Iterable[str]) -> Installed:
    names: list[str] = []
    for folder in folders:
        with suppress(OSError):
            names += sorted(os.listdir(folder or "."))  # noqa: PTH208
    plugins = tuple(plugin for package, plugin in _PLUGINS.items() if package in names)
    return Installed(_toolchain_of(names), plugins, "tunecache.pth" in names)


def _toolchain_of(names: Iterable[str]) -> Toolchain | None:
    versions: dict[str, str] = {}
    for package in filter(None, map(_PACKAGE.fullmatch, names)):
        versions.setdefault(package[1] or package[2], package[3])
    if "jaxlib" not in versions:
        return None
    tag = ",".join(f"{name}-{version}" for name, version in sorted(versions.items()))
    return Toolchain(tag, tuple(map(int, re.findall(r"\d+", versions["jaxlib"])[:3])))


def _python_of(command: Sequence[str], environment: dict[str, str]) -> str | None:
    """The Python that the command names, else its script's, else the one on PATH. Notes `env`'s settings."""
    words = list(command)
    if words and (program := shutil.which(words[0], path=environment.get("PATH"))):
        words[1:1] = [] if _PYTHON.fullmatch(Path(words[0]).name) else _interpreter_line(program)
    elsewhere = False
    for word in words:
        name = word.rpartition("/")[2]
        if assignment := _ASSIGNMENT.fullmatch(word):
            environment[assignment[1]] = assignment[2]
        elif _PYTHON.fullmatch(name):
            return None if elsewhere else shutil.which(word, path=environment.get("PATH"))
        elsewhere |= name in _LAUNCHERS
    on_path = (shutil.which(name, path=environment.get("PATH")) for name in ("python", "python3"))
    return None if elsewhere else next(filter(None, on_path), None)


def _interpreter_line(program: str) -> list[str]:
    try:
        with Path(program).open("rb") as file:
            line = file.readline(1024)
        return shlex.split(os.fsdecode(line[2:])) if line.startswith(b"#!") else []
    except (OSError, ValueError):
        return []


def _ask_for_import_path(python: str, environment: Mapping[str, str]) -> subprocess.Popen[bytes] | None:
    # Only built-in modules, since a file in the working directory could stand in for any other.
    ask = [python, "-c", "import sys; print(); print('\\0'.join(sys.path))"]
    nothing = subprocess.DEVNULL
    try:
        return subprocess.Popen(ask, env=environment, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing)
    except (OSError, ValueError):
        return None


def _import_path(asking: subprocess.Popen[bytes]) -> list[str]:
    with asking:
        try:
            answer = asking.communicate(timeout=_ASK_SECONDS)[0]
        except subprocess.TimeoutExpired:
            asking.kill()
            return []
    return os.fsdecode(answer).rstrip("\n").rpartition("\n")[2].split("\0")
