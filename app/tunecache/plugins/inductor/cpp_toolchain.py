"""Describes the tools with which Inductor builds C++ on this machine. No part names a path."""

import os
import platform
import re
from functools import cache
from pathlib import Path

import torch
from torch import _C
from torch._inductor import cpp_builder, exc

from ..common import c_compiler

TORCH_FOLDER = Path(torch.__file__).parent


def describe() -> dict[str, object]:
    """Return what Inductor's C++ depends on, besides its source, its flags and `host.describe`.

    This may raise an error. A machine that runs only GPU kernels need not have a compiler.
    """
    try:
        version, macros, _ = compiler()
    except exc.InvalidCxxCompiler:
        version = macros = ""
    return {
        "compiler": version,
        "macros": macros,
        # PyTorch reads the variable once, and Inductor reads it for each kernel.
        "capability": [torch.backends.cpu.get_cpu_capability(), os.environ.get("ATEN_CPU_CAPABILITY")],
        **_libraries(),
    }


def compiler() -> c_compiler.Compiler:
    native = "-mcpu=native" if platform.machine() == "ppc64le" else "-march=native"
    return c_compiler.describe(cpp_builder.get_cpp_compiler(), "c++", native, "-fopenmp")


@cache
def _libraries() -> dict[str, object]:
    """Return PyTorch's build, and the C++ library that this process has loaded."""
    version = torch.version
    loaded = re.findall(rb"/(libstdc\+\+\.so[.\d]*)", Path("/proc/self/maps").read_bytes())
    return {
        "torch": [str(torch.__version__), version.git_version, version.debug, _C._cxx_flags()],
        "libstdc++": sorted({name.decode() for name in loaded}),
    }
