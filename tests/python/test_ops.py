"""Each op family against eager, on both tiers and in both instruction sets."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from compare import assert_same, check, counting
from tiercel import _core

aten = torch.ops.aten
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


def whole_numbers(*sizes, dtype=torch.float32):
    return torch.randint(1, 9, sizes).to(dtype)


def test_each_signature_is_pytorchs():
    for name, signature in _core.op_signatures().items():
        if name.startswith("aten."):
            _, packet, overload = name.split(".")
            theirs = getattr(getattr(aten, packet), overload)._schema.arguments
            ours = torch._C.parse_schema(f"aten::{signature.replace('=int64', '=long')} -> ()").arguments
            facts = [[(a.name, a.default_value, a.kwarg_only, a.is_write) for a in side] for side in (ours, theirs)]
            assert facts[0] == facts[1], name


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_and_logic(dtype):
    def fn(a, b):
        arithmetic = a + b, a - 3, a * b, a // b, a % b, a.fmod(3), a**2, -a, a.abs(), a.maximum(b), a.clamp(2, 5)
        return arithmetic, a < b, a == 3, (a > 2) & (b != 4), torch.where(a > b, a, b), a.masked_fill(a > b, 1), a / b

    check(fn, whole_numbers(5, 19, dtype=dtype), whole_numbers(19, dtype=dtype), exact=True)


def test_type_promotion():
    def fn(*xs):
        return [[x + y for y in xs] + [x * 2, x * 2.5, x + True, x * xs[0][0].double()] for x in xs]

    check(fn, *(whole_numbers(3, dtype=dtype) for dtype in [*DTYPES, torch.bool]), exact=True)


def test_conversions():
    check(
        lambda *xs: [x.to(y.dtype) for x in xs for y in xs],
        *(whole_numbers(21, dtype=d) for d in [*DTYPES, torch.bool]),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_and_activations(dtype):
    functions = [torch.exp, torch.sigmoid, torch.tan, torch.atan, torch.sinh, torch.erf, torch.floor, torch.round]
    functions += [F.relu, F.gelu, F.silu, F.mish, F.elu, F.softplus, F.hardswish, F.hardsigmoid, F.leaky_relu, F.relu6]
    check(lambda x: [f(x) for f in functions] + [x.abs().log(), x.abs().sqrt()], torch.randn(3, 35).to(dtype))


def test_optimizer_updates():
    def fn(p, g, m, v):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        return p.addcdiv_(m, v.sqrt().add_(1e-8), value=-1e-3)

    check(fn, torch.randn(99), torch.randn(99), torch.randn(99), torch.rand(99))


def test_views_keep_eagers_strides_and_aliasing():
    def fn(x):
        y = x.permute(2, 0, 1) * 2
        views = (
            y[1:, ::2],
            y.flatten(1),
            y.reshape(-1),
            y.unsqueeze(1).expand(-1, 3, -1, -1),
            y.diagonal(1),
            y.unfold(0, 2, 2),
        )
        return views, x[1].t(), x.chunk(2, 2), y.contiguous(), x.contiguous(), y.as_strided((2, 3), (5, 1), 2) + 1

    check(fn, torch.randn(3, 4, 5), exact=True)


def test_writes_through_views():
    def fn(x, y):
        before = x.clone()
        x[1:, ::2] = y[:2] * 2
        x.t()[0].mul_(3)
        x[1:] = x[:-1] + 1
        x.reshape(-1)[3:5].zero_()
        return before, x[2]

    check(fn, torch.randn(5, 4), torch.randn(3), exact=True)


@pytest.mark.parametrize("dims", [0, 1, -1, (0, 2), (0, 1, 2)])
def test_reductions(dims):
    def fn(x):
        plain = (
            x.sum(dims),
            x.mean(dims, keepdim=True),
            x.amax(dims),
            x.amin(dims),
            x.var(dims),
            x.std(dims, correction=0),
        )
        return plain, x.logsumexp(dims), torch.linalg.vector_norm(x, 3, dims), (x > 1).any(dims), (x > 0).sum(dims)

    check(fn, torch.randn(6, 20, 35))


@pytest.mark.parametrize("dim", [0, 1])
def test_places_scans_and_softmax(dim):
    x = whole_numbers(19, 37)
    x[3, 5] = x[3, 30] = torch.nan
    check(
        lambda x: (x.max(dim), x.argmin(dim), x.cumsum(dim), (x / 4).cumprod(dim), x.softmax(dim), x.log_softmax(dim)),
        x,
    )


def test_norms():
    def fn(x, w, b):
        running = b.clone(), w.abs()
        trained = F.batch_norm(x, *running, w, b, training=True)
        return (
            F.layer_norm(x, (6,), w, b),
            F.group_norm(x, 3, w, b),
            F.batch_norm(x, b, w.abs(), w, b),
            trained,
            running,
        )

    check(fn, torch.randn(2, 6, 5, 6), torch.randn(6), torch.randn(6))


def test_gathers_and_scatters():
    def fn(x, i):
        reads = x[i], x[:, i], x[i, -i], F.embedding(i, x), x.index_select(1, i), x.gather(1, i.expand(2, -1))
        return reads, x.index_add(0, i, x[:4]), x.scatter_add(1, i.expand(2, -1), x), x.index_put((i,), x[0], True)

    check(fn, whole_numbers(5, 7), torch.tensor([4, 0, 4, 2]), exact=True)


def test_joining_and_padding():
    def fn(a, b):
        joined = torch.cat([a, b], 1), torch.cat([a, b, a * 2]), torch.stack([a, b], -1)
        return joined, F.pad(a, (2, -1, 0, 3), value=9), a.flip(0, 1), a.repeat(2, 1, 3), a.tril(1), a.triu()

    check(fn, torch.randn(4, 19), torch.randn(4, 19), exact=True)


def test_factories():
    check(
        lambda x: (
            torch.arange(2, 40, 3),
            torch.arange(5, -5, -1.0, dtype=torch.int64),
            torch.eye(3, 4),
            torch.full_like(x.t(), 2),
            x.new_ones(3),
        ),
        torch.ones(2, 3),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_matrix_products(dtype):
    def fn(a, b):
        return (
            a @ b,
            a[0] @ b[:, 0],
            a @ a.mT,
            F.linear(a, b.t(), b[0]),
            torch.addmm(b[1], a[0, ::2], b, beta=2, alpha=3),
        )

    check(fn, whole_numbers(3, 6, 9, dtype=dtype) % 3, whole_numbers(9, 5, dtype=dtype) % 3, exact=True)


def test_attention():
    def fn(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, is_causal=True), attend(q, k, v, mask), attend(q, k[:, :2], v[:, :2], enable_gqa=True)

    mask = torch.rand(2, 1, 9, 9) > 0.3
    mask[0, 0, 2] = False
    check(fn, *torch.randn(3, 2, 9, 4, 8).transpose(2, 3), mask)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_convolutions(dims, dtype):
    convolve, transposed = getattr(F, f"conv{dims}d"), getattr(F, f"conv_transpose{dims}d")

    def fn(x, w, b):
        grouped = convolve(x, w[:, :2], None, 1, 2, 2, groups=2)
        return convolve(convolve(x, w, b, 2, 1).relu(), w, padding=1), grouped, transposed(x, w, b, 2, 1, 1)

    sizes = (2, 4, *[7] * dims), (4, 4, *[3] * dims), (4,)
    check(fn, *(whole_numbers(*size, dtype=dtype) for size in sizes), exact=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooling(layout):
    def fn(x):
        maxima = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.adaptive_max_pool2d(x, (3, 4), True)
        average = F.avg_pool2d(x, 3, 2, 1, True, False)
        backward = aten.avg_pool2d_backward(average, x, [3, 3], [2, 2], [1, 1], True, False, None)
        return maxima, average, backward, F.adaptive_avg_pool2d(x, (5, 2)), F.adaptive_avg_pool2d(x, 1)

    check(fn, torch.randn(2, 5, 11, 20).contiguous(memory_format=layout))


def gradient_of(forward, x):
    """The backward ops that autograd would call, as a function that needs no autograd."""

    def backward(x):
        y = forward(x.requires_grad_())
        return torch.autograd.grad(y, x, y.detach())

    with torch.enable_grad():
        return make_fx(backward)(x.clone())


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_pooling_and_upsampling_with_their_backward_ops(dims):
    def pool(name, *args, **kwargs):
        return lambda x: getattr(F, f"{name}{dims}d")(x, *args, **kwargs)

    linear = ["linear", "bilinear", "trilinear"][dims - 1]
    forwards = [
        pool("max_pool", 3, 2, 1, ceil_mode=True),
        pool("max_pool", 2, 1, dilation=2),
        pool("avg_pool", 3, 2, 1, ceil_mode=True, count_include_pad=False),
        pool("avg_pool", 7, 1),
        pool("adaptive_max_pool", 3),
        pool("adaptive_avg_pool", (5, 11, 2)[:dims]),
        lambda x: F.interpolate(x, scale_factor=1.7),
        lambda x: F.interpolate(x, size=5, mode="nearest-exact"),
        lambda x: F.interpolate(x, scale_factor=2.3, mode=linear),
        lambda x: F.interpolate(x, size=4, mode=linear, align_corners=True),
        *[lambda x: F.interpolate(x, size=(13, 5), mode="bicubic")] * (dims == 2),
    ]
    x = torch.randn(2, 3, *(7, 8, 9)[:dims], dtype=torch.float64)
    gradients = [gradient_of(forward, x) for forward in forwards]
    check(lambda x: [f(x) for f in forwards + gradients], x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_sorting_breaks_ties_as_eager_does(dtype):
    def fn(x):
        return x.sort(stable=True), x.sort(0, True), x.topk(3), x.topk(40, largest=False), x.kthvalue(7), x.median(1)

    check(fn, whole_numbers(20, 300, dtype=dtype), exact=True)


@pytest.mark.parametrize("sizes", [(0, 3), (3, 0), (1, 1), ()])
def test_empty_and_single_elements(sizes):
    check(lambda x: (x + 1, x.sum(), x.sum(-1), x.softmax(0), x.cumsum(0), torch.stack([x, x])), torch.randn(sizes))


def test_symbolic_sizes_serve_every_length_with_one_variant():
    def fn(x):
        rows = x.reshape(x.shape[0] * 2, -1)
        return torch.cat([x, x[1:] / x.shape[0]]).softmax(0), rows.t() @ rows, torch.arange(x.shape[0]), x.mean()

    compiled = torch.compile(fn, backend="tiercel", dynamic=True)
    with counting() as gained:
        for length in range(9, 70, 5):
            assert_same(compiled, fn, (torch.randn(length, 8),))
    assert (gained.variants_compiled, gained.calls["interpreter"], gained.host_ops) == (1, 1, {})
