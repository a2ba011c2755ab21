"""What the benchmark runs. Each case returns a function and its arguments. Weights are random."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Case = tuple[Callable[..., Any], tuple[torch.Tensor, ...]]


def value_network() -> Case:
    layers = [nn.Linear(24, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 1)]
    return nn.Sequential(*layers).eval(), (torch.randn(1, 24),)


def gru_steps() -> Case:
    def run(xs: torch.Tensor, state: torch.Tensor, gates: torch.Tensor, candidate: torch.Tensor) -> torch.Tensor:
        for x in xs:
            reset, keep = F.linear(torch.cat([x, state]), gates).sigmoid().chunk(2)
            state = keep * state + (1 - keep) * F.linear(torch.cat([x, reset * state]), candidate).tanh()
        return state

    return run, (torch.randn(12, 32), torch.zeros(48), torch.randn(96, 80) / 9, torch.randn(48, 80) / 9)


def swiglu(scale: int = 1) -> Case:
    return (lambda gate, up: F.silu(gate) * up), (torch.randn(1024 * scale, 2816), torch.randn(1024 * scale, 2816))


def rms_norm(scale: int = 1) -> Case:
    def norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain

    return norm, (torch.randn(2048 * scale, 1024), torch.randn(1024))


def rotary_embedding(scale: int = 1) -> Case:
    def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        left, right = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-right, left], -1) * angles.sin()

    return rotate, (torch.randn(32 * scale, 512, 128), torch.randn(512, 128))


def log_likelihood(scale: int = 1) -> Case:
    def score(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return logits.log_softmax(-1).gather(1, tokens).mean()

    return score, (torch.randn(256 * scale, 16000), torch.randint(16000, (256 * scale, 1)))


def momentum_step(scale: int = 1) -> Case:
    def step(weight: torch.Tensor, velocity: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        return weight.sub_(velocity.mul_(0.9).add_(gradient + 1e-4 * weight), alpha=1e-3)

    return step, tuple(torch.randn(scale << 21) for _ in range(3))


def blur_pool(scale: int = 1) -> Case:
    return (lambda x: F.avg_pool2d(x.relu(), 3, 2, 1)), (torch.randn(4 * scale, 64, 112, 112),)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask)[0]


def classifier(name: str, batch: int) -> Case:
    import torchvision

    model = torchvision.models.get_model(name)
    # Statistics from one batch keep a random network's activations in range.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.randn(2, 3, 96, 96))
    return model.eval(), (torch.randn(batch, 3, 224, 224),)


def encoder(width: int, batch: int, length: int) -> Case:
    import transformers

    config = transformers.BertConfig(hidden_size=width, intermediate_size=4 * width, num_hidden_layers=6)
    return FirstOutput(transformers.BertModel(config)).eval(), (torch.randint(30000, (batch, length)),)


def resnet50() -> Case:
    return classifier("resnet50", 1)


def efficientnet_b0() -> Case:
    return classifier("efficientnet_b0", 1)


def minilm() -> Case:
    return encoder(384, 1, 128)


def resnet18_x16() -> Case:
    return classifier("resnet18", 16)


def minilm_x16() -> Case:
    return encoder(384, 16, 128)


GROUPS: dict[str, list[Callable[[], Case]]] = {
    "small": [value_network, gru_steps],
    "fused": [swiglu, rms_norm, rotary_embedding, log_likelihood, momentum_step, blur_pool],
    "model": [resnet50, efficientnet_b0, minilm],
    "batch": [resnet18_x16, minilm_x16],
}
