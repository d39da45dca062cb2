"""Lets FlashInfer build and load its modules with the machine's CUDA toolkit, with or without a GPU."""

import os
import re
import shutil
import subprocess
from pathlib import Path


def has_tools():
    return all(map(shutil.which, ("nvcc", "ninja", "c++")))


def flashinfer_variables(scratch, *, has_gpu=False):
    """Return the environment. `scratch` gets an empty driver library, for a toolkit that has no stub."""
    # The nvcc on the path may be a script, so it is asked where it is.
    command = ["nvcc", "--dryrun", "-c", "-x", "cu", os.devnull]
    settings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    home = Path(re.search(r"_HERE_=(.*)", settings)[1]).parent
    folders = [os.path.normpath(folder) for folder in re.findall(r'"-L([^"]+)"', settings)]
    if not (has_gpu or (scratch / "libcuda.so").exists()):
        subprocess.run(["c++", "-shared", "-x", "c", os.devnull, "-o", scratch / "libcuda.so"], check=True)

    def extended(name, added):
        return {name: os.pathsep.join(filter(None, [*added, os.environ.get(name)]))}

    return {
        "CUDA_HOME": str(home),
        "FLASHINFER_NO_DOWNLOAD": "1",
        **({} if has_gpu else {"FLASHINFER_CUDA_ARCH_LIST": "9.0a"}),
        **extended("LIBRARY_PATH", [str(scratch), *folders]),
        **extended("LD_LIBRARY_PATH", [folder for folder in folders if not folder.endswith("stubs")]),
    }
