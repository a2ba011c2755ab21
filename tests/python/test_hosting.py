"""What Tiercel lacks runs in PyTorch, gives the right result, and is counted."""

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from compare import check, counting


def assert_hosted(fn, *args):
    compiled = torch.compile(fn, backend="tiercel")
    for _ in range(3):
        with counting() as gained:
            got = compiled(*args)
        want = fn(*args)
        assert type(got) is type(want)
        torch.testing.assert_close(got, want)
        assert gained.host_ops


def test_a_missing_op_is_one_step_between_compiled_ones():
    def fn(x):
        x.mul_(2)
        return torch.linalg.matrix_exp(x).t() + 1

    check(fn, torch.randn(4, 4) / 4, hosted={"aten.linalg_matrix_exp.default"})


def test_without_fallback_a_missing_op_is_an_error():
    compiled = torch.compile(lambda x: torch.linalg.matrix_exp(x), backend="tiercel", options={"fallback": False})
    with pytest.raises(RuntimeError, match=r"aten\.linalg_matrix_exp.*fallback is off"):
        compiled(torch.randn(3, 3))


def test_without_fallback_a_hosted_graph_is_an_error():
    compiled = torch.compile(lambda x: torch.vmap(torch.sin)(x), backend="tiercel", options={"fallback": False})
    with pytest.raises(Exception, match=r"vmap.*fallback is off"):
        compiled(torch.randn(2))


def test_frozen_weights_need_no_autograd():
    with torch.enable_grad():
        check(nn.Linear(6, 7).requires_grad_(False), torch.randn(4, 6))


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("wrap", [lambda x: x.as_subclass(Tagged), lambda x: TwoTensor(x, x + 1)])
def test_subclasses(wrap):
    assert_hosted(lambda x: x.sin() * 2, wrap(torch.randn(5)))


def test_vmap():
    assert_hosted(lambda x, y: torch.vmap(torch.dot)(x, y) + 1, torch.randn(4, 3), torch.randn(4, 3))


def test_vmap_around_a_compiled_function():
    x = torch.randn(4, 3)
    compiled = torch.compile(lambda row: row.softmax(0), backend="tiercel")
    with pytest.warns(RuntimeWarning, match="runs in PyTorch.*vmap"), counting() as gained:
        torch.testing.assert_close([torch.vmap(compiled)(x) for _ in range(3)], [x.softmax(1)] * 3)
    assert (gained.calls, gained.host_ops) == ({}, {"transformed_call": 3})
    with counting() as gained:
        torch.testing.assert_close(compiled(x[0]), x[0].softmax(0))
    assert (gained.calls, gained.host_ops) == ({"interpreter": 1}, {})


@pytest.mark.parametrize(
    "fn", [lambda z: z.conj().asin().real + 1, lambda z: z.conj().imag * 2, lambda z: z.chalf().cfloat().angle()]
)
@pytest.mark.filterwarnings("ignore:ComplexHalf support")
def test_what_complex_tensors_lack(fn):
    assert_hosted(fn, torch.randn(6, dtype=torch.complex64))


def test_a_lazily_negated_input():
    assert_hosted(lambda x: x + 1, torch.randn(6, dtype=torch.complex64).conj().imag)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (lambda s, x: torch.sparse.mm(s, x).relu() + 1, lambda x: x.relu().to_sparse()),
        (lambda q, x: (q.dequantize() @ x).relu() + 1, lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
    ],
)
def test_sparse_and_quantised_tensors(fn, make):
    """Dynamo itself keeps these out of its graphs, so Tiercel gets the function that their result goes to."""

    def tail(y):
        return y.sin() * 2

    def whole(*args):
        return tail(fn(*args))

    args, compiled = (make(torch.randn(4, 4)), torch.randn(4, 4)), torch.compile(whole, backend="tiercel")
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(compiled(*args), whole(*args))
    assert gained.calls["baseline"] >= 2
