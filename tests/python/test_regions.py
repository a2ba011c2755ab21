"""Regions: compiled once for all their calls, forward and backward, with options of their own."""

import gc
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tiercel
from compare import TARGETS, assert_near, assert_same, check_gradients, counting, gradients

nested = torch.compiler.nested_compile_region
JOURNAL = []


@torch.library.custom_op("tiercel_test::journal", mutates_args=())
def journal(x: torch.Tensor) -> None:
    JOURNAL.append(x.sum().item())


journal.register_fake(lambda x: None)
journal.register_effect(torch._library.effects.EffectType.ORDERED)


def compiled(fn, **options):
    return torch.compile(fn, backend="tiercel", fullgraph=True, options={"tier": "baseline"} | options)


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(24), nn.Linear(24, 40), nn.Linear(40, 24)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Marked(Layer):
    @nested
    def forward(self, x):
        return super().forward(x)


def compile_stack(kind, depth):
    """Returns what was compiled for the forward graph, and for the backward."""
    torch._dynamo.reset()
    gc.collect()  # Kernels that are still alive would be shared.
    model, x = nn.Sequential(*(kind() for _ in range(depth))), leaf(10, 24)
    function, want = compiled(model, fallback=False), gradients(model, model, (x,))
    with counting() as forward, torch.enable_grad():
        function(x), function(x)
    with counting() as backward:
        for _ in range(2):
            assert_near(gradients(function, model, (x,)), want, 1e-5)
    assert backward.calls["baseline"] == 3
    return [(each.kernels_compiled, each.variants_compiled) for each in (forward, backward)]


@pytest.mark.full
@pytest.mark.parametrize(("kind", "depth"), [(Marked, 48), (Layer, 12)])
def test_more_layers_compile_no_more_kernels(kind, depth):
    for (few, _), (many, _) in zip(compile_stack(kind, 4), compile_stack(kind, depth), strict=True):
        assert 0 < many <= few


def test_a_region_is_one_function_in_inference():
    model, x = nn.Sequential(*(Marked() for _ in range(6))), torch.randn(10, 24)
    function = compiled(model, freeze=True)
    with counting() as gained:
        for _ in range(3):
            assert_same(function, model, (x,))
    assert gained.calls == {"interpreter": 1, "baseline": 2}
    assert gained.kernels_compiled < 8


def test_one_tensor_passed_twice_and_regions_within_regions():
    inner = tiercel.region(lambda x, y: x.sin() * y)
    outer = nested(lambda x, y: inner(x, x) + inner(x, y))
    check_gradients(lambda x, y: outer(x, y) + outer(y, x), leaf(5), leaf(5), targets=TARGETS[:1])


