"""A decomposed program writes its buffers and inputs back as if at once."""

import copy

import pytest
import torch
from torch import nn

import tiercel
from compare import counting
from exporting import save


def delay(m, x, y):
    out = m.c.clone()
    m.c.copy_(m.b), m.b.copy_(m.a), m.a.copy_(x)
    return out


def delay_through_views(m, x, y):
    m.c.copy_(m.b.T), m.b.copy_(m.a[:1].expand(2, 2)), m.a.copy_(x.T), x.mul_(2)
    return m.c + m.b


def swap(m, x, y):
    old_a, old_x = m.a.clone(), x.clone()
    m.a.copy_(m.b), m.b.copy_(old_a), x.copy_(y), y.copy_(m.c), m.c.copy_(old_x)
    return old_a, old_x, m.a * m.b


def results_that_are_also_stored(m, x, y):
    state = m.a + x
    m.a.copy_(state), m.b.copy_(y), m.c.copy_(m.c.T.clone())
    return state, y, m.c + 0


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.a, self.b, self.c = (nn.Buffer(torch.randn(2, 2)) for _ in range(3))

    def forward(self, x, y):
        return self.step(self, x, y)


@pytest.mark.parametrize("step", [delay, delay_through_views, swap, results_that_are_also_stored])
def test_every_call_and_every_earlier_result_are_eagers(step, tmp_path):
    model = Stateful(step)
    loaded = tiercel.load(
        save(tmp_path / "f.pt2", copy.deepcopy(model), torch.ones(2, 2), torch.ones(2, 2), decomposed=True)
    )
    ours, theirs = [], []
    with counting() as gained:
        for _ in range(6):
            inputs = torch.randn(2, 2), torch.randn(2, 2)
            for results, function, args in ((ours, loaded, copy.deepcopy(inputs)), (theirs, model, inputs)):
                results.append((function(*args), args))
    torch.testing.assert_close(ours, theirs)
    assert gained.calls["interpreter"] == 1
