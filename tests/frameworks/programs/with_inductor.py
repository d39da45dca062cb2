"""Compiles and launches a kernel as the code that Inductor generates does. An argument names a variation."""

import os
import pickle
import sys
from pathlib import Path

import stand_in_gpu
import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.triton_bundler import TritonBundler

SOURCE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

@triton_heuristics.pointwise(
    size_hints={"x": 1 << 20},
    filename=__file__,
    triton_meta={
        "signature": {"x": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, 1024, 32),
        "constants": {},
        "configs": [{}],
    },
    inductor_meta=META,
)
@triton.jit
def double(x, xnumel, XBLOCK: tl.constexpr):
    places = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(x + places, 2 * tl.load(x + places, places < xnumel), places < xnumel)
"""

config.compile_threads = 2 if "workers" in sys.argv else 1
config.coordinate_descent_tuning = "descent" in sys.argv
CachingAutotuner.bench = lambda _, launcher, *__, **___: stand_in_gpu.milliseconds(
    launcher.config.kwargs["XBLOCK"]
)
meta = TritonKernel.inductor_meta_common() | {"grid_type": "Grid1D", "kernel_name": "double"}
if "workers" in sys.argv:
    AsyncCompile.warm_pool()
    AsyncCompile.wait_pool_ready()

# The part of Inductor's graph cache that holds compiled kernels, saved and loaded as it does.
graph = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "graph.pickle")
saving = "graph-cache" in sys.argv and not graph.exists()
if saving:
    TritonBundler.begin_compile()
elif graph.exists():
    TritonBundler.load_autotuners(pickle.loads(graph.read_bytes()))
kernel = AsyncCompile().triton("double", SOURCE.replace("META", repr(meta)))
if "workers" in sys.argv:
    kernel = kernel.result()
if saving:
    graph.write_bytes(pickle.dumps(TritonBundler.collect_static_autotuners()[0]))

kernel.run(torch.zeros(1 << 20), 1 << 20, stream=0)
(launcher,) = kernel.launchers
stand_in_gpu.report(launcher.config.kwargs["XBLOCK"])
