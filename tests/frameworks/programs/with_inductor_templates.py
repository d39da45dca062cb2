"""Has Inductor decide on padding and choose a matmul template for the GPU. An argument names a variation."""

import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import precompiling
import stand_in_gpu
import torch
from torch._dynamo.utils import counters
from torch._inductor import config, select_algorithm
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.fx_passes import pad_mm
from torch._inductor.select_algorithm import TritonTemplateCaller
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

BLOCKS = (32, 64)
padding_times = [2.0, 1.0] if "padding-wins" in sys.argv else [1.0, 2.0]
padding_timed, compiled_blocks = [], []


def block_of(candidate):
    return int(re.search(r"BLOCK_M=(\d+)", candidate.description)[1])


def compile_candidate(candidate):
    compiled_blocks.append(block_of(candidate))
    fail_if_too_large(candidate)


def fail_if_too_large(candidate):
    if block_of(candidate) == 32 and "too-large" in sys.argv:
        raise torch.cuda.OutOfMemoryError("out of resource: triton_mm")


def time_candidate(candidate, *_, **__):
    fail_if_too_large(candidate)
    if block_of(candidate) == 32 and "out-of-memory" in sys.argv:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    return stand_in_gpu.milliseconds(block_of(candidate))


def time_padding(*_, **__):
    padding_timed.append(None)
    return padding_times[len(padding_timed) - 1]


def one_candidate_per_block(candidates):
    return [next(candidate for candidate in candidates if block_of(candidate) == block) for block in BLOCKS]


def compile_empty_graph():
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        x = torch.empty(1, device=stand_in_gpu.DEVICE)
        graph = make_fx(lambda x: (torch.empty_like(x),))(x)
    with V.set_fake_mode(mode), torch._guards.tracing(torch._guards.TracingContext(mode)):
        compile_fx_inner(graph, [x])


logging.disable()  # Inductor logs a traceback for a candidate that fails.
config.max_autotune = True
config.max_autotune_gemm_backends = "TRITON"
config.compile_threads = 1
select_algorithm.add_preprocessing_fn(one_candidate_per_block)
TritonTemplateCaller.precompile = compile_candidate
TritonTemplateCaller.benchmark = time_candidate
precompiling.turn_on()
pad_mm.get_do_bench = lambda *_: time_padding
pad_mm.is_mm_compute_bound = lambda *_: True
torch.randn = lambda size, dtype, device: torch.zeros(size, dtype=dtype)
if "tf32" in sys.argv:
    torch.set_float32_matmul_precision("high")

with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    x, y = (
        torch.empty(shape, device=stand_in_gpu.DEVICE, dtype=torch.half) for shape in ((256, 255), (255, 256))
    )
    graph = make_fx(lambda x, y: (x @ y, x) if "other-graph" in sys.argv else (x @ y,))(x, y)
# The pass that finds matmuls to pad needs a real GPU, so this is what it would have found.
mat1, mat2, product, _ = graph.graph.nodes
match = SimpleNamespace(kwargs={"mat1": mat1, "mat2": mat2}, output_node=lambda: product)
with V.set_fake_mode(mode), torch._guards.tracing(torch._guards.TracingContext(mode)):
    padded = getattr(pad_mm, "should_pad_bench", pad_mm.should_pad)(match, x, y, torch.ops.aten.mm)
    if "other-thread" in sys.argv:
        ThreadPoolExecutor().submit(compile_empty_graph).result()
    compiled = compile_fx_inner(graph, [x, y])
block = int(re.search(r"BLOCK_M : tl.constexpr = (\d+)", compiled.source_code)[1])
stand_in_gpu.report(
    block,
    compiled=sorted(compiled_blocks),
    padded=padded,
    padding_timed=len(padding_timed),
    from_graph_cache=bool(counters["inductor"]["fxgraph_cache_hit"]),
)
