"""Makes the toy's compile quick, and gives it one tuning choice. Each start can have a process of its own."""

import json
import os
import sys
import traceback
from pathlib import Path

import torch
import toy_engine
from torch._inductor import config, select_algorithm
from torch._inductor.codegen.cpp_template_kernel import CppTemplateCaller
from torch._inductor.fx_passes import joint_graph
from vllm.compilation import backends  # noqa: F401

timed = []
# The library's kernel wins, so that no template is built.
select_algorithm.ExternKernelCaller.benchmark = lambda *_, **__: timed.append("inductor") or 1.0
CppTemplateCaller.precompile = lambda _: None
CppTemplateCaller.benchmark = lambda *_, **__: 2.0
# The patterns, and the headers for vector instructions, take seconds to load.
joint_graph.lazy_init = lambda *_, **__: None
for setting in ("pattern_matcher", "cpp.vec_isa_ok", "cpp_cache_precompile_headers"):
    config._config[setting].default = False  # An assignment would not reach the threads in which vLLM loads.
torch.set_num_threads(1)


def configure():
    return toy_engine.configure(max_autotune=True)


def start(vllm_config=None, **settings):
    try:
        report = toy_engine.start(vllm_config or configure(), **settings)
    except FileNotFoundError:
        if os.environ.get("VLLM_FORCE_AOT_LOAD") != "1":
            raise
        return {"did": "miss"}
    did = "compile" if report["compiles"] or report["inductor_compiles"] else "load"
    return {"did": did, "timed": sorted(set(timed)), "output": report["output"]}


def report(name, fields):
    Path.home().joinpath("reports", f"{name}.json").write_text(json.dumps(fields))


def fork(name, work):
    """vLLM forks its workers too, by default. This saves importing it again."""
    if child := os.fork():
        return child
    try:
        report(name, work())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait(*children):
    if any([os.waitpid(child, 0)[1] for child in children]):  # noqa: C419
        sys.exit(1)
