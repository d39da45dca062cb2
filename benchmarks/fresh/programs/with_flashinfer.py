"""Gets FlashInfer's module for decode attention. With a GPU it runs it, and without one it is for an H100."""

import sys

import flashinfer
import measuring
import torch
from flashinfer.jit import env, gen_single_decode_module

_HEAD_SIZE = 64


def own_libraries() -> dict[object, int]:
    return {path: path.stat().st_mtime_ns for path in env.FLASHINFER_JIT_DIR.glob("*/*.so")}


def load() -> object:
    types = [torch.float16] * 3
    return gen_single_decode_module(*types, _HEAD_SIZE, _HEAD_SIZE, 0, False, False).build_and_load()


before = own_libraries()
if sys.argv[1] == "cuda":
    torch.manual_seed(0)
    query = torch.randn(8, _HEAD_SIZE).half().cuda()
    keys, values = torch.randn(2, 512, 8, _HEAD_SIZE).half().cuda()
    result, seconds = measuring.timed(
        lambda: flashinfer.single_decode_with_kv_cache(query, keys, values).cpu()
    )
    outputs = [measuring.sample(result.float())]
else:
    module, seconds = measuring.timed(load)
    assert module.implements_function("run")
    outputs = []
measuring.report(
    release=f"FlashInfer {flashinfer.__version__}",
    compile_seconds=seconds,
    misses=len(own_libraries().items() - before.items()),
    outputs=outputs,
)
