"""Dynamo reuses a region's body only for calls that it fits."""

import pytest
import torch
from torch import nn
from torch._dynamo.variables.higher_order_ops import WrapHigherOrderVariable

import tiercel
from compare import assert_near, assert_same, gradients

nested = torch.compiler.nested_compile_region
WEIGHT = torch.tensor([3.0, 5, 7])


class Pair(nn.Module):
    def __init__(self, is_tied=False):
        super().__init__()
        self.first = nn.Linear(3, 3)
        self.second = nn.Linear(3, 3)
        if is_tied:
            self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).sin())


class MarkedPair(Pair):
    @nested
    def forward(self, x):
        return super().forward(x)


def twice_first(mark):
    block = mark(lambda a, b: a * 2 + b)
    return lambda x, y: block(x, x) + block(x, y) * block(y, y)


def twice_later(mark):
    block = mark(lambda a, b, c: a * 2 + b * c)
    return lambda x, y: block(x, y, x + y) + block(x, x, y) * block(y, x, x)


def twice_in_containers(mark):
    block = mark(lambda pair, *, last: pair[0] * 2 + pair[1] - last.sin())
    return lambda x, y: block([x, x], last=y) + block([x, y], last=y) * block([y, x], last=y)


def given_what_it_reaches_for(mark):
    block = mark(lambda a: a * 2 + WEIGHT)
    return lambda x, y: block(WEIGHT) * block(x) + block(y)


def given_what_it_closes_over(mark):
    w = torch.randn(3)
    block = mark(lambda a: a * 2 + w)
    return lambda x, y: block(w) * block(x) + block(y)


def closures_of_one_function(mark):
    first, second = (mark((lambda w: lambda a: a * w)(torch.randn(3))) for _ in range(2))
    return lambda x, y: first(x) + second(x) * first(y)


def tied_weights(mark):
    block, layers = mark(lambda layer, a: layer(a)), [Pair(is_tied=True), Pair(), Pair(is_tied=True)]
    return lambda x, y: block(layers[2], block(layers[1], block(layers[0], layers[0](x)))) + y


def one_module_twice(mark):
    block, (first, second) = mark(lambda f, g, a: f(a) * g(a + 1)), (nn.Linear(3, 3) for _ in range(2))
    return lambda x, y: block(first, first, x) + block(first, second, y)


def without_gradients_first(mark):
    block = mark(lambda a: a.sin())

    def fn(x, y):
        with torch.no_grad():
            scale = block(x)
        return block(y) * scale

    return fn


@pytest.mark.parametrize(
    "make",
    [
        twice_first,
        twice_later,
        twice_in_containers,
        given_what_it_reaches_for,
        given_what_it_closes_over,
        closures_of_one_function,
        tied_weights,
        one_module_twice,
    ],
)
def test_calls_that_differ(make):
    assert_agrees(make(nested))


@pytest.mark.parametrize("make", [twice_first, closures_of_one_function])
def test_calls_of_tiercels_own_regions(make):
    assert_agrees(make(tiercel.region))


def assert_agrees(fn):
    assert_same(torch.compile(fn, backend="tiercel", fullgraph=True), fn, (torch.randn(3), torch.randn(3)))


@pytest.mark.parametrize("make", [twice_first, without_gradients_first])
def test_calls_that_differ_in_training(make):
    fn, args = make(nested), tuple(torch.randn(3, requires_grad=True) for _ in range(2))
    function = torch.compile(fn, backend="tiercel", fullgraph=True)
    assert_near(gradients(function, fn, args), gradients(fn, fn, args), 1e-6)


def test_layers_that_are_alike_are_still_traced_once(monkeypatch):
    traced, trace = [], WrapHigherOrderVariable.create_wrapped_node
    monkeypatch.setattr(
        WrapHigherOrderVariable,
        "create_wrapped_node",
        lambda *args, **kwargs: traced.append(1) or trace(*args, **kwargs),
    )
    model = nn.Sequential(*(MarkedPair() for _ in range(4)))
    assert_same(torch.compile(model, backend="tiercel", fullgraph=True), model, (torch.randn(3),))
    assert len(traced) == 1
