"""Derivatives that a compiled graph cannot take itself: forward mode, batches, sparse ones, and a Function's second."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.function import once_differentiable
from torch.testing import assert_close

from compare import counting, seed_generators


@pytest.fixture(autouse=True)
def with_gradients(fresh_state):
    with torch.enable_grad():
        yield


def compiled(fn):
    return torch.compile(fn, backend="tiercel")


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


def assert_agrees(use, fn):
    results = []
    for each in (compiled(fn), fn):
        seed_generators()
        results.append(use(each))
    assert_close(*results)


@pytest.mark.parametrize("trains", [False, True])
def test_tangents_between_plain_calls(trains):
    layer, x, t = nn.Linear(3, 2).requires_grad_(trains), torch.randn(4, 3), torch.randn(4, 3)

    def fn(x, w):
        return F.linear(x, w, layer.bias).tanh()

    def use(f):
        w, results = layer.weight, [f(x, layer.weight)]
        with forward_ad.dual_level():
            for args in ((x, w), (forward_ad.make_dual(x, t), w), (x, forward_ad.make_dual(w, t[:2]))):
                results.append(tuple(forward_ad.unpack_dual(f(*args))))
        results.append(torch.func.jvp(lambda x: f(x, w), (x,), (t,)))
        with counting() as gained:
            results.append(f(x, w))
        assert (gained.calls, gained.host_ops) == ({} if f is fn else {"baseline": 1}, {})
        return results

    assert_agrees(use, fn)


def test_a_gradient_that_has_a_tangent():
    x, g, t = leaf(5), torch.randn(5), torch.randn(5)

    def use(f):
        y = f(x)
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(torch.autograd.grad(y, x, forward_ad.make_dual(g, t))[0]))

    assert_agrees(use, lambda x: x.sin() * x)


def by_vmap(y, x, rows):
    return torch.vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True)[0])(rows)


def by_batch(y, x, rows):
    return torch.autograd.grad(y, x, rows, retain_graph=True, is_grads_batched=True)[0]


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_batch_of_gradients(overwrites):
    x, w = leaf(4), torch.randn(4, 3)

    def use(f):
        h = x * 2
        y = f(h)
        if overwrites:  # Then the call cannot be run again.
            h.zero_()
        return [take(y, x, torch.eye(3)) for take in (by_vmap, by_batch)], torch.autograd.grad(y.sum(), x)

    assert_agrees(use, lambda x: F.dropout(x @ w, 0.3).tanh())


def test_vectorized_jacobian_and_hessian():
    x, take = torch.randn(4), torch.autograd.functional
    assert_agrees(
        lambda f: [each(f, x, vectorize=True) for each in (take.jacobian, take.hessian)], lambda x: x.exp().prod()
    )


def test_a_sparse_gradient_stays_sparse():
    table, ids = leaf(6, 3), torch.tensor([1, 4])

    def use(f):
        return [torch.autograd.grad(F.embedding(ids, f(table), sparse=s).sum(), table) for s in (False, True, False)]

    assert_agrees(use, lambda table: table * 2)


@pytest.mark.parametrize(
    "fn", [lambda w, ids: F.embedding(ids, w, sparse=True) * 2, lambda w, ids: w.gather(0, ids, sparse_grad=True) * 2]
)
def test_a_graph_that_makes_a_sparse_gradient(fn):
    table, ids = leaf(6, 2), torch.tensor([[1, 4]])
    assert_agrees(lambda f: torch.autograd.grad(f(table, ids).sum(), table), fn)


class Power(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, exponent):
        ctx.exponent = exponent
        ctx.save_for_backward(x)
        return x**exponent

    @staticmethod
    def backward(ctx, g):
        return ctx.exponent * ctx.saved_tensors[0] ** (ctx.exponent - 1) * g, None


class Growth(torch.autograd.Function):
    """It saves a result, has two of them, and has a `setup_context`."""

    @staticmethod
    def forward(x, rate):
        return x.argmax(), (x * rate).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_non_differentiable(output[0])
        ctx.save_for_backward(*inputs, output[1])

    @staticmethod
    def backward(ctx, _, g):
        x, rate, y = ctx.saved_tensors
        return g * y * rate, g * y * x


class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()


CALLS = []


class Logged(Power):
    @staticmethod
    def forward(ctx, x, exponent):
        CALLS.append(exponent)
        ctx.exponent = exponent
        ctx.save_for_backward(x)
        return x**exponent


def penalty(f):
    x = torch.linspace(-1, 1, 5, requires_grad=True)
    (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    return slope, torch.autograd.grad(slope.square().sum(), x)


in_a_region = torch.compiler.nested_compile_region(lambda x: Power.apply(x, 3))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: Power.apply(Power.apply(x, 2) + 1, 3) + x.sin(),
        lambda x: Growth.apply(x, x.cos())[1],
        lambda x: Once.apply(x) + x.exp(),
        lambda x: in_a_region(in_a_region(x).cos()),
        lambda x: Power.apply(torch.vmap(torch.sin)(x), 3),  # The whole graph is PyTorch's.
    ],
)
def test_second_derivatives_through_custom_functions(fn):
    assert_agrees(penalty, fn)


def test_a_function_that_takes_a_symbolic_size():
    def fn(x):
        return Power.apply(x, x.shape[0]) + x.sin()

    assert_close(penalty(torch.compile(fn, backend="tiercel", dynamic=True)), penalty(fn))


def test_a_function_that_cannot_run_twice_refuses_a_second_derivative():
    with pytest.raises(RuntimeError, match="create_graph cannot pass through"):
        penalty(torch.compile(lambda x: Logged.apply(x, 3) + x.sin(), backend="tiercel", fullgraph=True))
    assert CALLS == [3]
