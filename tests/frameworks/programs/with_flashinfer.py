"""Has FlashInfer's real autotuner tune one operation, with only the timing replaced.

An argument names a variation. Under torchrun, the ranks are a tuning group.
"""

import gc
import inspect
import json
import os
import sys
import weakref
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import stand_in_gpu
import torch
from flashinfer import autotuner
from flashinfer.autotuner import AutoTuner, DynamicTensorSpec, TunableRunner, TuningConfig

BUCKETS = (8, 16)
rank = os.environ.get("RANK")
folder = Path(os.environ["FLASHINFER_WORKSPACE_BASE"])


class Tiled(TunableRunner):
    def __init__(self, stages, first_expert):
        self.stages, self.first_expert = stages, first_expert

    def get_cache_key_extras(self, inputs):
        # FlashInfer's Sm120MoeTunableRunner has the GPU's index and name in the same way.
        return (self.first_expert, stand_in_gpu.INDEX, torch.cuda.get_device_properties().name)

    def get_valid_tactics(self, inputs, profile):
        return [(block, "rows") for block in (32, 64) if self.validate_tactic(inputs, (block, "rows"))]

    def validate_tactic(self, inputs, tactic):
        return not (tactic[0] == 32 and "rejects-32" in sys.argv)

    def forward(self, inputs, tactic=-1, **_):
        return tactic

    def milliseconds(self, tactic):
        if tactic == (32, "rows") and "out-of-memory" in sys.argv and rank != "0":
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        if tactic == (32, "rows") and (failure := os.environ.get("TILED_FAILURE")):
            raise RuntimeError(failure)
        return stand_in_gpu.milliseconds(tactic[0])


class Library(Tiled):
    def get_valid_tactics(self, inputs, profile):
        return [0]

    def validate_tactic(self, inputs, tactic):
        return True

    def milliseconds(self, tactic):
        if failure := os.environ.get("LIBRARY_FAILURE"):
            raise RuntimeError(failure)
        return stand_in_gpu.milliseconds(128)


def profile(self, runner, inputs, tactic, tuning_config, input_tensor_batches=None, **kwargs):
    # This runs with FlashInfer's globals. Like the original, it makes the ranks of a group agree.
    try:
        time, error = runner.milliseconds(tactic), None
    except Exception as raised:
        time, error = float("inf"), raised
    if (group := get_autotune_process_group()) is not None:  # noqa: F821
        times = torch.tensor([time])
        torch.distributed.all_reduce(times, group=group)
        time = times.item()
    if error:
        raise error
    return time


inspect.unwrap(AutoTuner._profile_single_kernel).__code__ = profile.__code__
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.cudart = lambda: SimpleNamespace(cudaGetLastError=lambda: 0)
torch.cuda.get_device_name = lambda _: os.environ["STAND_IN_GPU"]
if "vllm-worker" in sys.argv:
    os.environ["TUNECACHE_PLUGINS"] = "all"
    (entry_point,) = entry_points(group="vllm.general_plugins", name="tunecache")
    entry_point.load()()
if rank:
    torch.distributed.init_process_group("gloo")
    autotuner.set_autotune_process_group(torch.distributed.group.WORLD)

stages = 3 if "other-runner" in sys.argv else 2
runners = [runner(stages, first_expert=int(rank or 0)) for runner in (Library, Tiled)]
config = TuningConfig(dynamic_tensor_specs=(DynamicTensorSpec((0,), (0,), BUCKETS, lambda size: size),))


def choose(size):
    return AutoTuner.get().choose_one("experts", runners, config, [torch.zeros(size, 4)])


folder.mkdir(parents=True, exist_ok=True)
if "v2" in sys.argv:
    from flashinfer import autotune_v2

    tuning = autotune_v2()
else:
    tuning = autotuner.autotune(cache=str(folder / f"tactics-{rank}.json"))
with tuning:
    for _layer in range(2):
        choose(max(BUCKETS))
chosen = [(type(runner).__name__, repr(tactic)) for runner, tactic in map(choose, BUCKETS)]
if rank:
    (folder / f"report-{rank}").write_text(json.dumps({"timed": stand_in_gpu.timed, "chosen": chosen}))
    # Gloo's threads run until the group is freed, and can abort a process that exits before then.
    group = weakref.ref(torch.distributed.group.WORLD)
    autotuner.set_autotune_process_group(None)
    torch.distributed.destroy_process_group()
    gc.collect()
    assert group() is None, "the destroyed process group was kept alive"
else:
    stand_in_gpu.report(chosen)
