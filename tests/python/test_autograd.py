"""What autograd's users can see of a compiled call: writes, missing gradients, second gradients and memory."""

import copy
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from compare import TARGETS, assert_near, check_gradients, counting, gradients


@pytest.fixture(autouse=True)
def with_gradients(fresh_state):
    with torch.enable_grad():
        yield


def compiled(fn, **options):
    return torch.compile(fn, backend="tiercel", fullgraph=True, options={"tier": "baseline"} | options)


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


def test_batch_norm_statistics_are_written_by_the_plan():
    ours = nn.Sequential(nn.Conv2d(2, 5, 3, bias=False), nn.BatchNorm2d(5))
    theirs, function = copy.deepcopy(ours), compiled(ours)
    for _ in range(3):
        x = torch.randn(4, 2, 6, 6)
        with torch.profiler.profile() as profile, counting() as gained:
            y = function(x)
        assert_near((y, ours.state_dict()), (theirs(x), theirs.state_dict()), 1e-5)
    assert gained.calls == {"baseline": 1}
    assert not {
        event.name for event in profile.events() if event.cpu_parent and event.cpu_parent.name != "aten::clone"
    } & {"aten::copy_", "aten::add_"}


def test_a_write_that_autograd_must_see():
    def fn(x, w):
        x[1:].mul_(w)
        return x.sum(0)

    def through(function):
        def outer(x, w):
            x = x * 2
            return function(x, w), x.sin()

        return gradients(outer, outer, args)

    args, function = (leaf(3, 4), leaf(4)), compiled(fn, fallback=False)
    for _ in range(3):
        assert_near(through(function), through(fn), 1e-6)


@pytest.mark.parametrize("starts", [(4, 2, 4), (2, 4, 1)])
def test_inputs_that_begin_or_cease_to_overlap(starts):
    def fn(total, x, w):
        total.add_(1)
        return x * w

    function, w = compiled(fn), leaf(4)
    for start in starts:
        results = []
        for f in (function, fn):
            memory = torch.arange(8.0)
            results.append((gradients(f, f, (memory[:4], memory[start : start + 4], w)), memory))
        torch.testing.assert_close(*results)


def test_the_backward_graph_waits_until_it_is_needed(monkeypatch):
    from tiercel import _training

    names, translate = [], _training.translate
    monkeypatch.setattr(_training, "translate", lambda name, *args: names.append(name) or translate(name, *args))
    y = torch.compile(lambda x: x.sum(1).sin(), backend="tiercel", dynamic=True)(leaf(3, 4))
    assert len(names) == 1
    y.sum().backward()
    assert names == [names[0], f"{names[0]}_backward"]


def test_saved_activations_are_freed_during_the_backward():
    alive = []

    @torch.library.custom_op("tiercel_test::count_saved", mutates_args=())
    def count_saved(g: torch.Tensor) -> torch.Tensor:
        alive.append(sum(reference() is not None for reference in saved))
        return g.clone()

    count_saved.register_fake(torch.empty_like)

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            return count_saved(g) * 2

    def fn(x, w):
        x = Probe.apply(x)
        for _ in range(4):
            x = (x @ w).tanh()
        return x.sum()

    def note(x):
        if x.numel() > 64:
            saved.append(weakref.ref(x.untyped_storage()))
        return x.detach()

    function = compiled(fn)
    for _ in range(2):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            loss = function(leaf(1 << 17, 8), leaf(8, 8))
        loss.backward()
    assert len(saved) >= 4
    assert alive == [0, 0]


def test_an_output_with_no_gradient_contributes_nothing():
    def fn(x, w, v):
        return (x * w).sin(), (x * v).sqrt()

    function = compiled(fn, fallback=False)
    for used in (0, 0, 1, 0):
        results = []
        for f in (function, fn):
            args = [torch.tensor([0.0, 2], requires_grad=True) for _ in range(3)]
            f(*args)[used].sum().backward()
            results.append([x.grad for x in args])
        assert results[0][2 - used] is None
        torch.testing.assert_close(*results, equal_nan=True)


