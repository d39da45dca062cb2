"""Has FlashInfer's autotuner time a matmul that is split in several ways, and choose one for each bucket."""

import reporting
import torch
from flashinfer import autotuner
from flashinfer.autotuner import AutoTuner, DynamicTensorSpec, TunableRunner, TuningConfig

BUCKETS = (64, 512)


class SplitMatmul(TunableRunner):
    def get_valid_tactics(self, inputs, profile):
        return [1, 2, 4]

    def forward(self, inputs, tactic=-1, **_):
        tokens, weights = inputs
        return torch.cat([tokens @ part for part in weights.chunk(max(tactic, 1), dim=1)], dim=1)


reporting.count_calls(AutoTuner, "_profile_single_kernel")
config = TuningConfig(dynamic_tensor_specs=(DynamicTensorSpec((0,), (0,), BUCKETS, lambda size: size),))
weights = reporting.to_gpu(torch.randn(1024, 2048))
runners = [SplitMatmul()]


def choose(size):
    tokens = reporting.to_gpu(torch.ones(size, 1024))
    return AutoTuner.get().choose_one("split", runners, config, [tokens, weights])[1]


with autotuner.autotune():
    choose(max(BUCKETS))
reporting.report(list(map(choose, BUCKETS)))
