"""Runs a model under Tiercel, and prints the tier, the time and the error against eager of each call."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import tiercel

CALLS = 6


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


def embedded_model() -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """A four-layer GPT with random weights."""
    vocabulary, width = 1000, 256
    blocks = (Block(width, heads=4) for _ in range(4))
    model = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))
    return model, {"input": torch.randint(vocabulary, (1, 64))}


def hub_model(name: str) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    import transformers

    try:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        if model.main_input_name == "pixel_values":
            side = getattr(model.config, "image_size", 224)
            return model, {"pixel_values": torch.randn(1, 3, side, side)}
        if model.main_input_name != "input_ids":
            sys.exit(f"The demo runs text and image models, but {name} takes {model.main_input_name}.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        sys.exit(f"Could not load {name}: {error}")
    inputs = dict(tokenizer("A tiercel is a male falcon, smaller and quicker than the female.", return_tensors="pt"))
    model.config.use_cache = False
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"].clone()
    return model, inputs


def timed(model: Callable[..., Any], inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, float]:
    start = time.perf_counter()
    result = model(**inputs)
    return result if isinstance(result, torch.Tensor) else result[0], (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("model", nargs="?", help="a Hugging Face name or a folder (default: a small built-in GPT)")
    name = parser.parse_args().model
    torch.manual_seed(0)
    model, inputs = hub_model(name) if name else embedded_model()
    model.eval()
    expected, eager_ms = min((timed(model, inputs) for _ in range(CALLS)), key=lambda run: run[1])
    print(f"{name or 'A small GPT'}: eager takes {eager_ms:.2f} ms. Call 1 is plain, and call 2 is recorded.\n")

    tiercel.jit(model)
    print(f"{'call':>4}  {'tier':<12}{'ms':>10}  relative error")
    for call in range(1, CALLS + 1):
        before = tiercel.stats()["calls"]
        result, ms = timed(model, inputs)
        tiers = [tier for tier, count in tiercel.stats()["calls"].items() if count > before[tier]]
        error = (result - expected).norm() / expected.norm()
        print(f"{call:>4}  {'+'.join(tiers) or 'PyTorch':<12}{ms:>10.2f}  {error:.1e}")
    totals = tiercel.stats()
    print(f"\nKernels compiled: {totals['kernels_compiled']}. Ops run in PyTorch: {totals['host_ops'] or 'none'}.")


if __name__ == "__main__":
    with torch.no_grad():
        main()
