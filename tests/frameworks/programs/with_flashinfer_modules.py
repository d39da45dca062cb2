"""Gets tiny modules through FlashInfer's JIT. Each argument names a group of cases.

A module returns a number. The report has that for each case, and whether ninja ran a command for it. A case
that only looks for a module is stopped where it would build.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import spoiling
import torch
import tvm_ffi
from flashinfer import jit, version
from flashinfer.jit import core, cpp_ext, env

HOME = Path.home()
TOOLKIT = Path(os.environ["CUDA_HOME"])
NUMBER = os.environ.get("NUMBER", "1")
SOURCE = '#include "config.inc"\n#include <library.h>\nextern "C" int answer() { return CONFIG * LIBRARY; }\n'
KERNEL = "__global__ void fill(int* numbers) { *numbers = CONFIG; }\n"
ATTENTION = (*[torch.float16] * 3, 64, 64, 0, False, False)
(artifacts,) = (module for name, module in sys.modules.items() if name.endswith(".common.artifacts"))
report, builds = {}, []
run_ninja = core.run_ninja


class WouldBuildError(Exception):
    pass


def watched_ninja(folder, file, *arguments, **options):
    plan = subprocess.check_output(["ninja", "-n", "-f", file], cwd=folder, text=True)
    if "no work to do" not in plan:
        builds.append(file)
    run_ninja(folder, file, *arguments, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
        path.chmod(0o755)
    return path


def tiny(name, *, source=SOURCE, config=1, library=1, **options):
    """Return a module with a generated header, and one from a system folder, as FlashInfer's own are."""
    folder = env.FLASHINFER_GEN_SRC_DIR / name
    write(folder / "config.inc", f"#define CONFIG {config}\n")
    write(HOME / "libraries" / name / "library.h", f"#define LIBRARY {library}\n")
    is_cuda = name == "cuda"
    path = write(folder / ("tiny.cu" if is_cuda else "tiny.cpp"), source + KERNEL * is_cuda)
    for kind in ("extra_cflags", "extra_cuda_cflags"):
        options[kind] = ["-isystem", str(HOME / "libraries" / name), *options.get(kind, [])]
    return jit.gen_jit_spec(name, [path], **options)


def answer(spec):
    # FlashInfer registers a module's callbacks through this path, and from a new spec.
    (path,) = spec.get_library_paths()
    return ctypes.CDLL(path, os.RTLD_NOLOAD).answer()


def get(case, spec):
    builds.clear()
    spec.build_and_load()
    report[case] = {"output": answer(spec), "built": bool(builds)}


def look(case, name="cuda", *, variables=(), make=tiny, **options):
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(core, "run_ninja", side_effect=WouldBuildError),
    ):
        cpp_ext.get_cuda_path.cache_clear()
        report[case] = {"output": None, "built": True}
        with suppress(WouldBuildError):
            get(case, make(name, **options))
    cpp_ext.get_cuda_path.cache_clear()


def script(name, text):
    return str(write(HOME / "scripts" / name, f"#!/bin/sh\n{text}\n"))


def copy_of_toolkit(name, *changed):
    """Return a toolkit in another folder. nvcc finds its other files from its own path."""
    copy = shutil.copytree(TOOLKIT, HOME / name, symlinks=True, copy_function=os.symlink)
    for path in (copy / "bin" / program for program in ("nvcc", *changed)):
        path.unlink()
        shutil.copy(TOOLKIT / "bin" / path.name, path)
        with path.open("ab") as file:
            file.write(b"\0")
    return {"CUDA_HOME": str(copy)}


def embedding(content):
    return {"embedded_cubin_factory": lambda folder: {"image": write(folder / "image.cubin", content)}}


def plain():
    get("cpp", tiny("cpp"))


def cuda():
    get("cuda", tiny("cuda", needs_device_linking=True))


def spoil():
    with spoiling.spoiled_uploads(NUMBER == "1"):
        get("spoiled", tiny("spoiled"))
    share = artifacts.share

    def spoil_library(key, files, **options):
        share(key, files | {"module.so": b"spoiled"} if NUMBER == "1" else files, **options)

    with mock.patch.object(artifacts, "share", spoil_library):
        get("unloadable", tiny("unloadable"))


def several():
    specs = [tiny("one", config=3), tiny("other", config=int(NUMBER))]
    jit.build_jit_specs(specs)
    for spec in specs:
        spec.load()
        report[spec.name] = {
            "output": answer(spec),
            "built": spec.jit_library_path.is_relative_to(HOME / ".cache/flashinfer"),
        }
    builds.clear()
    tiny("direct").build(need_lock=True)
    tiny("direct").load()
    report["direct"] = {"output": answer(tiny("direct")), "built": bool(builds)}


