"""Functions whose time goes to memory and to vector math."""

import torch
import torch.nn.functional as F
from torch import Tensor

from measuring import Case


def bias_gelu() -> Case:
    def run(x: Tensor, b: Tensor) -> Tensor:
        y = x + b
        return 0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.044715 * y**3)))

    return run, (torch.randn(1024, 3072), torch.randn(3072))


def masked_softmax() -> Case:
    def run(scores: Tensor, mask: Tensor) -> Tensor:
        return (scores * 0.125).masked_fill(mask, float("-inf")).softmax(-1)

    return run, (torch.randn(12, 512, 512), torch.ones(512, 512, dtype=torch.bool).triu(1))


def residual_layer_norm() -> Case:
    def run(x: Tensor, r: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.layer_norm(x + r, (768,), w, b)

    return run, (torch.randn(2048, 768), torch.randn(2048, 768), torch.randn(768), torch.randn(768))


def pair_potential() -> Case:
    def run(p: Tensor) -> Tensor:
        r2 = ((p[:, None] - p[None]) ** 2).sum(-1) + 0.5
        inv6 = r2.reciprocal() ** 3
        return (4 * (inv6 * inv6 - inv6)).sum(1)

    return run, (torch.randn(1024, 3),)


def diffusion_f64() -> Case:
    def run(u: Tensor, k: Tensor) -> Tensor:
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        u[1:-1, 1:-1] = inner + 0.1 * k[1:-1, 1:-1].sqrt() * laplacian
        return u.abs().amax()

    return run, (torch.rand(1024, 1024, dtype=torch.float64), torch.rand(1024, 1024, dtype=torch.float64))


def adam_step() -> Case:
    def run(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Tensor:
        m.mul_(0.9).add_(g, alpha=0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.addcdiv_(m, v.sqrt().add_(1e-8), value=-1e-3)
        return p

    n = 1 << 21
    return run, (torch.randn(n), torch.randn(n), torch.zeros(n), torch.zeros(n))


def avg_pool3d_backward() -> Case:
    def run(grad: Tensor, x: Tensor) -> Tensor:
        return torch.ops.aten.avg_pool3d_backward(grad, x, [3] * 3, [2] * 3, [1] * 3, False, False, None)

    return run, (torch.randn(2, 16, 16, 16, 16), torch.randn(2, 16, 32, 32, 32))


ALL = [bias_gelu, masked_softmax, residual_layer_norm, pair_potential, diffusion_f64, adam_step, avg_pool3d_backward]
