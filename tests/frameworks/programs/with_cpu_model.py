"""Compiles a small model on the CPU under `max-autotune`. Nothing is replaced: the timings are real."""

import json

import precompiling
import torch
from torch._inductor import config, select_algorithm
from torch._inductor.codegen.cpp_template_kernel import CppTemplateCaller

timed, compiled, chosen = [], [], []


def watch(owner, method, log):
    original = getattr(owner, method)

    def watched(candidate, *arguments, **options):
        log.append(type(candidate).__name__)
        return original(candidate, *arguments, **options)

    setattr(owner, method, watched)


for caller in (CppTemplateCaller, select_algorithm.ExternKernelCaller):
    watch(caller, "benchmark", timed)
    watch(caller, "output_node", chosen)
watch(CppTemplateCaller, "precompile", compiled)
precompiling.turn_on()

config.freezing = True
config.compile_threads = 1
config.cpp.vec_isa_ok = True  # Trying the compiler on each instruction set would take half a minute.
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).eval()
x = torch.randn(16, 64)
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, mode="max-autotune")(x), model(x))
print(json.dumps({"timed": timed, "compiled": compiled, "chosen": chosen}))
