"""Sizes, numbers and branches that come from a tensor's contents."""

import pytest
import torch

from compare import assert_same, counting


def read_size(x, n):
    count = n.item()
    torch._check(count >= 0)
    return x.new_ones(count, 1).cumsum(0) * x


def nested_branches(x, n):
    def inner(v):
        return torch.cond(n > 3, lambda w: w + 1, lambda w: w - 1, (v,))

    return torch.cond(n % 2 == 0, inner, lambda v: v * 3, (x,)) + 1


def loop(x, n):
    return torch.while_loop(lambda k, v: k < n, lambda k, v: (k + 1, v * 2 + k), (torch.zeros_like(n), x))


def branches_of_two_sizes(x, n):
    return torch.cond(n > 2, lambda v: v[:2] * 1, lambda v: v[1:] * 2, (x,)).cumsum(0)


@pytest.mark.parametrize(
    "fn",
    [
        read_size,
        nested_branches,
        loop,
        branches_of_two_sizes,
        lambda x, n: (x < n).nonzero() + 1,
        lambda x, n: x[x < n].mul(2).sum() + x.masked_select(x >= n),
        lambda x, n: x * (x.sum() / (n + 1)).item(),
        lambda x, n: torch.repeat_interleave(x, n.expand(x.shape)),
    ],
)
def test_each_call_follows_its_data(fn):
    compiled = torch.compile(fn, backend="tiercel", fullgraph=True)
    with counting() as all_calls:
        for _ in range(3):
            with counting() as last_round:
                for n in (3, 0, 1, 7, 4, 2):
                    assert_same(compiled, fn, (torch.arange(6.0), torch.tensor(n)))
    assert (last_round.calls, all_calls.host_ops) == ({"baseline": 6}, {})
