"""Derivatives that a compiled graph cannot take itself: forward mode, batches, sparse ones, and a Function's second."""

import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.function import once_differentiable
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from compare import counting, seed_generators
from tiercel import _contents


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


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize(("kind", "create_graph"), [(torch.Tensor, True), (Marked, False)])
def test_a_checkpoint_that_runs_in_pytorch_draws_the_same_in_its_backward(kind, create_graph):
    def use(f):
        x = torch.ones(64).as_subclass(kind).requires_grad_()
        y = f(x)
        return y.tolist(), torch.autograd.grad(y.sum(), x, create_graph=create_graph)[0].tolist()

    assert_agrees(use, lambda x: checkpoint(lambda a: F.dropout(a, 0.5) * a, x, use_reentrant=False))


def test_a_call_runs_again_under_its_own_autocast():
    def use(f):
        x, w = leaf(4, 30), torch.randn(30, 30)
        with torch.autocast("cpu"):
            y = f(x, w)
        return torch.autograd.grad(y.float().sum(), x, create_graph=True)

    assert_agrees(use, lambda x, w: (x @ w).tanh())


def after_an_uncounted_write(f, size, **how):
    x, w = leaf(size), torch.randn(size)
    y = f(x, w)
    w.data.mul_(-2)
    return torch.autograd.grad(y, x, torch.ones(2, size) if "is_grads_batched" in how else torch.ones(size), **how)


@pytest.mark.parametrize("how", ["create_graph", "is_grads_batched"])
def test_a_call_runs_again_on_the_values_that_it_had(how):
    # Eager saves w itself for one product, and not for the other.
    assert_agrees(lambda f: after_an_uncounted_write(f, 5, **{how: True}), lambda x, w: x * (w + 1) + x.sin() * w)


def test_a_large_input_is_not_copied_until_its_graph_has_had_to_run_again():
    def fn(x, w):
        return x.sin() * (w + 1)

    assert_agrees(lambda f: after_an_uncounted_write(f, 9000, is_grads_batched=True), fn)
    assert_agrees(lambda f: after_an_uncounted_write(f, 9000, create_graph=True), fn)
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match="modified in place"):
        after_an_uncounted_write(compiled(fn), 9000, create_graph=True)


def swap_rows(w):
    w[[3, 4]] = w[[4, 3]]


@pytest.mark.parametrize(
    "write", [lambda w: w[37, 11].add_(1), lambda w: w[-1, -1].neg_(), swap_rows, torch.Tensor.neg_]
)
@pytest.mark.parametrize("make", [lambda: torch.randn(95, 97), lambda: torch.randn(98, 96).double()[1:, 1:].T])
def test_no_write_to_a_large_input_goes_unseen(write, make):
    x, w = leaf(97), make()
    y = compiled(lambda x, w: x.sin() * (w + 1))(x, w)
    write(w.data)
    with pytest.raises(RuntimeError, match="modified in place"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


@pytest.mark.parametrize(
    "checksum", [_contents._checksum, lambda x: _contents._sums_of(_contents._bytes_of(x)).tolist()]
)
def test_flipped_signs_do_not_cancel_in_a_checksum(checksum):
    x = torch.randn(6, 1021, dtype=torch.float64)
    before = checksum(x)
    assert checksum(x) == before
    x[:, :2].neg_()
    assert checksum(x) != before


def test_a_large_input_that_is_turned_over_counts_as_changed():
    w = leaf(80, 80)
    y = compiled(lambda w: w.tanh())(w)
    w.data = w.data.t()
    with pytest.raises(RuntimeError, match="modified in place"):
        torch.autograd.grad(y.sum(), w, create_graph=True)


def test_an_expanded_scalar_and_a_zero_that_changes_its_sign():
    def use(f):
        w, zeros = leaf(500, 10), torch.zeros(10)
        y = f(w, zeros, torch.ones(1).expand(500, 10))
        zeros.data.neg_()
        return torch.autograd.grad(y.sum(), w, create_graph=True)

    assert_agrees(use, lambda w, zeros, ones: (torch.copysign(w, zeros + zeros) * ones).tanh())


def test_a_lookup_by_indices_that_the_call_changes():
    def use(f):
        table = leaf(1000, 8)
        return torch.autograd.grad(f(torch.tensor([1, 2000]), table).sum(), table, create_graph=True)

    assert_agrees(use, lambda ids, table: F.embedding(ids.clamp_(max=999), table).tanh())


@pytest.mark.parametrize(
    "fn", [lambda x, w: (x @ w).tanh(), lambda x, w: F.linear(x, w).tanh(), lambda x, w: (x * w).sin()]
)
@pytest.mark.parametrize("renew", [lambda w: w * 2, lambda w: w.t().contiguous().t() + 1])
def test_new_data_for_a_weight_has_eagers_effect(fn, renew):
    def use(f):
        x, w = leaf(6, 6), leaf(6, 6)
        y = f(x, w)
        w.data = renew(w.data)
        return torch.autograd.grad(y.sum(), [x, w])

    assert_agrees(use, fn)


def test_only_the_rows_of_a_table_that_were_read_matter():
    def use(f, row=8):
        x, table = leaf(50), torch.randn(200, 50)
        y = f(x, table, torch.tensor([7, 9]))
        table.data[row] += 1
        return torch.autograd.grad(y.sum(), x, create_graph=True)

    def fn(x, table, ids):
        return x.sin() * F.embedding(ids, table)

    assert_agrees(use, fn)
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match="modified in place"):
        use(compiled(fn), row=9)


def test_a_function_runs_again_with_the_variables_that_it_read():
    def use(compile_):
        factor, settings = 2.0, types.SimpleNamespace(table={"gain": 3.0})

        def gain():
            return settings.table["gain"]

        class Scale(torch.autograd.Function):
            power = 5.0

            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                ctx.slope = factor * gain() * Scale.power
                return x.sin()

            @staticmethod
            def backward(ctx, g):
                return g * ctx.saved_tensors[0].cos() * ctx.slope

        x = torch.zeros(2, requires_grad=True)
        y = compile_(lambda x: Scale.apply(x))(x)
        factor = settings.table["gain"] = Scale.power = 7.0
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0].tolist(), factor, gain(), Scale.power

    assert use(compiled) == use(lambda fn: fn) == ([30, 30], 7, 7, 7)
