"""Compiles DistilBERT on the CPU under `max-autotune`, and prints one line of JSON about the tuning.

It runs where PyTorch is installed. Nothing is replaced: Inductor times MKL against its own C++ template.
"""

import json
import time

import torch
from torch._inductor import config
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from transformers import AutoModel

_MODEL = "distilbert/distilbert-base-uncased"
_TOKENS = 64

_select, _benchmark = AlgorithmSelectorCache.__call__, AlgorithmSelectorCache.benchmark_choice
report = {"tuning_seconds": 0.0, "candidates": 0}


def timed_select(*arguments: object, **options: object) -> object:
    started = time.perf_counter()
    chosen = _select(*arguments, **options)
    report["tuning_seconds"] += time.perf_counter() - started
    return chosen


def counted_benchmark(*arguments: object) -> float:
    report["candidates"] += 1
    return _benchmark(*arguments)


AlgorithmSelectorCache.__call__ = timed_select
AlgorithmSelectorCache.benchmark_choice = staticmethod(counted_benchmark)
config.freezing = True
config.cpp.vec_isa_ok = True  # Probing the compiler is no part of tuning, and takes long.
torch.set_num_threads(1)
model = AutoModel.from_pretrained(_MODEL).eval()
tokens = torch.arange(1000, 1000 + _TOKENS).unsqueeze(0)
with torch.no_grad():
    expected = model(tokens).last_hidden_state
    actual = torch.compile(model, mode="max-autotune")(tokens).last_hidden_state
torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
print(json.dumps(report))
