"""Saves and loads compiled graphs on the CPU, as vLLM does. Each argument is `save=FILE` or `load=FILE`."""

import json
import sys

import torch
import torch._inductor.lowering
from torch._inductor import CompiledArtifact, config, select_algorithm, standalone_compile
from torch.fx.experimental.proxy_tensor import make_fx

timed = []


def time_library_kernel(*_, **__):
    timed.append("library")
    return 1.0


# The library's kernel wins, so that there is no C++ to compile.
select_algorithm.ExternKernelCaller.benchmark = time_library_kernel
cpp_template = torch._inductor.codegen.cpp_template_kernel.CppTemplateCaller
cpp_template.precompile = lambda _: None
cpp_template.benchmark = lambda *_, **__: 2.0
config.max_autotune = True
config.compile_threads = 1
config.pattern_matcher = False  # Its patterns take seconds to load.
config.cpp.vec_isa_ok = True
config.cpp_cache_precompile_headers = False
torch.set_num_threads(1)
x = torch.ones(2, 32, 32)
for action, path in (argument.split("=") for argument in sys.argv[1:]):
    if action == "save":
        graph = make_fx(lambda x, y: (torch.bmm(x, y),))(x, x.clone())
        standalone_compile(graph, [x, x.clone()], dynamic_shapes="from_example_inputs").save(path=path)
    else:
        torch.testing.assert_close(CompiledArtifact.load(path=path)(x, x)[0], 32 * x)
print(json.dumps({"timed": timed}))
