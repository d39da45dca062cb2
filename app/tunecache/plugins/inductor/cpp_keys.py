"""Builds the key of a C++ object.

Inductor's own name for it will not do. That hashes absolute paths, and the word `native` for the CPU.
"""

import hashlib
import re
import sysconfig
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..common import artifacts, c_compiler
from . import cpp_toolchain
from .cpp_toolchain import TORCH_FOLDER

_HEADERS = TORCH_FOLDER / "include"
# Kernels are made of the inline code in these folders, which can be patched without a new build of PyTorch.
_KERNEL_HEADERS = ("ATen/cpu", "c10/util", "torch/csrc/inductor", "torch/headeronly")
_OWN_LIBRARY = re.compile(r"-l(torch(_cpu|_python)?|c10|gomp)")


def key_of(builders: Sequence[Any]) -> artifacts.Key | None:
    """Return the key of the last builder's library, or None if it may depend on a file that no key holds."""
    c_compiler.check_variables(cpp_toolchain.compiler())
    targets = [builder.get_target_file_path() for builder in builders]
    commands = []
    for builder in builders:
        # Inductor writes a space after -D, and the compiler's name may be a path.
        _, *arguments = re.sub(r" -D +", " -D", builder.get_command_line()).split()
        commands.append([_without_path(argument, targets) for argument in arguments])
        if None in commands[-1]:
            return None
    parts = {"commands": commands, "toolchain": cpp_toolchain.describe(), "headers": _hash_kernel_headers()}
    return artifacts.key("inductor-object", name="C++ kernel", device="cpu", parts=parts)


def _without_path(argument: str, targets: list[str]) -> object:
    """Return what a compiler's argument means on every machine, or None if that is not known."""
    if argument in targets:
        return ["target", targets.index(argument)]
    if argument.endswith(".cpp") and not argument.startswith("-"):
        source = Path(argument).read_text()
        headers = c_compiler.hash_headers(source, [c_compiler.python_headers(), _HEADERS])
        return None if headers is None else [source, headers]
    if argument.startswith(("-I", "-L")):
        name = _name_own_folder(argument[2:].strip("'"))
        return name and [argument[:2], name]
    is_plain = argument == "-o" or _OWN_LIBRARY.fullmatch(argument) or c_compiler.are_plain([argument])
    return argument if is_plain else None


@cache
def _name_own_folder(path: str) -> str | None:
    folders = {
        "python headers": c_compiler.python_headers(),
        "python scheme": Path(sysconfig.get_path("include")),
        "python libraries": Path(sysconfig.get_config_var("LIBDIR") or "/usr/lib"),
        "torch headers": _HEADERS,
        "torch API": _HEADERS / "torch/csrc/api/include",
        "torch libraries": TORCH_FOLDER / "lib",
    }
    return next((name for name, own in folders.items() if own.resolve() == Path(path).resolve()), None)


@cache
def _hash_kernel_headers() -> str:
    digest = hashlib.sha256()
    for folder in _KERNEL_HEADERS:
        for path in sorted(map(str, (_HEADERS / folder).rglob("*.h"))):
            digest.update(Path(path).read_bytes())
    return digest.hexdigest()
