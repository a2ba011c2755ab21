"""Autocast gives eager's dtypes: for each op that it lists, inside the ops that it does not, and in a backward."""

import contextlib
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from autocast_samples import listed_ops, real, sample_for
from compare import TARGETS, check, check_gradients, counting, relative_error, tensors
from tiercel._backend import backend
from tiercel._devices import autocasting
from tiercel._tracer import translate

low_dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def graph_of(fn, args):
    """One call, of which each tensor is an input."""
    graph = Graph()
    inputs = tree_map_only(torch.Tensor, lambda _: graph.placeholder(f"x{len(graph.nodes)}"), args)
    graph.output((graph.call_function(fn, tuple(inputs)),))
    return GraphModule({}, graph)


def in_both_precisions(args, dtype):
    return args, tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, args)


def outcome(fn, *args):
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        return tensors(fn(*args))


def assert_follows_on_the_cpu(fn, sample, dtype):
    """Returns whether eager could run it."""
    has_run = False
    for args in in_both_precisions(sample, dtype):
        with torch.autocast("cpu", dtype):
            if (want := outcome(fn, *args)) is None:
                continue
            with warnings.catch_warnings(action="ignore"):
                got = tensors(backend(graph_of(fn, args), tensors(args))(*tensors(args)))
        assert_close(got, want, rtol=0.03, atol=0.01, msg=lambda text: f"{fn}: {text}")
        has_run = True
    return has_run


def assert_follows_on_a_gpu(fn, sample, dtype):
    """Fake tensors meet the same rules as real ones."""
    seen, has_run = [], False

    def observed(*args):
        seen[:] = tensors(fn(*args))
        return seen

    for real_args in in_both_precisions(sample, dtype):
        with FakeTensorMode(), autocasting(((dtype, False), (dtype, True))):
            args = tree_map_only(torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device="cuda"), real_args)
            if (want := outcome(fn, *args)) is None:
                continue
            translate("f", graph_of(observed, args), tensors(args))
        assert [x.dtype for x in seen] == [x.dtype for x in want], fn
        has_run = True
    return has_run


@low_dtypes
def test_each_op_that_it_lists_for_the_cpu(dtype):
    refused = [op for op in listed_ops("cpu") if not assert_follows_on_the_cpu(op, sample_for(op), dtype)]
    assert set(refused) <= {torch.ops.aten.mkldnn_rnn_layer.default}  # It needs instructions for 16-bit floats.


@low_dtypes
def test_each_op_that_it_lists_for_cuda(dtype):
    refused = [op for op in listed_ops("cuda") if not assert_follows_on_a_gpu(op, sample_for(op), dtype)]
    # Autocast forbids the first, and the others have no fake kernels.
    assert {op._opname for op in refused} <= {
        "binary_cross_entropy",
        "cudnn_convolution",
        "cudnn_convolution_transpose",
    }


def pools_and_pads(x):
    return (
        *(F.pad(x, (1, 1), "reflect"), F.pad(x, (1, 1, 1, 1), "replicate"), F.pad(x, (1, 1), "circular")),
        *(F.adaptive_avg_pool3d(x[None], 2), F.max_pool3d(x[None], 2), F.interpolate(x, scale_factor=2)),
    )


def products(a, b):
    return (
        *(torch.einsum("ij,jk", a, b), torch.einsum("ij,ij->ij", a, b), torch.tensordot(a, b, 1), torch.inner(a, b)),
        *(
            torch.linalg.multi_dot([a, b, a]),
            torch.linalg.matrix_power(a, 3),
            torch.gru_cell(a, b, *[a.repeat(3, 1)] * 2),
        ),
    )


def reductions(a, b):
    return (
        *(a.square(), F.normalize(a), F.cross_entropy(a, b), F.pairwise_distance(a, b), F.rms_norm(a, [3])),
        *(a.logsumexp(0), torch.hstack([a, b]), F.softmin(a, 0), a.std(), a.norm()),
    )


def with_gradients_of_their_own(a, x):
    return (
        F.affine_grid(a[None, :2], [1, 1, 3, 3], align_corners=False),
        torch.convolution(x, x, None, [1], [0], [1], False, [0], 1),
        F.bilinear(a, a, x),
    )


