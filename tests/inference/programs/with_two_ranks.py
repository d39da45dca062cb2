"""Starts two ranks that compile the toy, and then go through vLLM's warm-up of FlashInfer.

Only FlashInfer's timing and the model that it tunes are replaced.
"""

import inspect
import os
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import quick_engine
import torch
from flashinfer import autotuner
from flashinfer.autotuner import AutoTuner, DynamicTensorSpec, TunableRunner, TuningConfig
from vllm import distributed
from vllm.compilation import decorators
from vllm.config import set_current_vllm_config
from vllm.model_executor.warmup import kernel_warmup
from vllm.utils import flashinfer as vllm_flashinfer


class Experts(TunableRunner):
    def get_valid_tactics(self, inputs, profile):
        return [32, 64]

    def forward(self, inputs, tactic=-1, **_):
        return tactic

    def milliseconds(self, tactic):
        quick_engine.timed.append("flashinfer")
        return 1.0 if tactic == int(os.environ.get("FASTEST", "32")) else 2.0


def profile(self, runner, inputs, tactic, tuning_config, input_tensor_batches=None, **kwargs):
    # This runs with FlashInfer's globals. Like the original, it hangs unless both ranks call it.
    times = torch.tensor([runner.milliseconds(tactic)])
    torch.distributed.all_reduce(times, group=get_autotune_process_group())  # noqa: F821
    return times.item()


def choose():
    config = TuningConfig(dynamic_tensor_specs=(DynamicTensorSpec((0,), (0,), (8,), lambda size: size),))
    return AutoTuner.get().choose_one("experts", runners, config, [torch.zeros(8, 4)])[1]


def dummy_runs(*_, **__):
    torch.distributed.barrier()  # So does a real model.
    choose()


def pretend_to_have_a_gpu():
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.cudart = lambda: SimpleNamespace(cudaGetLastError=lambda: 0)
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_properties = lambda _=None: SimpleNamespace(name="Test GPU")


def do_without_second_ranks_plugin(rank):
    if rank == 1:
        decorators._try_load_aot_compiled_fn = inspect.unwrap(decorators._try_load_aot_compiled_fn)
    (ranks,) = (module for name, module in sys.modules.items() if name.endswith("plugins.vllm.ranks"))
    ranks._TIMEOUT = timedelta(seconds=0.1)


def run_rank(rank):
    if "second-rank-is-silent" in sys.argv:
        do_without_second_ranks_plugin(rank)
    config = quick_engine.configure()
    config.parallel_config.rank = rank
    with set_current_vllm_config(config):
        distributed.init_distributed_environment(2, rank, f"file://{rendezvous}", rank, "gloo")
        distributed.initialize_model_parallel(tensor_model_parallel_size=2)
    report = quick_engine.start(config)
    pretend_to_have_a_gpu()
    kernel_warmup.flashinfer_autotune(SimpleNamespace(vllm_config=config, get_model=lambda: None))
    torch.distributed.barrier()
    return report | {"timed": sorted(set(quick_engine.timed)), "tactic": choose()}


runners = [Experts()]
rendezvous = Path.home() / "reports/.rendezvous"
os.environ["VLLM_FLASHINFER_AUTOTUNE_SKIP_OPS"] = "other"
inspect.unwrap(AutoTuner._profile_single_kernel).__code__ = profile.__code__
vllm_flashinfer.autotune = autotuner.autotune  # vLLM takes FlashInfer for missing where there is no nvcc.
kernel_warmup._run_flashinfer_autotune_dummy_runs = dummy_runs
kernel_warmup.replayssm_autotune_warmup = kernel_warmup._autotune_kimi_k3_kda_qkvg = lambda _: None
quick_engine.wait(*[quick_engine.fork(str(rank), lambda rank=rank: run_rank(rank)) for rank in range(2)])
