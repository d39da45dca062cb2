"""Runs one of the programs in `programs/`, unchanged, on the simulated GPU.

    python simulate.py programs/with_triton.py

Kernels are really compiled for an H100. Their timings are made up, and their output is not checked.
"""

import inspect
import os
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

TESTS = Path(__file__).parents[1]
H100 = "NVIDIA H100 80GB HBM3"


def simulate_jax():
    import oracle

    jax = oracle.load_jax(write=True)
    from jax._src import compiler

    def compile_unseen(backend, computation, executable_devices, compile_options, host_callbacks, **_):
        compile_module = inspect.unwrap(compiler.backend_compile_and_load)
        return compile_module(backend, computation, executable_devices, compile_options, host_callbacks)

    oracle.stand_in_for_loading(compile_unseen)
    device = oracle.absent_gpu()
    jax.devices = lambda: [device]
    jax.stages.Compiled.__call__ = lambda *_: (0.0, None)


def stand_in():
    """Replace the GPU for PyTorch, and return the stand-in and the programs' helper module."""
    os.environ["STAND_IN_GPU"] = H100
    stand_in_gpu, reporting = import_module("stand_in_gpu"), import_module("reporting")
    reporting.to_gpu = lambda tensor: tensor
    reporting.check_output = lambda compute, expected: None
    return stand_in_gpu, reporting


def simulate_triton():
    stand_in_gpu, _ = stand_in()
    import triton

    def bench(launch, quantiles):
        launch()
        return [stand_in_gpu.milliseconds(stand_in_gpu.launches[-1]["BLOCK"])] * len(quantiles)

    triton.runtime.driver.active.get_benchmarker = lambda: bench


def simulate_inductor():
    stand_in_gpu, _ = stand_in()
    import torch
    from torch._inductor import config, list_mode_options, select_algorithm
    from torch._inductor.compile_fx import compile_fx_inner
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.virtualized import V
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def compile_without_dynamo(function, mode):
        def run(*tensors):
            with FakeTensorMode(shape_env=ShapeEnv()) as fake_mode:
                fakes = [torch.empty(t.shape, dtype=t.dtype, device=stand_in_gpu.DEVICE) for t in tensors]
                graph = make_fx(lambda *inputs: (function(*inputs),), select_decomp_table())(*fakes)
            tracing = torch._guards.tracing(torch._guards.TracingContext(fake_mode))
            with config.patch(list_mode_options(mode)), V.set_fake_mode(fake_mode), tracing:
                compiled = compile_fx_inner(graph, fakes)
            return compiled(list(tensors))[0]

        return run

    def block_of(candidate):
        return int(re.search(r"BLOCK_M=(\d+)", candidate.description)[1])

    def two_smallest(candidates):
        templates = [one for one in candidates if isinstance(one, select_algorithm.TritonTemplateCaller)]
        by_block = {block_of(template): template for template in reversed(templates)}
        return [by_block[block] for block in sorted(by_block)[:2]]

    torch.compile = compile_without_dynamo
    config.compile_threads = 1
    config.benchmark_epilogue_fusion = False  # This would allocate its inputs on the GPU.
    select_algorithm.add_preprocessing_fn(two_smallest)
    select_algorithm.TritonTemplateCaller.precompile = lambda candidate: None
    select_algorithm.TritonTemplateCaller.benchmark = lambda candidate, *_, **__: stand_in_gpu.milliseconds(
        block_of(candidate)
    )
    # This keeps coordinate descent away from large blocks, which take minutes to compile.
    CachingAutotuner.bench = lambda kernel, launcher, *_, **__: stand_in_gpu.milliseconds(
        32 * launcher.config.kwargs.get("XBLOCK", 1)
    )
    random = torch.randn
    torch.randn = lambda *size, device=None, **options: random(*size, **options)  # For a candidate's inputs.


def simulate_helion():
    stand_in_gpu, reporting = stand_in()
    import torch

    helion = import_module("importable_helion").helion
    from helion.autotuner.base_search import BaseSearch

    def to_fake_gpu(tensor):
        with torch._subclasses.FakeTensorMode():
            return torch.empty(tensor.shape, device=stand_in_gpu.DEVICE)

    reporting.to_gpu = to_fake_gpu
    BaseSearch.autotune = lambda search, **_: helion.Config(
        block_sizes=[min((32, 64), key=stand_in_gpu.milliseconds)] * 2
    )


def simulate_flashinfer():
    stand_in()
    import torch
    from flashinfer.autotuner import AutoTuner

    def profile(self, runner, inputs, tactic, tuning_config, input_tensor_batches=None, **kwargs):
        import stand_in_gpu  # This runs with FlashInfer's globals.

        runner(inputs, tactic=tactic)
        return stand_in_gpu.milliseconds(16 * max(tactic, 1))

    # The plugin has wrapped the method already.
    inspect.unwrap(AutoTuner._profile_single_kernel).__code__ = profile.__code__
    torch.cuda.is_current_stream_capturing = lambda: False


program = Path(sys.argv[1])
sys.path[:1] = map(str, (program.parent, TESTS / "frameworks/programs", TESTS / "xla"))
globals()[program.stem.replace("with_", "simulate_")]()
runpy.run_path(str(program), run_name="__main__")