def embedded():
    get("embedded", tiny("embedded", **embedding("first")))


def unkeyed():
    header = write(HOME.parent / "outside.h", f"#define OUTSIDE {NUMBER}\n")
    source = 'extern "C" int answer() { return OUTSIDE; }\n'
    get("outside header", tiny("outside", source=f'#include "{header}"\n{source}'))
    flags = write(HOME.parent / "flags", f"-DOUTSIDE={NUMBER}")
    get("file of flags", tiny("flags", source=source, extra_cflags=[f"@{flags}"]))
    # The first machine links an object that an earlier build has left.
    if NUMBER == "1":
        spec = tiny("resumed")
        spec.write_ninja()
        subprocess.run(["ninja", "--quiet", spec.get_object_paths()[0]], cwd=spec.build_dir, check=True)
    get("resumed", tiny("resumed"))


def changed():
    def look_cuda(case, extra_cuda_cflags=(), **variables):
        look(case, variables=variables, extra_cuda_cflags=list(extra_cuda_cflags), needs_device_linking=True)

    nvcc = TOOLKIT / "bin/nvcc"
    look_cuda("moved toolkit", **copy_of_toolkit("moved"))
    look_cuda("nvcc in a script", FLASHINFER_NVCC=script("nvcc", f'exec {nvcc} "$@"'))
    look_cuda("more threads", FLASHINFER_NVCC_THREADS="4", FLASHINFER_NVCC_LAUNCHER="ccache")
    look("moved compiler", "cpp", variables={"CXX": script("c++", 'exec c++ "$@"')})

    release = f'{nvcc} "$@" 2>&1 | sed s/VER_BUILD__=/VER_BUILD__=1/ >&2'
    look_cuda("other nvcc", FLASHINFER_NVCC=script("newer/nvcc", release))
    look_cuda("other ptxas", **copy_of_toolkit("patched", "ptxas"))
    look_cuda("other architecture", FLASHINFER_CUDA_ARCH_LIST="8.0")
    look_cuda("other flag", ["--fmad=false"])
    look_cuda("flag in a variable", NVCC_APPEND_FLAGS="--fmad=false")
    look_cuda("flag in a script", FLASHINFER_NVCC=script("flag/nvcc", f'exec {nvcc} --fmad=false "$@"'))
    look_cuda("other linker flag", FLASHINFER_EXTRA_LDFLAGS="-lm")
    other_compiler = script("other/g++", 'exec g++ -U__VERSION__ -D__VERSION__=1 -w "$@"')
    look_cuda("other compiler under nvcc", CC=other_compiler)
    look("other compiler", "cpp", variables={"CXX": other_compiler})
    with mock.patch.object(version, "__version__", "9.9"):
        look_cuda("other release")
    with mock.patch.object(tvm_ffi, "__version__", "9.9"):
        look_cuda("other tvm-ffi")
    look("other cubin", "embedded", **embedding("second"))
    for name in ("cuda", "cpp"):
        linking = {"needs_device_linking": name == "cuda"}
        look(f"other {name} source", name, source=f"{SOURCE}\n", **linking)
        look(f"other generated {name} header", name, config=2, **linking)
        look(f"other installed {name} header", name, library=2, **linking)
        hiding = write(HOME / "hiding/library.h", "#define LIBRARY 2\n")
        look(f"hidden {name} header", name, extra_include_paths=[hiding.parent], **linking)
    look_cuda("no nvcc", FLASHINFER_NVCC=str(HOME / "missing/nvcc"))


def prebuilt():
    library = HOME / "aot/cpp/cpp.so"
    library.parent.mkdir(parents=True)
    source = 'extern "C" int answer() { return 7; }'
    subprocess.run(["c++", "-shared", "-x", "c++", "-", "-o", library], input=source, text=True, check=True)
    with mock.patch.object(env, "FLASHINFER_AOT_DIR", HOME / "aot"):
        get("prebuilt", tiny("cpp"))


def ranks():
    spec, children = tiny("ranks"), []
    for _ in range(3):
        if (child := os.fork()) == 0:
            status = 2
            try:
                get("rank", spec)
                status = int(report["rank"]["built"])
            finally:
                os._exit(status)
        children.append(child)
    statuses = sorted(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children)
    report["ranks"] = {"output": statuses, "built": any(statuses)}


def attention():
    """Report the key of a real module, which would take half a minute to build."""
    with mock.patch.object(artifacts, "find", return_value=[]) as find:
        look("attention", make=lambda _: jit.gen_single_decode_module(*ATTENTION))
    report["attention"]["output"] = find.call_args.args[0]


core.run_ninja = watched_ninja
for group in sys.argv[1:]:
    globals()[group]()
print(json.dumps(report))
