"""Has Inductor compile a graph for the GPU, and runs it. An argument names a variation."""

import json
import logging
import sys

import stand_in_gpu
import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.remote_cache import RemoteAutotuneCache, RemoteCacheBackend
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

SIZE = 1 << 20
launched_blocks, loads, in_own_backend = [], [], []


class OwnBackend(RemoteCacheBackend):
    def _get(self, key):
        return None

    def _put(self, key, data):
        in_own_backend.append(json.loads(data)["XBLOCK"])


def bench(kernel, launcher, *_, **__):
    if "interrupted" in sys.argv and len(stand_in_gpu.timed) == 3:
        raise SystemExit(9)
    if "cuda-error" in sys.argv and launcher.config.kwargs["XBLOCK"] == 256:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    time = stand_in_gpu.milliseconds(launcher.config.kwargs["XBLOCK"])
    return float("inf") if "unmeasured" in sys.argv else time


def run_and_record(kernel, *arguments, run=CachingAutotuner.run, **options):
    run(kernel, *arguments, **options)
    launched_blocks.extend(launcher.config.kwargs["XBLOCK"] for launcher in kernel.launchers)


def load_with_little_memory(*_):
    loads.append(None)
    if len(loads) == 1:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    return stand_in_gpu.LOADED_KERNEL


if "quiet" in sys.argv:
    logging.disable()  # Inductor logs a traceback for a config that fails to compile.
if "out-of-memory" in sys.argv:
    torch._C._StaticCudaLauncher._load_kernel = load_with_little_memory
if "own-backend" in sys.argv:
    config.autotune_remote_cache = True
    RemoteAutotuneCache.backend_override_cls = OwnBackend
config.autotune_local_cache = "no-local-cache" not in sys.argv
CachingAutotuner.bench, CachingAutotuner.run = bench, run_and_record
config.compile_threads = 2 if "workers" in sys.argv else 1
config.coordinate_descent_tuning = "descent" in sys.argv
if "workers" in sys.argv:
    AsyncCompile.warm_pool()
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()

with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    x = torch.empty(SIZE, device=stand_in_gpu.DEVICE)
    graph = make_fx(lambda x: (2 * x,))(x)
with V.set_fake_mode(mode), torch._guards.tracing(torch._guards.TracingContext(mode)):
    compiled = compile_fx_inner(graph, [x])
compiled([torch.zeros(SIZE)])
(block,) = launched_blocks
stand_in_gpu.report(
    block, from_graph_cache=bool(counters["inductor"]["fxgraph_cache_hit"]), in_own_backend=in_own_backend
)
