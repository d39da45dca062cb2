"""What the PyTorch programs share. `simulate.py` replaces `to_gpu` and `check_output`."""

import json
import time

import torch

timed = []
_started = time.monotonic()


def to_gpu(tensor):
    return tensor.cuda()


def check_output(compute, expected):
    torch.testing.assert_close(compute().cpu(), expected, atol=1e-2, rtol=1e-2, check_dtype=False)


def count_calls(owner, method):
    original = getattr(owner, method)

    def counted(*arguments, **options):
        timed.append(method)
        return original(*arguments, **options)

    setattr(owner, method, counted)


def report(chosen):
    seconds = time.monotonic() - _started
    gpu = torch.cuda.get_device_name()
    print(json.dumps({"timed": len(timed), "chosen": chosen, "seconds": seconds, "gpu": gpu}))
