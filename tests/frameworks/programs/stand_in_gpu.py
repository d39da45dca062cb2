"""A fake GPU. Kernels are really compiled for an H100, but a launch is only recorded.

STAND_IN_GPU is the model's name, and STAND_IN_FASTEST the block size that "runs" fastest on it.
STAND_IN_INDEX is the index of the current GPU, 0 or 1. STAND_IN_MEANWHILE is a command, as a JSON list,
that runs while the first config is being timed.
"""

import json
import math
import os
import subprocess
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver

INDEX = int(os.environ.get("STAND_IN_INDEX", "0"))
DEVICE = f"cuda:{INDEX}"
# These are a module, a function, and the numbers of registers and spills. PyTorch 2.11 returns no module.
LOADED_KERNEL = (1, 1, 32, 0) if torch.__version__ >= "2.12" else (1, 32, 0)
launches, launched_warps, timed = [], [], []
_started_cuda_in = []


def _properties(device=None):
    _started_cuda_in.append(os.getpid())
    if _started_cuda_in[0] != os.getpid():
        raise RuntimeError("CUDA cannot start again after a fork")  # A real GPU does the same.
    return SimpleNamespace(
        name=os.environ["STAND_IN_GPU"],
        major=9,
        minor=0,
        multi_processor_count=132,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        shared_memory_per_block_optin=232448,
        total_memory=80 << 30,
        warp_size=32,
    )


def milliseconds(block):
    if command := os.environ.pop("STAND_IN_MEANWHILE", None):
        subprocess.run(json.loads(command), check=True, stdout=subprocess.DEVNULL)
    timed.append(block)
    return 1.0 + abs(math.log2(block / int(os.environ["STAND_IN_FASTEST"])))


def report(chosen, **more):
    print(json.dumps({"timed": timed, "chosen": chosen, **more}))


class _Launcher:
    def __init__(self, source, metadata):
        self.constants = {source.fn.arg_names[place[0]]: value for place, value in source.constants.items()}
        self.warps = metadata.num_warps

    def __call__(self, *arguments):
        launched_warps.append(self.warps)
        launches.append(self.constants)


class _Driver(CudaDriver):
    launcher_cls = _Launcher
    utils = SimpleNamespace(
        load_binary=lambda *_: (1, 1, 32, 0, 1024),
        unload_module=lambda _: None,
        get_device_properties=lambda _: {"max_shared_mem": 232448, "multiprocessor_count": 132},
    )

    def __init__(self):
        pass

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return INDEX

    def get_current_stream(self, device):
        return 0


torch.cuda.is_available = lambda: True
torch.cuda.device_count = lambda: 2
torch.cuda.current_device = lambda: INDEX
torch.cuda.get_device_properties = _properties
torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda device: 0
for name in ("synchronize", "set_device", "set_rng_state"):
    setattr(torch.cuda, name, lambda *_: None)  # Dynamo needs a distinct function for each name.
torch.cuda.get_rng_state = lambda *_: torch.zeros(1)
torch.version.cuda = "13.0"
torch._subclasses.fake_tensor.init_gpu_context = lambda device: None
torch._C._cuda_getCurrentRawStream = lambda device: 0
torch._C._dynamo.guards._empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cpu
torch._C._StaticCudaLauncher = SimpleNamespace(
    _load_kernel=lambda *_: LOADED_KERNEL, _launch_kernel=lambda *_: None, _unload_kernel=lambda _: None
)
torch._C._FastCudaLauncher = lambda *_: lambda *_: None
triton.runtime.driver.set_active(_Driver())
