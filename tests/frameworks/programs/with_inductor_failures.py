"""Has Inductor choose a template for one matmul for each argument, which says how the fastest one fails."""

import logging
import os
import re
import sys
import warnings
from functools import partial

import stand_in_gpu
import torch
from torch._inductor import config, select_algorithm
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.select_algorithm import TritonTemplateCaller
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

# These can be sent to the subprocess.
TIMERS = {
    "cuda-error": partial(exec, "raise RuntimeError('CUDA error: CUBLAS_STATUS_EXECUTION_FAILED')", {}),
    "too-large": partial(exec, "raise RuntimeError('out of resource: shared memory')", {}),
    "infinite": partial(float, "inf"),
    "zero": partial(float, "0"),
    "crash": partial(os._exit, 1),
    "healthy": partial(float, "1"),
}


def offer(candidates):
    offered = [
        next(each for each in candidates if f"BLOCK_M={size}" in each.description) for size in (32, 64)
    ]
    offered[0].bmreq.benchmark, offered[1].bmreq.benchmark = TIMERS[failure], partial(float, "2")
    return offered


logging.disable()
warnings.simplefilter("ignore")
config.max_autotune = True
config.max_autotune_gemm_backends = "TRITON"
config.max_autotune_report_choices_stats = False
config.autotune_num_choices_displayed = 0
config.compile_threads = 1
config.fx_graph_cache = False
select_algorithm.add_preprocessing_fn(offer)
TritonTemplateCaller.precompile = lambda candidate: None
TritonTemplateCaller.benchmark = lambda candidate, *_, **__: candidate.bmreq.benchmark()
torch.randn = lambda size, dtype, device: torch.zeros(size, dtype=dtype)

chosen = {}
for number, case in enumerate(sys.argv[1:], start=1):
    failure, _, place = case.partition(":")
    config.autotune_in_subproc = place == "subprocess"
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        x, y = (
            torch.empty(64 * number, 64 * number, device=stand_in_gpu.DEVICE, dtype=torch.half) for _ in "xy"
        )
        graph = make_fx(lambda x, y: (x @ y,))(x, y)
    with V.set_fake_mode(mode), torch._guards.tracing(torch._guards.TracingContext(mode)):
        chosen[case] = int(
            re.search(r"BLOCK_M : tl.constexpr = (\d+)", compile_fx_inner(graph, [x, y]).source_code)[1]
        )
stand_in_gpu.report(chosen)
