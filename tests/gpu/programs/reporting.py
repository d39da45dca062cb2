"""Counts what a PyTorch program times, and prints its report."""

import json
import time

import torch

timed = []
_started = time.monotonic()


def count_calls(owner, method):
    original = getattr(owner, method)

    def counted(*arguments, **options):
        timed.append(method)
        return original(*arguments, **options)

    setattr(owner, method, counted)


def report(chosen):
    seconds = time.monotonic() - _started
    facts = {"gpu": torch.cuda.get_device_name(), "release": torch.__version__}
    print(json.dumps({"timed": len(timed), "chosen": chosen, "seconds": seconds, **facts}))
