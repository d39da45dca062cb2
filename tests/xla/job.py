"""A long-running JAX job for a GPU that is not there. It takes one step for each line of its input.

Each step prints one line of JSON:

    compile NAME...    Compile programs: a name from `oracle.py`, or the sizes of matmuls, as in 1 or 1+3.
                       It prints the number of hits and of failed compiles.
    obtain NAME...     Like `compile`, but an executable may be loaded from a cache. It prints which were.
    exec CODE          Run Python, such as a script's assignment to XLA_FLAGS.
    join PORT RANK     Become one of two ranks.
    leave              Shut down JAX's backend and coordination client, and print if each is still held.
    after CODE; STEP   Run Python, and then take a step.
    files              Print the files that XLA found in its directory in the last compile.
    options            Print the options that the last compile was given.
    forked STEP        Take a step in a forked child.

JAX is imported by the first step that needs it. ORACLE_DNN sets the version of cuDNN.
"""

import functools
import gc
import json
import os
import sys
import weakref
from pathlib import Path

import oracle

DIRECTORY_OPTION = "xla_gpu_per_fusion_autotune_cache_dir"
found_files = {}
last_options = {}


@functools.cache
def load_jax():
    jax = oracle.load_jax(write=True)
    from jax._src.lib import _jax

    compile_module = _jax.CompileOnlyPyClient.compile

    def recording_files(backend, module, *arguments, compile_options, **options):
        last_options.clear()
        last_options.update(compile_options.env_option_overrides)
        directory = last_options.get(DIRECTORY_OPTION)
        paths = Path(directory).rglob("*.*") if directory else ()
        found_files.clear()
        found_files.update({str(path.relative_to(directory)): path.read_bytes().hex() for path in paths})
        return compile_module(backend, module, *arguments, compile_options=compile_options, **options)

    _jax.CompileOnlyPyClient.compile = recording_files
    return jax


@functools.cache
def device():
    return oracle.absent_gpu(dnn=os.environ.get("ORACLE_DNN", "9.10.0"))


def program_named(name):
    if not name[0].isdigit():
        return oracle.programs()[name]
    shapes = [shape for size in name.split("+") for shape in ((64 * int(size), 256), (256, 2048))]

    def matmuls(*operands):
        return list(map(load_jax().numpy.dot, operands[::2], operands[1::2]))

    return matmuls, [(shape, "bfloat16") for shape in shapes]


class Loaded(BaseException):
    """This ends a call that has loaded its executable, which the absent GPU cannot go on with."""


@functools.cache
def allow_loading():
    def end_call(**_):
        raise Loaded

    oracle.stand_in_for_loading(end_call)


def obtain(name):
    load_jax().clear_caches()
    allow_loading()
    try:
        return "failed" if compile_programs([name])["failed"] else "compiled"
    except Loaded:
        return "loaded"


def compile_programs(names):
    load_jax()
    hits = failed = 0
    for name in names:
        report = oracle.compile_one(*program_named(name), device(), show_log=False)
        hits += report["counters"].get("hits") or sum(item["outcome"] != "miss" for item in report["lookups"])
        failed += not report["ok"]
    return {"hits": hits, "failed": failed}


def leave():
    from jax._src.distributed import global_state
    from jax.extend.backend import clear_backends

    # JAX never frees the backend of an absent GPU, so the plugin is shown the CPU's instead.
    backend, coordination = weakref.ref(load_jax().devices()[0].client), global_state.client
    sys.modules["_tunecache_plugins.jax.compiles"]._describe(backend())
    load_jax().clear_caches()
    clear_backends()
    load_jax().distributed.shutdown()
    gc.collect()
    # The client takes no weak reference. The variable and the call's argument count as two.
    return {"backend": backend() is not None, "coordination": sys.getrefcount(coordination) > 2}


def take_step(step):
    verb, _, rest = step.strip().partition(" ")
    if verb == "compile":
        return compile_programs(rest.split())
    if verb == "after":
        code, _, step = rest.rpartition("; ")
        exec(code)
        return take_step(step)
    if verb == "obtain":
        return [obtain(name) for name in rest.split()]
    if verb == "files":
        return found_files
    if verb == "options":
        return last_options
    if verb == "leave":
        return leave()
    if verb == "exec":
        exec(rest)
    elif verb == "join":
        port, rank = rest.split()
        address = f"127.0.0.1:{port}"
        load_jax().distributed.initialize(
            address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        load_jax().devices()  # This waits for the other rank too.
    return {}


for line in sys.stdin:
    if not line.startswith("forked "):
        print(json.dumps(take_step(line)), flush=True)
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        print(json.dumps(take_step(line.removeprefix("forked "))), flush=True)
        sys.exit()
