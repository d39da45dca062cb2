"""Has Helion choose a kernel's config, with its default cache. A short search stands in for its long one."""

import dataclasses
import sys
from types import MappingProxyType

import stand_in_gpu
import torch
from torch._subclasses import FakeTensorMode

if sys.version_info < (3, 12):
    # Helion 1.6 does not import on Python 3.11, whose dataclasses refuse a mapping proxy for a default.
    field = dataclasses.field
    dataclasses.field = lambda **given: (
        field(default_factory=given["default"].copy)
        if isinstance(given.get("default"), MappingProxyType)
        else field(**given)
    )

import helion
import helion.language as hl
from helion.autotuner import LFBOTreeSearch


@helion.kernel
def double(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = 2 * x[tile]
    return out


@helion.kernel
def apply(x, function):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = function(x[tile])
    return out


def search(self, **_):
    return helion.Config(block_sizes=[min((512, 1024), key=stand_in_gpu.milliseconds)])


LFBOTreeSearch.autotune = search
with FakeTensorMode():
    x = torch.empty(4096, device=stand_in_gpu.DEVICE)
if __name__ == "__main__":
    kernel, arguments = (apply, [x, lambda value: 2 * value]) if "function" in sys.argv else (double, [x])
    (block,) = kernel.autotune(arguments, force="forced" in sys.argv).block_sizes
    stand_in_gpu.report(block)
