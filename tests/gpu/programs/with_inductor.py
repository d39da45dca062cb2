"""Compiles a small model under `max-autotune`, and compares its output with eager PyTorch's."""

import re

import reporting
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import ExternKernelCaller, TritonTemplateCaller
from torch._inductor.utils import run_and_get_code
from torch.nn import functional

WIDTH = 1003  # Inductor considers padding a matmul of such a size.


def model(images, filters, weights):
    features = functional.conv2d(images, filters, padding=1).flatten(1)
    return functional.layer_norm(functional.gelu(features @ weights), [WIDTH])


for caller in (ExternKernelCaller, TritonTemplateCaller):
    reporting.count_calls(caller, "benchmark")
reporting.count_calls(CachingAutotuner, "bench")

torch.manual_seed(0)
inputs = [(torch.randn(shape) / 4).half() for shape in ((1024, 16, 8, 8), (16, 16, 3, 3), (1024, WIDTH))]
compiled = torch.compile(model, mode="max-autotune-no-cudagraphs")
output, sources = run_and_get_code(compiled, *map(reporting.to_gpu, inputs))
reporting.check_output(lambda: output, model(*(tensor.float() for tensor in inputs)))
reporting.report(re.findall(r"extern_kernels\.\w+|BLOCK_[MNK] *: tl.constexpr = \d+", "\n".join(sources)))
