"""Has Inductor decide by timing whether to fuse an epilogue, and whether to combine two kernels.

With `failing`, the GPU has no memory to launch one kernel, or to copy the inputs of another.
"""

import logging
import re
import sys

import stand_in_gpu
import torch
import torch._dynamo.testing
from torch._dynamo.utils import counters
from torch._inductor import config, select_algorithm
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import TritonTemplateCaller
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

FUSED_MILLISECONDS = 1.0 if "fusion-wins" in sys.argv else 9.0
launched, timed = [], []


def launch(kernel, *_, run=CachingAutotuner.run, **options):
    is_fused = "tl.dot" in kernel.fn.src or "combo_grid_meta" in kernel.inductor_meta
    if "tl.dot" in kernel.fn.src and "failing" in sys.argv:
        raise RuntimeError("Triton Error [CUDA]: out of memory")
    launched.append(FUSED_MILLISECONDS if is_fused else 2.0)
    run(kernel, *_, **options)


def copy_inputs(kernel, *arguments, clone=CachingAutotuner.clone_args):
    if "math.cos" in kernel.fn.src and "failing" in sys.argv:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    return clone(kernel, *arguments)


def time_launch(function, **_):
    launched.clear()
    function()
    timed.extend(launched)
    return sum(launched)


def one_candidate_per_block(candidates):
    return [next(each for each in candidates if f"BLOCK_M={size}" in each.description) for size in (32, 64)]


def compile_graph(function, **settings):
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        inputs = [torch.empty(64, 64, device=stand_in_gpu.DEVICE, dtype=torch.half) for _ in range(2)]
        graph = make_fx(function)(*inputs)
    with (
        config.patch(settings),
        V.set_fake_mode(mode),
        torch._guards.tracing(torch._guards.TracingContext(mode)),
    ):
        code = compile_fx_inner(graph, inputs).source_code
    return len(set(re.findall(r"\b(triton_\w+_fused\w*)\.run\(", code)))


logging.disable()
config.compile_threads = 1
select_algorithm.add_preprocessing_fn(one_candidate_per_block)
TritonTemplateCaller.precompile = lambda candidate: None
TritonTemplateCaller.benchmark = lambda candidate, *_, **__: 1.0 + ("BLOCK_M=64" in candidate.description)
CachingAutotuner.run = launch
CachingAutotuner.clone_args = copy_inputs
CachingAutotuner.bench = lambda _, launcher, *__, **___: float(launcher.config.num_warps)
benchmarker.benchmark = time_launch
torch.accelerator.empty_cache = lambda: None
torch.randn = lambda size, dtype, device: torch.zeros(size, dtype=dtype)

kernels = {
    "epilogue": compile_graph(
        lambda x, y: ((x @ y).relu(),), max_autotune=True, max_autotune_gemm_backends="TRITON"
    ),
    # The inputs stay alive, since Inductor combines no kernels if that takes more memory.
    "combo": compile_graph(
        lambda x, y: (x.sin(), y.cos(), x, y), combo_kernels=True, benchmark_combo_kernel=True
    ),
}
if hasattr(config, "combo_kernel_compile_time_autotune"):  # This builds each kernel's config into the graph.
    compile_graph(
        lambda x, y: (x.exp(), y.abs(), x, y),
        combo_kernels=True,
        combo_kernel_per_subkernel_blocks=True,
        combo_kernel_compile_time_autotune=True,
    )
stand_in_gpu.timed[:] = timed
stand_in_gpu.report(kernels, from_graph_cache=counters["inductor"]["fxgraph_cache_hit"])