@low_dtypes
@pytest.mark.parametrize(
    ("fn", "ranks"),
    [(pools_and_pads, [3]), (products, [2, 2]), (reductions, [2, 2]), (with_gradients_of_their_own, [2, 3])],
)
def test_inside_ops_that_it_does_not_list(fn, ranks, dtype):
    sample = tuple(real(*[3] * rank) for rank in ranks)
    assert assert_follows_on_the_cpu(fn, sample, dtype)
    if fn is not with_gradients_of_their_own:  # A fake tensor never enters those kernels.
        assert assert_follows_on_a_gpu(fn, sample, dtype)


def test_what_it_reaches_into_stays_native_and_the_rest_stays_whole():
    def fn(a):
        with torch.autocast("cpu", torch.bfloat16):
            same = F.dropout(a.contiguous().reshape(3, 3), training=False)
            return F.pad(torch.einsum("ij,jk", same.mul_(2), a)[None], (1, 1), "reflect")

    compiled = torch.compile(fn, backend="tiercel", dynamic=True, options={"tier": TARGETS[0][1]})
    for tier in ("interpreter", TARGETS[0][1]):
        ours = real(3, 3)
        theirs = ours.clone()
        with counting() as gained:
            assert_close((compiled(ours), ours), (fn(theirs), theirs))
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {})


@torch.library.custom_op("tiercel_test::squared", mutates_args=())
def squared(x: torch.Tensor) -> torch.Tensor:
    return x @ x


squared.register_fake(torch.empty_like)
squared.register_autograd(lambda ctx, g: g.float())


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("op", [squared, lambda a: F.affine_grid(a[None, :2], [1, 1, 3, 3], align_corners=False)])
def test_conversions_that_tracing_does_not_see(op, trains):
    x = real(3, 3).requires_grad_(trains)
    with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_close(torch.compile(lambda x: op(x) * 2, backend="tiercel")(x), op(x) * 2)


def test_the_fused_encoder_layer():
    def fn(x):
        return layer(x).prod(0)

    layer, x = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(torch.compile(fn, backend="tiercel")(x), fn(x))


def mixed(x, w):
    low = x @ w
    with torch.autocast("cpu", enabled=False):
        return low, x @ w


class InFloat32(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x @ w

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return g @ w.T, x.T @ g


in_a_region = torch.compiler.nested_compile_region(mixed)


@pytest.mark.parametrize(
    ("fn", "dtype", "is_native"),
    [
        (mixed, torch.float16, True),
        (mixed, torch.bfloat16, True),
        (lambda x, w: (in_a_region(x, w)[1] + in_a_region(w, x)[1],), torch.bfloat16, True),
        (lambda x, w: (InFloat32.apply(x, w),), torch.bfloat16, False),
    ],
)
def test_a_backward_follows_the_state_that_it_is_called_under(fn, dtype, is_native):
    def gradient(function, is_inside):
        with torch.enable_grad(), torch.autocast("cpu", dtype):
            y = function(x, w)[-1]
        with torch.autocast("cpu", dtype, enabled=is_inside):
            return torch.autograd.grad(y, w, tangent)[0]

    x, w, tangent = torch.randn(8, 8), torch.randn(8, 8, requires_grad=True), torch.randn(8, 8)
    compiled = torch.compile(fn, backend="tiercel", fullgraph=True)
    with counting() as gained:
        for is_inside in (False, True, False, True):
            assert relative_error(gradient(compiled, is_inside), gradient(fn, is_inside)) < 1e-5
    assert (sum(gained.calls.values()), gained.host_ops) == ((8, {}) if is_native else (6, {"backward": 2}))


@pytest.mark.parametrize("is_on", [False, True])
def test_views_that_are_made_of_other_views_stay_native(is_on):
    def parts(x, w):
        with torch.autocast("cpu", enabled=is_on):
            return w.narrow(0, 1, 2) * 2, w.chunk(2)[1] + 1, x.diff(prepend=w), x.narrow(1, 0, 3).cumsum(0)

    args = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    check(parts, *args)
    check_gradients(parts, *args)
