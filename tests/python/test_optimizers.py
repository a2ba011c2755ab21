"""Compiled optimizer steps against eager's."""

import functools

import pytest
import torch

from compare import assert_near, check, counting

OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, lr=0.1),
    "nesterov": functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "adam": functools.partial(torch.optim.Adam, weight_decay=0.01, amsgrad=True),
    "adamw": torch.optim.AdamW,
}


def train(make, sizes, wrap, steps=6):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(each)) for each in sizes]
    optimizer = make(weights)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    step, addresses = wrap(lambda: optimizer.step()), [w.data_ptr() for w in weights]
    for _ in range(steps):
        for w in weights:
            w.grad = torch.randn_like(w)
        with counting() as gained:
            step()
        schedule.step()
    assert addresses == [w.data_ptr() for w in weights]
    return (weights, optimizer.state_dict()["state"]), gained


def compiled(step):
    return torch.compile(step, backend="tiercel", options={"tier": "baseline", "fallback": False})


@pytest.mark.filterwarnings("ignore:.*lr_scheduler")
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_under_a_schedule(name, foreach):
    make, sizes = functools.partial(OPTIMIZERS[name], foreach=foreach), [(30, 7), (19,), ()]
    (got, gained), (want, _) = (train(make, sizes, wrap) for wrap in (compiled, lambda step: step))
    assert_near(got, want, 1e-5)
    assert set(gained.calls) == {"baseline"}


def test_ops_on_lists():
    def fn(xs, ys):
        norms = torch._foreach_norm(xs), torch._foreach_pow(2.0, ys), torch._foreach_maximum(xs, 0.5)
        torch._foreach_lerp_(xs, ys, 0.25)
        torch._foreach_addcmul_(xs, ys, ys, [1.0, 2.0])
        torch._foreach_mul_(ys, norms[0][0])
        torch._foreach_copy_(ys[:1], torch._foreach_sqrt(torch._foreach_abs(xs))[:1])
        return norms, torch._foreach_sub(xs, ys, alpha=3)

    check(fn, [torch.randn(4, 9), torch.randn(21)], [torch.randn(4, 9), torch.randn(21)])
