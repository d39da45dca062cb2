"""Describes what nvcc does with a set of flags. It only drives other programs, which its dry run lists.

That list also shows what a wrapper script or a variable adds, and which GPU `-arch=native` stands for.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.connection import PluginError

_TIMEOUT_SECONDS = 60
_SETTING = re.compile(r"(\w+)=(.*)")
_TEMPORARY_FILE = re.compile(r"[^\s\"=]*tmpxft_\w+-\d+")
# NVIDIA ships these in several packages, so their releases can differ from that of nvcc.
_PROGRAMS = ("cicc", "cudafe++", "fatbinary", "nvlink", "ptxas")
_LIBRARIES = ("libdevice.10.bc", "libcudadevrt.a", "libcudart_static.a")
_HEAD_BYTES = 64 * 1024


class DryRun(NamedTuple):
    """How nvcc would compile an empty file."""

    steps: list[list[str]]  # These are the arguments of each program that it would run.
    toolkit: str  # This is the toolkit's folder, as the steps spell it.
    host_compiler: str
    files: dict[str, str]  # This identifies each of the toolkit's programs and static libraries.


def dry_run(command: str, flags: Sequence[str]) -> DryRun:
    if not shutil.which(command):
        raise PluginError(f"FlashInfer's modules are keyed by their compiler, and {command} is missing.")
    answer = subprocess.run(
        [command, "--dryrun", *flags, "-c", "-x", "cu", os.devnull, "-o", os.devnull],
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
        check=True,
    )
    settings, steps = {}, []
    for line in re.findall(r"^#\$ (.*)", answer.stderr, re.MULTILINE):
        if setting := _SETTING.fullmatch(line):
            settings[setting[1]] = setting[2].strip()
        else:
            steps.append(shlex.split(_TEMPORARY_FILE.sub("temporary", line)))
    files = {path.name: _identify(path) for path in _toolkit_files(settings)}
    preprocessor = steps[0][0]
    return DryRun(
        steps=[step[1:] for step in steps],
        toolkit=settings.get("TOP") or settings["_HERE_"],
        host_compiler=shutil.which(preprocessor, path=settings.get("PATH")) or preprocessor,
        files=files,
    )


def _toolkit_files(settings: dict[str, str]) -> Iterator[Path]:
    search_path = os.pathsep.join(filter(None, map(settings.get, ("CICC_PATH", "PATH"))))
    yield from (Path(found) for name in _PROGRAMS if (found := shutil.which(name, path=search_path)))
    folders = [word.removeprefix("-L") for word in shlex.split(settings.get("LIBRARIES", ""))]
    for folder in filter(None, [settings.get("NVVMIR_LIBRARY_DIR"), *folders]):
        yield from (path for name in _LIBRARIES if (path := Path(folder, name)).is_file())


def _identify(path: Path) -> str:
    """Return a file's size and the hash of its start. Reading all of them would add 200 MB to each start."""
    with path.open("rb") as file:
        return f"{path.stat().st_size} {hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest()}"
