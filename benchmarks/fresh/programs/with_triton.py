"""Compiles eight Triton kernels. With a GPU it launches them, and without one it compiles for an H100."""

import hashlib
import sys

import measuring
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_SIZE = 256


@triton.jit
def square(matrix, output, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, SIZE, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(matrix + rows[:, None] * SIZE + inner[None, :]).to(tl.float16)
        right = tl.load(matrix + inner[:, None] * SIZE + columns[None, :]).to(tl.float16)
        total += tl.dot(left, right)
    tl.store(output + rows[:, None] * SIZE + columns[None, :], total)


@triton.jit
def softmax(matrix, output, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets = rows[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    values = tl.load(matrix + offsets)
    powers = tl.exp(values - tl.max(values, axis=1)[:, None])
    tl.store(output + offsets, powers / tl.sum(powers, axis=1)[:, None])


# Each has its block size and its grid.
KERNELS = [
    *((square, block, (_SIZE // block, _SIZE // block)) for block in (16, 32, 64, 128)),
    *((softmax, block, (_SIZE // block,)) for block in (1, 2, 4, 8)),
]


def launch(matrix: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    for (kernel, block, grid), output in zip(KERNELS, outputs, strict=True):
        kernel[grid](matrix, output, SIZE=_SIZE, BLOCK=block)
    torch.cuda.synchronize()


def compile_for_h100() -> list[bytes]:
    signature = {"matrix": "*fp32", "output": "*fp32", "SIZE": "constexpr", "BLOCK": "constexpr"}
    sources = [ASTSource(kernel, signature, {"SIZE": _SIZE, "BLOCK": block}) for kernel, block, _ in KERNELS]
    return [triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"] for source in sources]


hits = []
triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
if sys.argv[1] == "cuda":
    torch.manual_seed(0)
    matrix = torch.randn(_SIZE, _SIZE).cuda()
    results = [torch.zeros_like(matrix) for _ in KERNELS]
    torch.cuda.synchronize()
    _, seconds = measuring.timed(lambda: launch(matrix, results))
    outputs = [measuring.sample(result.cpu()) for result in results]
else:
    binaries, seconds = measuring.timed(compile_for_h100)
    outputs = [list(hashlib.sha256(binary).digest()) for binary in binaries]
assert len(hits) == len(KERNELS), hits
measuring.report(
    release=f"Triton {triton.__version__}", compile_seconds=seconds, misses=hits.count(False), outputs=outputs
)