@pytest.mark.parametrize("partitioner", ["min_cut", "default"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("root", [0, 1])
def test_an_output_that_gets_no_gradient_contributes_nothing(partitioner, is_nested, root):
    inner = tiercel.region(lambda x, w, v: ((x * w).cos(), (x * v).sqrt()), partitioner=partitioner)
    block = nested(lambda x, w, v: inner(x * 2, w, v)) if is_nested else inner

    def fn(x, w, v, u):
        first, of_v = block(x, w, v)
        second, _ = block(first, w, u)  # The slope of its square root is infinite.
        return second, of_v

    def gradients_of(function):
        with torch.enable_grad():
            return torch.autograd.grad(function(*args)[root].sum(), args, allow_unused=True)

    args = [x.requires_grad_() for x in (torch.rand(5), torch.rand(5), torch.full((5,), float(root)), torch.zeros(5))]
    want, function = gradients_of(fn), compiled(fn)
    assert want[3] is None
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            torch.testing.assert_close(gradients_of(function), want)
        assert tier in gained.calls
        assert not gained.host_ops


def test_the_programs_own_zeros_are_not_taken_for_a_missing_gradient():
    inner = nested(lambda x, w, h: ((x * h.cos()).sin(), (x * w + h).cos()))

    @nested
    def middle(x, w):
        first, second = inner(x, w, torch.zeros(3))
        return first + inner(second, w, torch.zeros(3))[1]

    outer = nested(lambda x, w: middle(x, w) * 2)
    check_gradients(lambda x, w: outer(x, w) + outer(w, x), leaf(3), leaf(3), targets=TARGETS[:1])


def test_sizes_and_outputs_that_need_no_gradient():
    @nested
    def block(x):
        return x.sin(), x.shape[0] * 2, x.argmax(), x.detach().cos()

    def fn(x):
        y, size, peak, cosine = block(x)
        z, *rest = block(y)
        return z * size + cosine, peak, rest

    check_gradients(fn, leaf(7), dynamic=True, targets=TARGETS[:1])


@pytest.mark.parametrize("trains", [False, True])
def test_effects_stay_in_order_and_writes_land(trains):
    @nested
    def block(x, total):
        journal(x.detach())
        return x * 2 + total

    @nested
    def tally(x, total):
        total.add_(x.detach())
        return x.sin()

    def fn(x, total):
        y = tally(block(x, total), total)
        journal(total)
        return tally(block(y, total), total)

    def history(function):
        JOURNAL.clear()
        total = torch.zeros(4)
        results = [gradients(function, fn, (x, total)) if trains else function(x, total) for _ in range(3)]
        return results, total, list(JOURNAL)

    x = leaf(4)
    with counting() as gained:
        torch.testing.assert_close(history(compiled(fn)), history(fn))
    assert gained.host_ops == {"tiercel_test.journal.default": 9}


def test_tiers_of_its_own():
    block = tiercel.region(lambda x: x.sin() * x, tier="interpreter", backward_tier="optimized")
    function, x = compiled(lambda x: block(block(x)), tier="optimized"), leaf(5)
    for _ in range(2):
        with counting() as forward, torch.enable_grad():
            y = function(x)
        with counting() as backward:
            y.backward(torch.ones(5))
    assert (forward.calls, backward.calls) == ({"interpreter": 1}, {"optimized": 1})


def test_a_partitioner_of_its_own():
    def saved_by(partitioner):
        block, saved = tiercel.region(lambda x: x.sin().cos().sin(), partitioner=partitioner), []
        function = compiled(lambda x: block(x))
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            assert_near(gradients(function, block, (x,)), want, 1e-6)
        torch._dynamo.reset()
        return len(saved)

    x = leaf(64)
    want = gradients(lambda x: x.sin().cos().sin(), None, (x,))
    assert (saved_by("min_cut"), saved_by("default")) == (2, 3)


@pytest.mark.parametrize(("cap", "tier"), [(1, "interpreter"), (2, "baseline")])
def test_a_cap_on_its_variants(cap, tier):
    block = tiercel.region(max_variants=cap)(lambda x: x.sin() + 1)
    fn, x = (lambda x: block(x) + block(x.t())), torch.randn(4, 4)
    function = compiled(fn)
    for _ in range(2):
        with counting() as gained:
            assert_same(function, fn, (x,))
    assert gained.calls == {tier: 1}


def test_ops_that_it_keeps_whole():
    block = tiercel.region(lambda x: F.gelu(x) * 2, keep_whole=["gelu", torch.ops.aten.gelu_backward])
    hosted = ["aten.gelu.default", "aten.gelu_backward.default"]
    check_gradients(lambda x: block(x) + F.silu(x), leaf(9), hosted=hosted, targets=TARGETS[:1])


def test_a_method_and_two_regions_of_one_function():
    class Own(Layer):
        @tiercel.region(tier="baseline")
        def forward(self, x):
            return super().forward(x)

    check_gradients(nn.Sequential(Own(), Own()), leaf(3, 24), targets=TARGETS[:1])
    slow, quick = (tiercel.region(Layer.forward, tier=tier) for tier in ("interpreter", "baseline"))
    layer, x = Layer(), torch.randn(3, 24)
    for block, tier in ((quick, "baseline"), (slow, "interpreter")):
        function = compiled(lambda x, block=block: block(layer, x))
        for _ in range(2):
            with counting() as gained:
                assert_same(function, layer, (x,))
        assert gained.calls == {tier: 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tier": "fast"}, "tier must be one of"),
        ({"partitioner": "best"}, "partitioner must be one of"),
        ({"max_variants": 0}, "max_variants must be"),
        ({"keep_whole": ["gleu"]}, "no op named 'gleu'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tiercel.region(**options)


@pytest.mark.full
def test_the_log_says_why_a_second_backward_was_needed():
    program = """
import torch
block = torch.compiler.nested_compile_region(lambda x, w: (x @ w).tanh())
fn = torch.compile(lambda x, w: (block(x, w) * x).sum() + block(x * 2, w).sum(), backend="tiercel")
fn(*(torch.randn(6, 6, requires_grad=True) for _ in range(2))).backward()
"""
    environment = os.environ | {"TIERCEL_LOG": "guards"}
    log = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    lines = [line for line in log.stderr.splitlines() if line.startswith("tiercel:")]
    assert len(lines) == 1
    assert all(word in lines[0] for word in ("backward", "region", "tangents", "stride"))


def test_bodies_that_differ_only_in_a_complex_number():
    first, second = nested(lambda z: z * 1j), nested(lambda z: z * 2j)

    def fn(z):
        return first(first(z)) + second(second(z))

    assert_same(compiled(fn), fn, (torch.randn(3, dtype=torch.complex64),))
