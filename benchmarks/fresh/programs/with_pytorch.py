"""Compiles a small transformer's training step or inference, or DistilBERT, and runs it once."""

import argparse
from pathlib import Path

import measuring
import torch
from torch import nn
from torch._dynamo.utils import counters

_WORDS, _TOKENS, _WIDTH, _HEADS, _LAYERS = 512, 64, 128, 4, 2
_DISTILBERT = "distilbert/distilbert-base-uncased"
_MEGA_CACHE = Path("mega-cache")


class Block(nn.Module):
    """One layer of a decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.combine = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.combine(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


def small_transformer() -> nn.Module:
    blocks = [Block() for _ in range(_LAYERS)]
    return nn.Sequential(
        nn.Embedding(_WORDS, _WIDTH), *blocks, nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WORDS)
    )


def distilbert(*, is_changed: bool) -> nn.Module:
    from transformers import AutoModel

    model = AutoModel.from_pretrained(_DISTILBERT, local_files_only=True)
    if is_changed:
        feed_forward = model.transformer.layer[3].ffn
        feed_forward.lin1, feed_forward.lin2 = nn.Linear(768, 2048), nn.Linear(2048, 768)
    return model.eval()


def train() -> list[torch.Tensor]:
    def loss_of(tokens: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten())

    loss = torch.compile(loss_of)(tokens)
    loss.backward()
    return [loss.detach(), *(parameter.grad for parameter in model.parameters())]


@torch.no_grad()
def infer() -> list[torch.Tensor]:
    return [torch.compile(model)(tokens)]


@torch.no_grad()
def encode() -> list[torch.Tensor]:
    from torch._inductor import config

    config.freezing = True
    return [torch.compile(model, mode="max-autotune")(tokens).last_hidden_state]


def first_step() -> list[torch.Tensor]:
    if _MEGA_CACHE.exists():
        assert torch.compiler.load_cache_artifacts(_MEGA_CACHE.read_bytes())
    outputs = STEPS[options.work]()
    if options.device == "cuda":
        torch.cuda.synchronize()
    return outputs


STEPS = {"training": train, "inference": infer, "distilbert": encode}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("device")
    parser.add_argument("work", choices=STEPS)
    parser.add_argument("--changed", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    is_distilbert = options.work == "distilbert"
    model = distilbert(is_changed=options.changed) if is_distilbert else small_transformer()
    model.to(options.device)
    tokens = torch.randint(_WORDS, (1 if is_distilbert else 4, _TOKENS)).to(options.device)
    # Starting the device and its library of matrix products is no part of a compile.
    square = torch.ones(8, 8, device=options.device)
    torch.addmm(square[0], square, square @ square).sum().item()

    outputs, seconds = measuring.timed(first_step)
    misses = counters["inductor"]["fxgraph_cache_miss"] + counters["inductor"]["select_algorithm_autotune"]
    if not is_distilbert:  # Freezing bypasses this cache, and PyTorch counts that as a miss.
        misses += counters["aot_autograd"]["autograd_cache_miss"]
    # Every run saves this, so that all do the same work.
    if saved := torch.compiler.save_cache_artifacts():
        _MEGA_CACHE.with_suffix(".saved").write_bytes(saved[0])
    measuring.report(
        release=f"PyTorch {torch.__version__}",
        compile_seconds=seconds,
        misses=misses,
        outputs=[measuring.sample(output.cpu()) for output in outputs],
    )
