"""Has Inductor's cache of template timings miss, as it does under `max-autotune`."""

import time
from unittest.mock import Mock

import stand_in_gpu  # noqa: F401
from torch._inductor.select_algorithm import AlgorithmSelectorCache


def benchmark(choices):
    time.sleep(0.2)
    return dict.fromkeys(choices, 1.0)


choice = Mock(hash_key=lambda: "a template")
assert AlgorithmSelectorCache().lookup([choice], "mm", "inputs", benchmark) == {choice: 1.0}
