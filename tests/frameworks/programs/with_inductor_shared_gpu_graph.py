"""Has AOTAutograd and Inductor compile two graphs for the GPU, the second as a bundled entry, and runs them.

Each graph has a kernel that is tuned, and one with a single config.
"""

import sys

import stand_in_gpu
import torch
from torch._dynamo.utils import counters
from torch._functorch import config as functorch_config
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import joint_graph
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

SIZE = 1 << 20
launched_blocks, reused = [], []


def run_and_record(kernel, *arguments, run=CachingAutotuner.run, **options):
    run(kernel, *arguments, **options)
    launched_blocks.extend(launcher.config.kwargs["XBLOCK"] for launcher in kernel.launchers)


def bench(kernel, launcher, *_, **__):
    return stand_in_gpu.milliseconds(launcher.config.kwargs["XBLOCK"])


def compile_graph(factor):
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        inputs = [torch.empty(size, device=stand_in_gpu.DEVICE) for size in (SIZE, 1)]
        graph = make_fx(lambda x, y: (factor * x, y + 1))(*inputs)
    counters.clear()
    with torch._guards.tracing(torch._guards.TracingContext(mode)):
        compiled = compile_fx(graph, inputs)
    reused.append(bool(counters["aot_autograd"]["autograd_cache_hit"]))
    return compiled


CachingAutotuner.bench, CachingAutotuner.run = bench, run_and_record
config.compile_threads = 1
config.pattern_matcher = False
joint_graph.lazy_init = lambda *_, **__: None  # Its patterns are traced on a real GPU.
for factor in (2, 3):
    with functorch_config.patch(bundled_autograd_cache=factor == 3):
        compile_graph(factor)(torch.zeros(SIZE), torch.zeros(1))
if "other-gpus" in sys.argv:
    properties = vars(torch.cuda.get_device_properties())
    for change in ({"multi_processor_count": 114}, {"major": 8}):
        other = type(torch.cuda.get_device_properties())(**properties | change)
        torch.cuda.get_device_properties = lambda *_, other=other: other
        torch._dynamo.device_interface.CudaInterface.get_device_properties = torch.cuda.get_device_properties
        torch._inductor.runtime.hints.DeviceProperties.create.cache_clear()
        compile_graph(2)
stand_in_gpu.report(launched_blocks, reused=reused)