def test_a_gradient_penalty():
    ours = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))
    theirs, x = copy.deepcopy(ours), leaf(5, 3)

    def penalised(critic):
        def fn(x):
            (slope,) = torch.autograd.grad(critic(x * 2).square().sum(), x, create_graph=True)
            return slope.square().sum()

        return fn

    function = compiled(ours)
    for _ in range(2):
        with counting() as gained:
            got = gradients(penalised(function), ours, (x,))
        assert_near((got, ours.state_dict()), (gradients(penalised(theirs), theirs, (x,)), theirs.state_dict()), 1e-4)
        assert gained.host_ops["create_graph"] == 1


def test_a_retained_graph_runs_again():
    x = leaf(5)
    y = compiled(lambda x: x.exp().sin().sum())(x)
    first = torch.autograd.grad(y, x, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(y, x), first)
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_an_input_that_is_later_written_is_not_kept_alive():
    x = leaf(4) * 2
    x += compiled(lambda x: x + 1)(x)
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_autocast():
    def fn(x, w, v):
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(F.linear(F.layer_norm(F.conv1d(x, v), (6,)).relu(), w).flatten(1), torch.arange(4))

    check_gradients(fn, leaf(4, 3, 8), leaf(9, 6), leaf(5, 3, 3), tolerance=1e-2)


def test_autocast_around_the_call():
    model, x = nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 2)), leaf(4, 6)
    function = compiled(model, fallback=False)
    for _ in range(2):
        got, want = (gradients(torch.autocast("cpu", torch.bfloat16)(f), model, (x,)) for f in (function, model))
        assert got[0].dtype == torch.bfloat16
        assert_near(got, want, 1e-2)


@pytest.mark.parametrize("p", [0, 0.3])
def test_checkpointing_saves_less_and_draws_the_same(p):
    def block(x, w):
        return F.dropout((x @ w).tanh(), p) @ w

    def fn(x, w):
        return checkpoint(block, checkpoint(block, x, w, use_reentrant=False), w, use_reentrant=False)

    def saved_floats(function):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.shape) or x, lambda x: x):
            compiled(function)(*args)
        return sum(40 in each for each in sizes)

    args = leaf(40, 8), leaf(8, 8)
    draws = ["random.get_rng_state", "random.set_rng_state"]
    check_gradients(fn, *args, hosted=draws if p else (), targets=TARGETS[:2])
    assert saved_floats(fn) == 2 < saved_floats(lambda x, w: block(block(x, w), w))


def test_a_branch_and_a_size_from_data():
    def fn(x):
        kept = x[x > 0]
        return kept.square().sum(), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    check_gradients(fn, leaf(12), targets=TARGETS[:1])
    check_gradients(fn, (-leaf(12).abs()).detach().requires_grad_(), targets=TARGETS[:1])


def test_a_custom_op_that_writes():
    @torch.library.custom_op("tiercel_test::count", mutates_args=["counter"])
    def count(counter: torch.Tensor) -> None:
        counter += 1

    def fn(x, counters):
        count(counters[1:])
        return x * counters

    function, x, ours, theirs = compiled(fn), leaf(3), torch.zeros(3), torch.zeros(3)
    for _ in range(3):
        torch.testing.assert_close((gradients(function, fn, (x, ours)), ours), (gradients(fn, fn, (x, theirs)), theirs))


def test_check_covers_both_graphs():
    model, x = nn.Linear(3, 4), leaf(2, 3)
    function = compiled(model, check=True)
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            assert_near(gradients(function, model, (x,)), gradients(model, model, (x,)), 1e-6)
        assert gained.calls == {tier: 2}


def test_a_hidden_write_bumps_the_version_and_a_float_may_change():
    def fn(w, x, rate):
        with torch.no_grad():
            w.mul_(rate)
        return (w * x * rate).sin()

    function, ours, x = compiled(fn, fallback=False), leaf(5), leaf(5)
    theirs = copy.deepcopy(ours)
    for rate in (0.5, 0.7, 0.9, 1.1):
        version = ours._version
        assert_near(gradients(function, fn, (ours, x, rate)), gradients(fn, fn, (theirs, x, rate)), 1e-6)
        assert ours._version == version + 1
