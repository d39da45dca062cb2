"""Launches a real kernel of flash-linear-attention, and one of Liger."""

import stand_in_gpu
import torch
import triton


def bench(launch, quantiles):
    launch()
    return [stand_in_gpu.milliseconds(stand_in_gpu.launched_warps[-1])] * len(quantiles)


triton.runtime.driver.active.get_benchmarker = lambda: bench
torch.cuda.get_device_name = lambda *_: "NVIDIA H100"
torch.cuda.get_device_capability = lambda *_: (9, 0)

from fla.ops.utils import cumsum  # noqa: E402 - The libraries examine the GPU as they are imported.
from liger_kernel.ops import dyt  # noqa: E402

cumsum.chunk_local_cumsum_scalar(torch.zeros(1, 128, 4), chunk_size=64)
dyt.liger_dyt_fwd(torch.zeros(4, 1024), torch.zeros(1), torch.zeros(1024), None)
stand_in_gpu.report(
    [
        cumsum.chunk_local_cumsum_scalar_kernel.fn.best_config.num_warps,
        dyt._dyt_fwd_kernel.best_config.num_warps,
    ]
)
