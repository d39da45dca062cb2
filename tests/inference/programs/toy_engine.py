"""Drives vLLM's own compilation code. vLLM's wheel is built for CUDA, so the CPU takes a few changes."""

import os

import torch
from vllm import platforms

if IS_CPU := os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
    # The real platform would turn vLLM's compiler off, and this pass needs operators that CUDA's library has.
    type(platforms.current_platform).check_and_update_config = classmethod(lambda *_: None)
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass

    FixFunctionalizationPass.__call__ = lambda *_: None

import toy_model
from vllm.compilation.counter import compilation_counter
from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context

DEVICE = "cpu" if IS_CPU else "cuda"


def configure(**inductor_settings):
    compilation = CompilationConfig(
        mode=3,
        backend="inductor",
        compile_sizes=[],
        cudagraph_mode="NONE",
        splitting_ops=["toy::attention"],
        inductor_compile_config=inductor_settings,
    )
    # The higher levels add passes that only a GPU has.
    return VllmConfig(compilation_config=compilation, optimization_level=0 if IS_CPU else 2)


@torch.inference_mode()
def start(config, **settings):
    """Build the model and run it once, as a worker does. Check its output against eager PyTorch's."""
    with set_current_vllm_config(config):
        model = toy_model.Toy(vllm_config=config, **settings).to(DEVICE)
    tokens = torch.linspace(-1, 1, 5 * toy_model.WIDTH, device=DEVICE).reshape(5, -1)
    with set_forward_context(None, config):
        output = model(tokens)
    torch.testing.assert_close(output, model.forward(tokens), atol=1e-3, rtol=1e-3)
    return {
        "compiles": compilation_counter.num_aot_compiles,
        "inductor_compiles": compilation_counter.num_inductor_compiles,
        "output": output.flatten().tolist(),
    }
