"""Parts of models that fuse. `scale` makes one large enough for a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from measuring import Case


def swiglu(scale: int = 1) -> Case:
    return (lambda gate, up: F.silu(gate) * up), (torch.randn(1024 * scale, 2816), torch.randn(1024 * scale, 2816))


def rms_norm(scale: int = 1) -> Case:
    def norm(x: Tensor, gain: Tensor) -> Tensor:
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain

    return norm, (torch.randn(2048 * scale, 1024), torch.randn(1024))


def rotary_embedding(scale: int = 1) -> Case:
    def rotate(x: Tensor, angles: Tensor) -> Tensor:
        left, right = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-right, left], -1) * angles.sin()

    return rotate, (torch.randn(32 * scale, 512, 128), torch.randn(512, 128))


def log_likelihood(scale: int = 1) -> Case:
    def score(logits: Tensor, tokens: Tensor) -> Tensor:
        return logits.log_softmax(-1).gather(1, tokens).mean()

    return score, (torch.randn(256 * scale, 16000), torch.randint(16000, (256 * scale, 1)))


def momentum_step(scale: int = 1) -> Case:
    def step(weight: Tensor, velocity: Tensor, gradient: Tensor) -> Tensor:
        return weight.sub_(velocity.mul_(0.9).add_(gradient + 1e-4 * weight), alpha=1e-3)

    return step, tuple(torch.randn(scale << 21) for _ in range(3))


def blur_pool(scale: int = 1) -> Case:
    return (lambda x: F.avg_pool2d(x.relu(), 3, 2, 1)), (torch.randn(4 * scale, 64, 112, 112),)


def option_prices(scale: int = 1) -> Case:
    def price(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
        spread = 0.3 * years.sqrt()
        upper = ((spot / strike).log() + 0.065 * years) / spread
        shares = [0.5 * (1 + torch.erf(d * 0.5**0.5)) for d in (upper, upper - spread)]
        return spot * shares[0] - strike * (-0.02 * years).exp() * shares[1]

    return price, tuple(torch.rand(scale << 20) + 0.5 for _ in range(3))


ALL = [swiglu, rms_norm, rotary_embedding, log_likelihood, momentum_step, blur_pool, option_prices]
