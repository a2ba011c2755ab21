"""Writes to inputs, what aliases what, and which state outlives a call."""

import pytest
import torch
from torch import nn

from compare import COMPILED, ON_GPU, assert_same, check, counting

aten = torch.ops.aten


def calls_of(fn, *arguments, hosted=()):
    """One compiled function meets each set of arguments three times."""
    compiled = torch.compile(fn, backend="tiercel", fullgraph=True)
    for args in arguments:
        for _ in range(3):
            with counting() as gained:
                assert_same(compiled, fn, args, exact=True)
        assert (gained.calls, set(gained.host_ops)) == ({COMPILED: 1}, set(hosted))


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: (a.add_(b), a * 2),
        lambda a, b: (a * 2, a.zero_(), b + 1),
        lambda a, b: (b.copy_(a), a.mul_(3), b - a),
        lambda a, b: a.copy_(a.t() + b),
        lambda a, b: (a[1:].add_(a[:-1] * 1), a.sum(0)),
        lambda a, b: (a.detach().add_(1), b[:0].zero_()),
        lambda a, b: torch.add(a, 1, out=b),
        lambda a, b: torch.mm(a, a, out=b).relu_(),
    ],
)
def test_writes(fn):
    check(fn, torch.randn(5, 5).round(), torch.randn(5, 5).round(), exact=True)


def test_inputs_that_begin_and_cease_to_overlap():
    def fn(a, b):
        before = b * 1
        a.add_(10)
        return before, b * 2, b[1:]

    pool, apart = torch.randn(20), (torch.randn(8), torch.randn(8))
    calls_of(
        fn, apart, (pool[:8], pool[3:11]), (pool[5:13], pool[:8]), (pool[:8], pool[8:16]), (pool[:8], pool[:8]), apart
    )


def test_one_op_on_partly_overlapping_inputs_raises_as_in_eager():
    compiled, pool = torch.compile(lambda a, b: a.add_(b), backend="tiercel"), torch.ones(12)
    for _ in range(3):
        compiled(pool[:4], pool[6:10])
        compiled(pool[:4], pool[:4])
        with pytest.raises(RuntimeError, match="single memory location"):
            compiled(pool[:4], pool[1:5])
    assert pool.tolist() == [22] * 4 + [1] * 8


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors is deprecated")
@pytest.mark.parametrize(
    ("write", "op"),
    [
        (lambda x, i: aten.masked_fill_.Scalar(x, x < 0, 1), "aten.masked_fill_.Scalar"),
        (lambda x, i: aten.index_fill_.int_Scalar(x, 1, i, 2), "aten.index_fill_.int_Scalar"),
        (lambda x, i: aten.index_put_.default(x, [i, i], i.float()), "aten.index_put_.default"),
    ],
)
def test_a_graph_is_compiled_around_a_write_to_an_expanded_tensor_that_eager_allows(write, op):
    def fn(x, i):
        return write(x.expand(3, 4), i) * 2

    calls_of(fn, (torch.tensor([[-1.0, 2, -3, 4]]), torch.tensor([1])), hosted=[op])


@pytest.mark.parametrize(
    "change",
    [aten.t_, lambda x: aten.transpose_(x, 1, 0), lambda x: aten.as_strided_(x, [2, 2], [1, 3])],
)
def test_metadata_changes_reach_the_callers_tensor(change):
    def fn(x):
        old = x[0]
        change(x)
        x[0] += 1
        return old, x * 2

    check(fn, torch.randn(3, 5), exact=True)


def test_a_write_invalidates_what_autograd_saved():
    compiled = torch.compile(lambda x: x.mul_(2), backend="tiercel")
    for _ in range(3):
        with torch.enable_grad():
            x = torch.ones(2)
            loss = (torch.ones(2, requires_grad=True) * x).sum()
            compiled(x)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_outputs_alias_as_in_eager():
    def fn(x):
        y, ones = x + 1, torch.ones(3)
        return x, x[1:], x + 0, x * 1, y, y.t(), y[0], x + 1, ones, ones[1:], torch.ones(3), x.to(x.dtype)

    check(fn, torch.randn(3, 4), exact=True)


@torch.library.custom_op("tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


@torch.compiler.nested_compile_region
def bump_in_region(x):
    return x.add_(1) * 1


def bump_in_next_segment(x):
    x.add_((x.sum() > -1).item())


@pytest.mark.parametrize("edit", [bump, bump_in_region, bump_in_next_segment, lambda x: x.add_(1)])
@pytest.mark.parametrize("make", [lambda: torch.zeros(3), lambda: torch.tensor([0.0, 0.0, 0.0])])
def test_a_constant_is_fresh_whoever_writes_to_it(make, edit):
    def fn(x):
        constant, twin = make(), make()
        edit(constant)
        return constant, constant, twin, x + constant

    compiled = torch.compile(fn, backend="tiercel", fullgraph=True)
    for _ in range(4):
        with counting() as gained:
            first, again, twin, total = compiled(torch.ones(3))
        assert first is again
        assert (first.tolist(), twin.tolist(), total.tolist()) == ([1] * 3, [0] * 3, [2] * 3)
        first.add_(5)
        twin.add_(5)
    assert gained.calls == {COMPILED: 1}


def test_a_modules_state_lasts_and_a_calls_does_not():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("buffer", torch.zeros(1))
            self.attribute = torch.zeros(1)

        def forward(self, x):
            self.made = torch.zeros(1)
            return self.buffer.add_(x) + self.attribute.add_(x) + self.made.add_(x)

    compiled = torch.compile(Counter(), backend="tiercel", options={"tier": "baseline"} if ON_GPU else None)
    with counting() as gained:
        assert [compiled(torch.ones(1)).item() for _ in range(4)] == [3, 5, 7, 9]
    assert (gained.calls[COMPILED], gained.host_ops) == (3, {})


@pytest.mark.parametrize(
    "update", [lambda w: w.mul_(2), lambda w: w.data.mul_(2), lambda w: w.numpy(force=True).__imul__(2)]
)
def test_weights_are_read_live(update):
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.Flatten(2), nn.Linear(64, 48)).eval()
    compiled, x = torch.compile(model, backend="tiercel"), torch.randn(2, 8, 10, 10)
    for weight in [torch.ones(1)] * 3 + [*model.parameters(), model[1].running_var]:
        update(weight)
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
