"""The toy's layers. Dynamo traces into this file, although no class of the model is in it."""

import torch


@torch.library.custom_op("toy::attention", mutates_args=())
def attention(hidden: torch.Tensor) -> torch.Tensor:
    return hidden.cumsum(0)


attention.register_fake(torch.empty_like)


def activation(hidden, scale):
    return hidden.relu() * scale
