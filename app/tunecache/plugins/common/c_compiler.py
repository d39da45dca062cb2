"""Describes a C or C++ compiler for the keys of what it builds, and finds the inputs that no key can hold."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .connection import PluginError

_TIMEOUT_SECONDS = 60
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# These make the compiler run other programs, add options, or write a path into the library.
_OTHER_VARIABLES = ("GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS", "LD_RUN_PATH")
# The linker would copy these into its output, which only names a shared library.
_STATIC_RUNTIME = re.compile(r"lib(c|m|gcc|gomp|stdc\+\+)\.a|crt\w+\.o")
_PLAIN_FLAG = re.compile(r"-(c|shared|pedantic|pthread|(?!fplugin|fprofile|W[alp],)([DUOWfgm]|std=)[^/]*)")
_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*[<\"]?([^>\"\n]*)", re.MULTILINE)
# These come with the compiler or the C library. The headers of C++ have no extension.
_STANDARD_HEADER = re.compile(
    r"[a-z_]+|(assert|dlfcn|errno|float|inttypes|limits|math|omp|std\w+|string|unistd|\w+intrin|arm_\w+)\.h"
)


class Compiler(NamedTuple):
    """What a compiler says about itself."""

    version: str
    macros: str  # This hash covers the standard library's release, OpenMP's, and what `-march=native` means.
    include_folders: tuple[str, ...]


def describe(command: str, language: str, *flags: str) -> Compiler:
    """Ask the compiler, which is only started once. This also sees the flags that a wrapper script adds."""
    return _ask(shutil.which(command) or command, language, flags)


@cache
def _ask(command: str, language: str, flags: tuple[str, ...]) -> Compiler:
    environment = {name: value for name, value in os.environ.items() if name not in _INCLUDE_VARIABLES}
    answer = subprocess.run(
        [command, *flags, "-v", "-E", "-dM", "-x", language, "-"],
        input="#include <cstddef>" if language == "c++" else "#include <limits.h>",
        env=environment | {"LC_ALL": "C"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
        check=True,
    )
    lines = answer.stderr.splitlines()
    folders = lines[
        lines.index("#include <...> search starts here:") + 1 : lines.index("End of search list.")
    ]
    return Compiler(
        version=next(line.strip() for line in lines if " version " in line),
        macros=hashlib.sha256("\n".join(sorted(answer.stdout.splitlines())).encode()).hexdigest(),
        include_folders=tuple(folder.strip() for folder in folders),
    )


def check_variables(compiler: Compiler) -> None:
    """Raise an error if a variable replaces one of the compiler's own programs, headers or static libraries.

    Many images set CPATH or LIBRARY_PATH only to add CUDA's files, which changes nothing that is shared.
    """
    replacing = [name for name in _OTHER_VARIABLES if os.environ.get(name)]
    if any(map(_STATIC_RUNTIME.fullmatch, _names_in(_folders_in("LIBRARY_PATH")))):
        replacing.append("LIBRARY_PATH")
    for name in _INCLUDE_VARIABLES:
        added = _names_in(_folders_in(name) - set(compiler.include_folders))
        if added and added & _names_in(compiler.include_folders):
            replacing.append(name)
    if replacing:
        raise PluginError(f"{replacing[0]} may replace some of the C or C++ compiler's own files.")


def hash_headers(source: str, folders: Sequence[Path]) -> dict[str, str] | None:
    """Hash the headers that the source takes from the folders. Return None if any other is not standard."""
    added = _names_in(_folders_in(*_INCLUDE_VARIABLES))
    hashes = {}
    for header in _INCLUDE.findall(source):
        if header.startswith("/") or ".." in header:
            return None
        if path := next((folder / header for folder in folders if (folder / header).is_file()), None):
            hashes[header] = hashlib.sha256(path.read_bytes()).hexdigest()
        elif header in added or not _STANDARD_HEADER.fullmatch(header):
            return None
    return hashes


def are_plain(flags: Iterable[str]) -> bool:
    """Return whether the flags mean the same on every machine, since none of them names a file."""
    return all(map(_PLAIN_FLAG.fullmatch, flags))


def python_headers() -> Path:
    return Path(sysconfig.get_path("include", "posix_prefix"))


def _folders_in(*variables: str) -> set[str]:
    return {folder for name in variables for folder in os.environ.get(name, "").split(os.pathsep) if folder}


def _names_in(folders: Iterable[str]) -> set[str]:
    return {path.name for folder in folders for path in Path(folder).glob("*")}
