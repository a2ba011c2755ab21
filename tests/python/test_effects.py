"""Hooks, custom ops and random draws happen once, in eager's order."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from compare import check, counting

JOURNAL = []


@torch.library.custom_op("tests::note", mutates_args=())
def note(x: torch.Tensor) -> None:
    JOURNAL.append(x.tolist())


@torch.library.custom_op("tests::triple_", mutates_args=["x"])
def triple_(x: torch.Tensor) -> None:
    x *= 3


note.register_fake(lambda x: None)
note.register_effect(torch._library.effects.EffectType.ORDERED)


def test_custom_ops_see_earlier_writes_and_later_ops_see_theirs():
    def fn(x):
        note(x)
        note(x)
        x.add_(1)
        y = x * 2
        triple_(x[1:])
        triple_(y)
        note(x)
        return x + y

    compiled = torch.compile(fn, backend="tiercel", fullgraph=True)
    for tier in ("interpreter", "baseline"):
        JOURNAL.clear()
        with counting() as gained:
            assert compiled(torch.zeros(2)).tolist() == [7, 9]
        assert JOURNAL == [[0, 0], [0, 0], [1, 3]]
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {"tests.note.default": 3, "tests.triple_.default": 2})


def test_random_draws_take_the_generator_in_order():
    def fn(x):
        last, _, first = torch.rand(4), torch.rand(9), torch.randn(4)
        return F.dropout(x + first, 0.5) - last, torch.rand(2), torch.rand(2)

    check(fn, torch.randn(4), exact=True)


@pytest.mark.parametrize("where", ["the model", "a layer", "every module"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
@pytest.mark.filterwarnings("ignore:Using `torch.compile")
def test_hooks_added_and_removed_later_take_effect(where, kind):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh())), torch.randn(3)
    compiled = torch.compile(model, backend="tiercel")
    target = model if where == "the model" else model[1][0]

    def hook(module, args, result=None):
        return (args[0] if result is None else result) * 2 if module is target else None

    def assert_as_eager():
        for _ in range(3):
            with counting() as gained:
                torch.testing.assert_close(compiled(x), model(x))
        assert set(gained.calls) == {"baseline"}

    assert_as_eager()
    is_global = where == "every module"
    with getattr(nn.modules.module if is_global else target, f"register_{'module_' * is_global}{kind}")(hook):
        assert_as_eager()
    assert_as_eager()
