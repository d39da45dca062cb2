"""Has Triton compile for a GPU, and reports each case's output and whether it was built.

The arguments name the groups of cases. NUMBER is written into the files that no key can hold.
"""

import hashlib
import json
import os
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from unittest import mock

import triton
import triton.language as tl
from spoiling import spoiled_uploads
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia
from triton.runtime import build

MODULE = """
#include <Python.h>
#ifndef NUMBER
#define NUMBER 1
#endif
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "helper", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_helper(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "number", NUMBER);
    return module;
}
"""
DTYPE = tl.float32
settings = ModuleType("settings")
settings.SCALE = tl.constexpr(2)
commands, report = [], {}
folder = Path(tempfile.mkdtemp())


def scale(x, BLOCK: tl.constexpr):
    places = x + tl.arange(0, BLOCK)
    tl.store(places, settings.SCALE * tl.load(places).to(DTYPE))


def note_command(event, arguments):
    if event == "subprocess.Popen" and "-o" in arguments[1]:
        commands.append(arguments[1])


def kernel(block=64, arch=90, **options):
    source = triton.compiler.ASTSource(
        triton.jit(scale), {"x": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": block}
    )
    compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    # The rest names the file in which the kernel was first compiled.
    instructions = re.split(r"\.file\s", re.sub(r"//.*", "", compiled.asm["ptx"]))[0]
    return hashlib.sha256(instructions.encode()).hexdigest()


def module(source=MODULE, **options):
    return build.compile_module_from_src(source, "helper", **options).number


def case(name, run, *changes, is_fresh=True, **options):
    with ExitStack() as stack:
        for change in (*changes, *([variables(TRITON_CACHE_DIR=tempfile.mkdtemp())] if is_fresh else [])):
            stack.enter_context(change)
        getattr(getattr(build, "_find_compiler", None), "cache_clear", list)()
        commands.clear()
        report[name] = {"output": run(**options), "commands": len(commands)}


def variables(**values):
    return mock.patch.dict(os.environ, {name: str(value) for name, value in values.items()})


def write(name, text):
    (path := folder / name).write_text(text)
    path.chmod(0o755)
    return path


sys.addaudithook(note_command)
if "plain" in sys.argv:
    case("kernel", kernel, is_fresh=False)
    case("module", module, is_fresh=False)
    manager = variables(
        TRITON_CACHE_MANAGER="triton.runtime.cache:RemoteCacheManager",
        TRITON_REMOTE_CACHE_BACKEND="with_triton_remote:Folder",
        REMOTE_FOLDER=Path.home() / "own/remote",
    )
    case("user's manager", kernel, manager, block=16)
    with spoiled_uploads("spoil" in sys.argv):
        case("spoiled kernel", kernel, block=32)
        case("spoiled module", module, source=MODULE + "// This one is spoiled.")
if "unkeyed" in sys.argv:
    header = write("number.h", f"#define NUMBER {os.environ['NUMBER']}\n")
    case("own header", module, variables(CPATH=folder), source=f"#include <{header.name}>" + MODULE)
    case("own folder", module, include_dirs=[str(folder)], ccflags=["-include", header.name])
    case("always compile", kernel, variables(TRITON_ALWAYS_COMPILE=1))
if "changed" in sys.argv:
    case("other constant", kernel, block=128)
    case("other option", kernel, num_warps=2)
    case("other GPU", kernel, arch=80)
    case("other global", kernel, mock.patch.dict(globals(), DTYPE=tl.float16))
    case("other attribute", kernel, mock.patch.object(settings, "SCALE", tl.constexpr(3)))
    case("other switch", kernel, mock.patch.dict(vars(triton.knobs.nvidia), disable_ptxas_opt=True))
    case("other library", kernel, extern_libs={"other": str(write("other.bc", "never linked"))})
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo release 12.4 || exec {nvidia.get_ptxas(90).path} "$@"'
    ptxas = write("ptxas", script)
    case("other assembler", kernel, variables(TRITON_PTXAS_PATH=ptxas, TRITON_PTXAS_BLACKWELL_PATH=ptxas))
    case("other source", module, source=MODULE.replace("NUMBER 1", "NUMBER 2"))
    case("other flag", module, ccflags=["-DNUMBER=2"])
    case("other compiler", module, variables(CC=write("cc", '#!/bin/sh\nexec gcc -DNUMBER=2 "$@"')))
print(json.dumps(report))
