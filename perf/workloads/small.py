"""Calls whose time goes to the overhead of each call and each op."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from measuring import Case


def tiny() -> Case:
    return (lambda x, y: (x * 2 + y).relu()), (torch.randn(16), torch.randn(16))


def policy_mlp() -> Case:
    net = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 8))
    return net.eval(), (torch.randn(1, 64),)


def lstm_16_steps() -> Case:
    def run(xs: Tensor, h: Tensor, c: Tensor, w: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        for x in xs.unbind(0):
            i, f, g, o = F.linear(torch.cat([x, h], 1), w, b).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h, c

    state = torch.zeros(1, 64), torch.zeros(1, 64)
    return run, (torch.randn(16, 1, 64), *state, torch.randn(256, 128) * 0.1, torch.randn(256))


def value_network() -> Case:
    layers = [nn.Linear(24, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 1)]
    return nn.Sequential(*layers).eval(), (torch.randn(1, 24),)


def gru_steps() -> Case:
    def run(xs: Tensor, state: Tensor, gates: Tensor, candidate: Tensor) -> Tensor:
        for x in xs:
            reset, keep = F.linear(torch.cat([x, state]), gates).sigmoid().chunk(2)
            state = keep * state + (1 - keep) * F.linear(torch.cat([x, reset * state]), candidate).tanh()
        return state

    return run, (torch.randn(12, 32), torch.zeros(48), torch.randn(96, 80) / 9, torch.randn(48, 80) / 9)


ALL = [tiny, policy_mlp, lstm_16_steps, value_network, gru_steps]
