"""Builds the key of a JIT module from the commands that build it. FlashInfer itself goes only by its name."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import tvm_ffi
from flashinfer import version

from ..common import artifacts, c_compiler
from ..common.connection import PluginError
from . import nvcc

_LAUNCHERS = ("ccache", "sccache")
_OUTPUT_OPTIONS = ("-o", "-MF", "--output-obj")
_FOLDER_OPTION = re.compile(r"(-I|-isystem|-L)=?(.*)")
_HOST_COMPILER_OPTION = re.compile(r"(-ccbin|--compiler-bindir)(=.*)?")
# A module only names these libraries. The linker might copy any other into it.
_SHARED_LIBRARY = re.compile(r"-l(cuda|cudart|cublas|cublasLt|nvrtc|dl|m|pthread|rt)|-lineinfo")
_INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True, slots=True)
class Recipe:
    """A module's key, and what is needed to check its headers."""

    key: artifacts.Key
    folders: list[str]  # The compilers look for headers in these.
    cpp_commands: list[list[str]]  # These compile the sources that are not CUDA, and lack their outputs.


def recipe_of(name: str, sources: Sequence[Path], commands: Sequence[str]) -> Recipe:
    """Raise an error if the module may depend on a file that is neither in its key nor among its headers."""
    reader = _Reader({str(source.resolve()) for source in sources})
    parts = {
        "name": name,
        "commands": [reader.describe(command) for command in commands],
        "flashinfer": [version.__version__, version.__git_commit__],
        "tvm-ffi": tvm_ffi.__version__,
    }
    targets = sorted(set(re.findall(r"code=(sm_\w+)", " ".join(commands))))
    key = artifacts.key("flashinfer-module", name=name, device=" ".join(targets) or "cpu", parts=parts)
    added = [folder for name in _INCLUDE_VARIABLES for folder in os.environ.get(name, "").split(os.pathsep)]
    folders = [*(str(source.resolve().parent) for source in sources), *reader.folders, *filter(None, added)]
    if relative := [folder for folder in folders if not folder.startswith("/")]:
        raise PluginError(
            f"the include folder {relative[0]} of FlashInfer's modules is not an absolute path."
        )
    return Recipe(key, list(dict.fromkeys(folders)), reader.cpp_commands)


class _Reader:
    """Turns one module's commands into what they mean on every machine, and collects their folders."""

    def __init__(self, sources: set[str]) -> None:
        self.folders: list[str] = []
        self.cpp_commands: list[list[str]] = []
        self._sources = sources
        self._outputs: list[str] = []
        self._dry_runs: dict[tuple[str, ...], object] = {}

    def describe(self, command: str) -> object:
        if "$" in command or "`" in command:
            raise PluginError("the shell would expand a flag of one of FlashInfer's modules.")
        words = shlex.split(command)
        program, *arguments = words[1:] if Path(words[0]).name in _LAUNCHERS else words
        flags, inputs = self._split(arguments)
        files = [self._describe_file(path) for path in inputs]
        if program == sys.executable:  # This embeds a cubin, with a script of tvm-ffi's.
            return [flags, files]
        if "--generate-dependencies-with-compile" in flags:
            flags.remove("--generate-dependencies-with-compile")
            return [self._describe_nvcc(program, flags), files]
        plain = self._check(self._without_folders(flags))
        if "-MMD" in flags:
            self.cpp_commands.append([program, *(flag for flag in flags if flag != "-MMD"), *inputs])
        elif any(flag.startswith("-gencode") for flag in flags):  # nvcc links the device's code.
            return [self._describe_nvcc(program, []), plain, files]
        return [self._describe_compiler(program), plain, files]

    def _split(self, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return a command's flags and its input files."""
        flags: list[str] = []
        inputs = []
        for previous, word in pairwise(["", *arguments]):
            if previous in _OUTPUT_OPTIONS:
                self._outputs.append(word)
            elif word in self._sources or word in self._outputs or previous == "--cubin":
                inputs.append(word)
            elif word not in _OUTPUT_OPTIONS and not word.startswith("--threads="):
                flags.append(word)
        return flags, inputs

    def _describe_file(self, path: str) -> object:
        if path in self._outputs:
            return self._outputs.index(path)
        return [Path(path).name, hashlib.sha256(Path(path).read_bytes()).hexdigest()]

    def _describe_compiler(self, program: str) -> object:
        compiler = c_compiler.describe(program, "c++")
        c_compiler.check_variables(compiler)
        self.folders += compiler.include_folders
        return [compiler.version, compiler.macros]

    def _describe_nvcc(self, program: str, flags: list[str]) -> object:
        if (command := (program, *flags)) not in self._dry_runs:
            added = " ".join(os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
            plain = self._check(self._without_folders([*flags, *shlex.split(added)]))
            run = nvcc.dry_run(program, flags)
            steps = [
                word.replace(run.toolkit, "") for step in run.steps for word in self._without_folders(step)
            ]
            self._dry_runs[command] = [plain, steps, run.files, self._describe_compiler(run.host_compiler)]
        return self._dry_runs[command]

    def _without_folders(self, arguments: Sequence[str]) -> list[str]:
        """Drop the options that say where to find a header, a library or the host's compiler."""
        rest = []
        words = iter(arguments)
        for word in words:
            if option := _FOLDER_OPTION.fullmatch(word):
                folder = option[2] or next(words)
                if option[1] != "-L":
                    self.folders.append(folder)
            elif option := _HOST_COMPILER_OPTION.fullmatch(word):
                _ = option[2] or next(words)
            else:
                rest.append(word)
        return rest

    def _check(self, flags: list[str]) -> list[str]:
        for flag in flags:
            names_file = re.search(r"[/@]|^-l", flag) and not flag.startswith("-D")
            if names_file and not _SHARED_LIBRARY.fullmatch(flag):
                raise PluginError(f"one of FlashInfer's modules is built with {flag}, which names a file.")
        return flags
