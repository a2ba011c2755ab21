"""A graph that runs in PyTorch as a whole says so once, with the cause."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad


def warnings_of(work):
    with warnings.catch_warnings(record=True) as seen, torch.enable_grad():
        warnings.simplefilter("always")
        for _ in range(3):
            work()
    return [str(each.message) for each in seen if "Tiercel" in str(each.message)]


def leaf():
    return torch.ones(3, 2, requires_grad=True)


def with_a_tangent(f):
    with forward_ad.dual_level():
        f(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def with_overlap(f):
    memory = torch.ones(5)
    f(memory[:2], torch.ones(2), leaf())
    f(memory[:2], memory[1:3], leaf())


def gradient(y, x, **options):
    return torch.autograd.grad(y, x, torch.ones(y.shape), **options)


@pytest.mark.parametrize(
    ("fn", "use", "cause"),
    [
        (lambda x: torch.func.jvp(torch.sin, (x,), (x,)), lambda f: f(leaf()), "a function transform other than vmap"),
        (lambda x: x.sin(), lambda f: torch.vmap(f)(torch.ones(3)), "under vmap"),
        (lambda x: x.sin(), with_a_tangent, "under forward-mode"),
        (lambda x: x.sin(), lambda f: (f(torch.ones(3)), with_a_tangent(f)), "forward-mode tangent"),
        (lambda a, b, w: a.add_(1) * b * w, with_overlap, "overlaps another"),
        (lambda x: x.sin(), lambda f: gradient(f(x := leaf()), x, create_graph=True), "its own gradient"),
        (lambda x: x * 2, lambda f: F.embedding(torch.tensor([1]), f(leaf()), sparse=True).sum().backward(), "sparse"),
    ],
)
def test_one_warning_names_the_function_and_the_cause(fn, use, cause):
    compiled = torch.compile(fn, backend="tiercel")
    (message,) = warnings_of(lambda: use(compiled))
    assert cause in message
    assert __file__ in message


def test_a_compiled_graph_with_an_op_in_pytorch_gives_none():
    compiled = torch.compile(lambda x: torch.special.i0(x) * 2, backend="tiercel")
    assert not warnings_of(lambda: compiled(leaf()).sum().backward())


def test_without_fallback_a_replayed_backward_is_an_error():
    with torch.enable_grad():
        y = torch.compile(torch.sin, backend="tiercel", options={"fallback": False})(x := leaf())
    with pytest.raises(RuntimeError, match=r"its own gradient.*fallback is off"):
        gradient(y, x, create_graph=True)
