"""Has Inductor build C++, and reports each case's output with the commands that it ran.

The arguments name the groups of cases. NUMBER is written into the files that no key can hold.
"""

import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
import torch._inductor.compile_fx
from spoiling import spoiled_uploads
from torch._inductor import config, cpp_builder
from torch._inductor.codecache import CppCodeCache
from torch._inductor.utils import fresh_cache

SOURCE = """
#ifndef NUMBER
#define NUMBER 1
#endif
extern "C" int number() { return NUMBER; }
"""
commands, report = [], {}
folder = Path(tempfile.mkdtemp())


def note_command(event, arguments):
    # A query of the compiler has no output file, and a probe is loaded by `python -c`.
    if event == "subprocess.Popen" and ("-o" in arguments[1] or "cdll" in str(arguments[1])):
        commands.append(arguments[1])


def record(name, run):
    commands.clear()
    report[name] = {"output": run(), "commands": len(commands)}


def case(name, *changes, source=SOURCE, is_fresh=True, **options):
    with ExitStack() as stack:
        for change in (*changes, *([fresh_cache()] if is_fresh else [])):
            stack.enter_context(change)
        CppCodeCache.cache_clear()
        record(name, lambda: CppCodeCache.load(source, **options).number())


def variables(**values):
    return mock.patch.dict(os.environ, {name: str(value) for name, value in values.items()})


def write(name, text):
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def compiler(name, flags):
    return config.patch({"cpp.cxx": str(write(f"{name}/g++", f'#!/bin/sh\nexec g++ {flags} "$@"'))})


def run_model():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(16, 16).eval(), torch.randn(8, 16)
    options = {"freezing": True, "max_autotune": True, "max_autotune_gemm_backends": "CPP"}
    with torch.no_grad(), config.patch(options):
        output = torch.compile(model)(x)
        torch.testing.assert_close(output, model(x))
    return output.tolist()


sys.addaudithook(note_command)
cpp_builder.get_cpp_compiler()
if "model" in sys.argv:
    record("model", run_model)
if "plain" in sys.argv:
    case("plain", is_fresh=False)
    case("two files", source='extern "C" int number();\nint (*used)() = number;', optimized_code=SOURCE)
    with spoiled_uploads("spoil" in sys.argv):
        case("spoiled", source=SOURCE + "// This one is spoiled.")
if "unkeyed" in sys.argv:
    definition = f"#define NUMBER {os.environ['NUMBER']}\n"
    own = write("own/number.h", definition)
    standard = write("standard/features.h", definition + "#include_next <features.h>")
    case("own header", variables(CPATH=own.parent), source="#include <number.h>" + SOURCE)
    case("own folder", extra_flags=[f"-I{own.parent}", "-include", "number.h"])
    case("replaced header", variables(CPATH=standard.parent), source="#include <cstddef>" + SOURCE)
    case("static library", variables(LIBRARY_PATH=write("static/libgomp.a", "!<arch>\n").parent))
    case("caches disabled", config.patch(force_disable_caches=True))
if "changed" in sys.argv:
    harmless = write("cuda/cuda_only.h", "").parent
    case("harmless variables", variables(CPATH=harmless, LIBRARY_PATH=harmless))
    case("moved compiler", compiler("moved", ""))
    case("other source", source=SOURCE.replace("1", "2"))
    case("other flag", extra_flags=["-DNUMBER=2"])
    case("other setting", config.patch({"cpp.enable_unsafe_math_opt_flag": True}))
    case("other compiler", compiler("wrapper", "-DNUMBER=2"))
    case("other CPU", compiler("older", "-mno-bmi2"))
    case("other capability", variables(ATEN_CPU_CAPABILITY="default"))
    (toolchain,) = (module for name, module in sys.modules.items() if name.endswith(".cpp_toolchain"))
    (keys,) = (module for name, module in sys.modules.items() if name.endswith(".cpp_keys"))
    with mock.patch.object(torch.version, "git_version", "other"):
        toolchain._libraries.cache_clear()
        case("other PyTorch")
    toolchain._libraries.cache_clear()
    keys._hash_kernel_headers.cache_clear()
    case("patched header", mock.patch.object(keys, "_KERNEL_HEADERS", [write("vec/vec.h", "//").parent]))
print(json.dumps(report))
