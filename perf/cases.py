"""What the benchmark runs. Each case returns a function and its arguments. Weights are random."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

Case = tuple[Callable[..., Any], tuple[torch.Tensor, ...]]


def swiglu() -> Case:
    return (lambda gate, up: F.silu(gate) * up), (torch.randn(1024, 2816), torch.randn(1024, 2816))


def rms_norm() -> Case:
    def norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain

    return norm, (torch.randn(2048, 1024), torch.randn(1024))


def rotary_embedding() -> Case:
    def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        left, right = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-right, left], -1) * angles.sin()

    return rotate, (torch.randn(32, 512, 128), torch.randn(512, 128))


def log_likelihood() -> Case:
    def score(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return logits.log_softmax(-1).gather(1, tokens).mean()

    return score, (torch.randn(256, 16000), torch.randint(16000, (256, 1)))


def momentum_step() -> Case:
    def step(weight: torch.Tensor, velocity: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        return weight.sub_(velocity.mul_(0.9).add_(gradient + 1e-4 * weight), alpha=1e-3)

    return step, tuple(torch.randn(1 << 21) for _ in range(3))


def blur_pool() -> Case:
    return (lambda x: F.avg_pool2d(x.relu(), 3, 2, 1)), (torch.randn(4, 64, 112, 112),)


def resnet50() -> Case:
    import timm

    return timm.create_model("resnet50", zero_init_last=False).eval(), (torch.randn(1, 3, 224, 224),)


def distilbert() -> Case:
    import transformers

    model = transformers.DistilBertModel(transformers.DistilBertConfig()).eval()
    return (lambda ids: model(ids).last_hidden_state), (torch.randint(30000, (1, 64)),)


GROUPS: dict[str, list[Callable[[], Case]]] = {
    "fused": [swiglu, rms_norm, rotary_embedding, log_likelihood, momentum_step, blur_pool],
    "model": [resnet50, distilbert],
}
