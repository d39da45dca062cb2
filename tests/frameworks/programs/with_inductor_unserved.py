"""Runs `with_inductor.py` on a release that lacks a name, which compile workers have no use for."""

from importlib import import_module

import stand_in_gpu  # noqa: F401
from torch._inductor.fx_passes import pad_mm

del pad_mm.get_cached_base_mm_benchmark_time
import_module("with_inductor")
