"""Starts the toy once for each argument, which names what differs from the plain start."""

import os
import platform
import sys
from pathlib import Path

import quick_engine
import toy_layers
import toy_model
from torch._inductor import triton_bundler
from torch._inductor.output_code import CompiledFxGraph
from vllm.compilation.caching import VllmSerializableFunction

home = Path.home()


def plain(**settings):
    vllm_config = quick_engine.configure()
    # vLLM hashes a model's path in the same way.
    vllm_config.additional_config = {"model": str(home / settings.pop("model", "toy"))}
    return quick_engine.start(vllm_config, **settings)


def rejected():
    """Start another model. With DAMAGE, save a bundle that vLLM cannot load."""
    if "DAMAGE" in os.environ:
        save = VllmSerializableFunction.serialize_compile_artifacts
        VllmSerializableFunction.serialize_compile_artifacts = lambda function: save(function)[:100]
    return plain(model="rejected")


def probe(**settings):
    """Only look for a shared bundle, and compile nothing."""
    os.environ |= {"VLLM_FORCE_AOT_LOAD": "1", "VLLM_CACHE_ROOT": str(home / f"probe-{os.getpid()}")}
    return plain(**settings)


def with_edited(module):
    edited = home / f"edited-{os.getpid()}.py"
    edited.write_text(Path(module.__file__).read_text() + "# This is new.\n")
    module.__file__ = str(edited)
    return probe()


def other_release():
    (home / "more/flashinfer_cubin-1.0.dist-info").mkdir(parents=True, exist_ok=True)
    sys.path.append(str(home / "more"))
    return probe()


def other_python():
    platform.python_version = lambda: "3.11.0"
    return probe()


def other_cpu(start=probe):
    os.environ["ATEN_CPU_CAPABILITY"] = "default"
    return start()


def own_bundle_on_other_cpu():
    os.environ["VLLM_FORCE_AOT_LOAD"] = "1"
    return other_cpu(plain)


def other_variable():
    os.environ["VLLM_ENABLE_INDUCTOR_MAX_AUTOTUNE"] = "0"
    return probe()


def without_bundle():
    os.environ["VLLM_USE_MEGA_AOT_ARTIFACT"] = "0"
    return plain()


def bundle_a_binary(graph, _):
    """Do what a GPU's graph does. Loading it writes the file to Triton's folder."""
    binary = triton_bundler.TritonKernelArtifact("kernel.cubin", b"code")
    kernels = [triton_bundler.TritonKernelArtifacts("hash", 0, [binary])]
    graph._triton_bundle = triton_bundler.TritonBundle(kernels, [])


CompiledFxGraph.set_triton_bundle = bundle_a_binary
STEPS = {
    "plain": plain,
    "restart": plain,
    "probe": probe,
    "rejected": rejected,
    "without-bundle": without_bundle,
    "other-source": lambda: with_edited(toy_model),
    "other-traced-source": lambda: with_edited(toy_layers),
    "other-checkpoint": lambda: probe(scale=3.0),
    "other-model": lambda: probe(model="other"),
    "other-release": other_release,
    "other-python": other_python,
    "other-cpu": other_cpu,
    "other-variable": other_variable,
    "own-bundle-on-other-cpu": own_bundle_on_other_cpu,
}

for step in sys.argv[1:]:
    quick_engine.wait(quick_engine.fork(step, STEPS[step]))
