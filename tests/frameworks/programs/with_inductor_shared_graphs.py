"""Compiles and runs small graphs on the CPU. Each argument names a step.

The report has, for each step, the compilers that ran and the outputs. Only `pointwise` has any C++ to build.
"""

import json
import os
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch._inductor.lowering
from torch._functorch import aot_autograd
from torch._functorch import config as functorch_config
from torch._inductor import (
    CompiledArtifact,
    compile_fx,
    config,
    config_comms,
    select_algorithm,
    standalone_compile,
)
from torch._inductor.fx_passes import joint_graph
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.distributed.fake_pg import FakeStore

ran = []


def record(owner, method, name):
    original = getattr(owner, method)
    setattr(owner, method, lambda *arguments, **options: ran.append(name) or original(*arguments, **options))


record(aot_autograd, "create_aot_state", "autograd")
record(compile_fx, "fx_codegen_and_compile", "inductor")
# The library's kernel wins, so that no template is built.
select_algorithm.ExternKernelCaller.benchmark = lambda *_, **__: ran.append("tuner") or 1.0
cpp_template = torch._inductor.codegen.cpp_template_kernel.CppTemplateCaller
cpp_template.precompile = lambda _: None
cpp_template.benchmark = lambda *_, **__: 2.0
config.compile_threads = 1
config.pattern_matcher = False
joint_graph.lazy_init = lambda *_, **__: None  # Its patterns take seconds to load.
config.cpp.vec_isa_ok = False  # The headers for vector instructions take seconds to compile.
config.cpp_cache_precompile_headers = False
torch.set_num_threads(1)


def numbers(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)), **options)


def square(x):
    return torch.bmm(x, x)


def infer(size=2, function=square, dtype=None, **options):
    x = numbers(2, size, size, dtype=dtype)
    result = torch.compile(function, **options)(x)
    torch.testing.assert_close(result, function(x))
    return result


def train(size):
    x, weight = numbers(size, 3), numbers(3, 4, requires_grad=True)
    result = torch.compile(lambda x, weight: x @ weight)(x, weight)
    result.backward(torch.ones_like(result))
    torch.testing.assert_close(weight.grad, x.T @ torch.ones_like(result))
    return weight.grad


def branch(x):
    return square(x) if x.shape[1] > 8 else torch.bmm(x, x)  # Only the guards tell the two graphs apart.


def save_and_load(size):
    """Save a compiled graph as vLLM does, and load it with empty caches."""
    x = numbers(2, size, size)
    compiled = standalone_compile(
        make_fx(lambda x: (square(x),))(x), [x], dynamic_shapes="from_example_inputs"
    )
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=folder):
        compiled.save(path=f"{folder}/saved")
        return CompiledArtifact.load(path=f"{folder}/saved")(x)[0]


def custom_gradient():
    """Train through an operator whose gradient differs between machines, although its name does not."""
    factor = float(os.environ.get("GRADIENT", "1"))

    @torch.library.custom_op("example::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        return factor * x

    scale.register_fake(lambda x, factor: torch.empty_like(x))
    scale.register_autograd(lambda _, gradient: (scale(gradient, factor), None))
    x = numbers(2, requires_grad=True)
    torch.compile(lambda x: scale(x, 1.0))(x).backward(torch.ones(2))
    return x.grad


@contextmanager
def damaging(damage):
    """With DAMAGE set, upload something else than what was compiled."""
    (plugin,) = (module for name, module in sys.modules.items() if name.endswith("inductor.shared_graphs"))
    pickled = plugin._pickled
    with patch.object(
        plugin, "_pickled", lambda built: damage(pickled(built)) if "DAMAGE" in os.environ else pickled(built)
    ):
        yield


@contextmanager
def threads(count):
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(1)


@contextmanager
def other_compiler():
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "g++")).write_text('#!/bin/sh\nexec g++ -DOTHER_RELEASE "$@"\n')
        script.chmod(0o755)
        with patch("torch._inductor.cpp_builder.get_cpp_compiler", lambda: str(script)):
            yield


@contextmanager
def rank(number, **settings):
    torch.distributed.init_process_group("fake", rank=number, world_size=2, store=FakeStore())
    with config_comms.patch(settings):
        yield
    torch.distributed.destroy_process_group()


def within(context, step=infer):
    with context:
        return step()


STEPS = {
    "plain": infer,
    "pointwise": partial(infer, function=lambda x: 2 * x + 1),
    "train": partial(train, 5),
    "bundled": lambda: within(functorch_config.patch(bundled_autograd_cache=True), partial(train, 6)),
    "small": partial(infer, 4, branch, dynamic=True),
    "large": partial(infer, 12, branch, dynamic=True),
    "saved": partial(save_and_load, 3),
    "custom": custom_gradient,
    "tuned": lambda: within(config.patch(max_autotune=True), partial(infer, 32)),
    "tuned-bundled": lambda: within(
        config.patch(max_autotune=True),
        lambda: within(functorch_config.patch(bundled_autograd_cache=True), partial(infer, 64)),
    ),
    "cut-off": lambda: within(damaging(lambda content: content[:100]), partial(infer, 5)),
    "unloadable": lambda: within(
        damaging(lambda content: content.replace(b"import torch", b"import tarch")), partial(save_and_load, 6)
    ),
    "collective": lambda: within(
        rank(0, runtime_estimations_align_across_all_distributed_ranks=True), partial(infer, 7)
    ),
    "ranked": lambda: within(rank(int(os.environ.get("NUMBER_OF_RANK", "0"))), custom_gradient),
    # Each of these compiles the graph of `plain` with one difference.
    "capability": lambda: within(patch.dict(os.environ, ATEN_CPU_CAPABILITY="default")),
    "threads": lambda: within(threads(2)),
    "compiler": lambda: within(other_compiler()),
    "attention": lambda: within(sdpa_kernel(SDPBackend.MATH)),
    "onednn": lambda: within(patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2")),
    "variable": lambda: within(patch.dict(os.environ, TORCHINDUCTOR_PATTERN_MATCH_BACKEND="other")),
    # Autocast leaves doubles alone, so these have no cast to build.
    "bfloat16": lambda: within(torch.autocast("cpu", torch.bfloat16), partial(infer, dtype=torch.float64)),
    "float16": lambda: within(torch.autocast("cpu", torch.float16), partial(infer, dtype=torch.float64)),
}
report = {}
for step in sys.argv[1:]:
    torch._dynamo.reset()
    ran.clear()
    output = STEPS[step]()
    report[step] = {"ran": " ".join(ran), "output": output.flatten()[:16].tolist()}
print(json.dumps(report))
