"""Compiles a small model under `max-autotune`, and compares its output with eager PyTorch's."""

import re

import reporting
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import ExternKernelCaller, TritonTemplateCaller
from torch._inductor.utils import run_and_get_code
from torch.nn import GELU, Conv2d, Flatten, LayerNorm, Linear, Sequential, Softmax

for caller in (ExternKernelCaller, TritonTemplateCaller):
    reporting.count_calls(caller, "benchmark")
reporting.count_calls(CachingAutotuner, "bench")

torch.manual_seed(0)
width = 2003  # Inductor considers padding a matmul of such a size.
model = Sequential(
    Conv2d(16, 32, 3, padding=1), Flatten(), Linear(2048, width), GELU(), LayerNorm(width),
    Linear(width, 512), Softmax(-1),
).to("cuda", torch.float16).eval()  # fmt: skip
images = torch.randn(4096, 16, 8, 8, device="cuda", dtype=torch.float16)
with torch.no_grad():
    output, sources = run_and_get_code(torch.compile(model, mode="max-autotune-no-cudagraphs"), images)
    torch.testing.assert_close(output, model(images), atol=1e-3, rtol=1e-2)
choices = re.findall(r"extern_kernels\.\w+|BLOCK_[MNK] *: tl.constexpr = \d+", "\n".join(sources))
reporting.report(choices)
