"""A model that vLLM compiles in pieces, around an operator that stands for attention."""

import torch
from toy_layers import activation, attention
from vllm.compilation.decorators import support_torch_compile

WIDTH = 32


@support_torch_compile
class Toy(torch.nn.Module):
    def __init__(self, *, vllm_config, scale=2.0):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.weights = torch.nn.Parameter(torch.randn(2, WIDTH, WIDTH, generator=generator) / WIDTH)
        self.scale = scale

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = attention(tokens @ torch.bmm(self.weights, self.weights)[0])
        return activation(hidden, self.scale)
