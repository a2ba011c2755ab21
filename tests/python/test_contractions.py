"""Generated products, convolutions and attention. Whole numbers make every order of addition exact."""

import random

import pytest
import torch
import torch.nn.functional as F

import tiercel
from compare import assert_same, check, counting

SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 24, 33, 49, 64, 100, 197]


def whole(*sizes, dtype=torch.float32):
    return torch.randint(-3, 4, sizes).to(dtype)


def laid_out(rng, *sizes, dtype=torch.float32):
    layouts = [
        lambda: whole(*sizes, dtype=dtype),
        lambda: whole(*sizes[:-2], sizes[-1], sizes[-2], dtype=dtype).mT,
        lambda: whole(*sizes[:-1], sizes[-1] + 3, dtype=dtype)[..., 3:],
        lambda: whole(*sizes[:-1], sizes[-1] * 2, dtype=dtype)[..., ::2],
        lambda: whole(*sizes[:-2], 1, sizes[-1], dtype=dtype).expand(sizes),
    ]
    return rng.choices(layouts, [4, 4, 1, 1, 1])[0]()


EPILOGUES = [
    lambda y, bias: y,
    lambda y, bias: (y + bias).relu(),
    lambda y, bias: (y * bias).mT.contiguous(),
    lambda y, bias: y.flatten(0, -2) * 2 - bias,
    lambda y, bias: y.double() + torch.arange(y.shape[-1]),
    lambda y, bias: (y + bias, y.amax(-1)),
]


@pytest.mark.parametrize("seed", range(16))
def test_products_of_any_size_and_layout(seed):
    rng, args, epilogues = random.Random(seed), [], []
    for _ in range(8):
        (m, n), k = rng.choices(SIZES, k=2), rng.choice([*SIZES, 800, 1601])
        dtype = rng.choice([torch.float32] * 4 + [torch.bfloat16, torch.float16])
        k = k if dtype == torch.float32 else min(k, 24)
        left, right = rng.choice([((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2, 3)), ((2, 1), (3,))])
        args.append(
            (laid_out(rng, *left, m, k, dtype=dtype), laid_out(rng, *right, k, n, dtype=dtype), whole(n, dtype=dtype))
        )
        epilogues.append(rng.choice(EPILOGUES))
    check(lambda args: [f(x @ y, bias) for f, (x, y, bias) in zip(epilogues, args, strict=True)], args, exact=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.int32, torch.int8, torch.bfloat16])
@pytest.mark.parametrize("dynamic", [False, True])
def test_products_in_other_types(dtype, dynamic):
    rng, args = random.Random(f"{dtype} {dynamic}"), []
    for k in (3, 34, 96, 802):
        (m, n), batch = rng.choices(SIZES, k=2), rng.choice([(), (2,)])
        args.append((laid_out(rng, *batch, m, k, dtype=dtype), laid_out(rng, k, n, dtype=dtype), whole(n, dtype=dtype)))
    check(lambda args: [(x @ y + bias).relu() for x, y, bias in args], args, dynamic=dynamic, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("depth", [24_000, 24_001])
def test_a_small_product_of_great_depth(dtype, depth):
    x, y = whole(depth, 13, dtype=dtype), whole(2, 17, depth, dtype=dtype)
    check(lambda x, y: (x.T @ x + 1, y @ x, y @ y.mT), x, y, exact=True)


def test_integer_products_wrap():
    x, y = torch.randint(-(2**62), 2**62, (2, 19, 19))
    check(lambda x, y: (x @ y, x.int() @ y.int(), torch._int_mm(x.char(), y.char())), x, y, exact=True)


@pytest.mark.parametrize(("m", "k", "n"), [(70, 1700, 61), (9, 66, 600), (600, 34, 9)])
def test_bfloat16_products_in_each_orientation(m, k, n):
    x, y = whole(m, k, dtype=torch.bfloat16), whole(k, n, dtype=torch.bfloat16)
    turned = [each.mT.contiguous().mT for each in (x, y)]
    check(lambda xs, ys: [x @ y for x in xs for y in ys], [x, turned[0]], [y, turned[1]], exact=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.bfloat16])
def test_convolutions_in_other_types(dtype):
    def fn(x, w):
        last = x.contiguous(memory_format=torch.channels_last)
        plain = [F.conv2d(x, w, None, 1, 1), F.conv2d(x, w, None, 2, 2, 2), F.conv2d(last, w[..., :1, :1])]
        return plain, F.conv2d(x, w[:, :45], groups=2), F.conv2d(x, w[:1].transpose(0, 1), groups=90)

    check(fn, whole(2, 90, 9, 16, dtype=dtype), whole(10, 90, 3, 3, dtype=dtype), exact=True)


@pytest.mark.parametrize("seed", range(4))
def test_random_transposed_convolutions(seed):
    rng, calls = random.Random(seed), []
    for dims in (1, 1, 2, 2, 3):
        taps, stride, dilation = ([rng.randint(1, most) for _ in range(dims)] for most in (5, 4, 3))
        padding = [rng.randint(0, (n - 1) * step // 2) for n, step in zip(taps, dilation, strict=True)]
        extra = [rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
        x, w = whole(2, 6, *rng.choices([1, 2, 3, 9], k=dims)), whole(6, rng.randint(1, 3), *taps)
        calls.append((x, w, None, stride, padding, dilation, True, extra, rng.choice([1, 2, 6])))
    check(lambda calls: [torch.convolution(*call) for call in calls], calls, exact=True)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 700, 5000), (3, 1030, 515), (70, 900, 610), (5000, 800, 20), (600, 70, 700)]
)
def test_products_of_many_blocks(m, k, n):
    check(lambda x, y, w: (x @ y + 1, F.linear(x, w, y[0])), whole(m, k), whole(k, n), whole(n, k), exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_products_whose_batch_joins_a_side(dtype):
    def fn(x, w, stack):
        return (
            F.linear(x, w),
            F.linear(x[:2], w),
            x @ w.t().contiguous(),
            w @ x.mT,
            x @ stack,
            x @ w.t().expand(12, -1, -1).contiguous(),
        )

    check(fn, whole(12, 1, 20, dtype=dtype), whole(40, 20, dtype=dtype), whole(12, 20, 40, dtype=dtype), exact=True)


def test_a_window_that_lies_wholly_in_the_padding():
    def fn(x, w):
        return F.conv2d(x, w, stride=3, padding=1), F.conv2d(x, w[:4, :1], stride=3, padding=1, groups=4)

    check(fn, whole(2, 4, 1, 1), whole(20, 4, 1, 1), exact=True)


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_of_any_shape(seed):
    rng, args, settings = random.Random(seed), [], []
    for _ in range(6):
        dims, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 5])
        inputs, outputs = rng.choice([1, 1, 3, 8, 19, 100]), rng.choice([1, 2, 6, 16, 29])
        kernel, stride, dilation = (
            [rng.choice(choices) for _ in range(dims)] for choices in ([1, 3, 3, 2, 5], [1, 1, 2, 3], [1, 1, 2])
        )
        plane = [(k - 1) * d + rng.choice([1, 5, 14, 30][: 5 - dims]) for k, d in zip(kernel, dilation, strict=True)]
        x, w = whole(rng.choice([1, 3]), inputs * groups, *plane), whole(outputs * groups, inputs, *kernel)
        if dims == 2 and rng.random() < 0.3:
            x, w = (t.contiguous(memory_format=torch.channels_last) for t in (x, w))
        args.append((x, w, whole(outputs * groups)))
        settings.append(
            (getattr(F, f"conv{dims}d"), stride, [rng.choice([0, k // 2, k // 2]) for k in kernel], dilation, groups)
        )
    check(lambda args: [f(*a, *rest).relu() for (f, *rest), a in zip(settings, args, strict=True)], args, exact=True)


@pytest.mark.parametrize(
    ("sizes", "kernel", "stride"),
    [
        ((7, 7), 5, 1),
        ((9, 3), 3, 1),
        ((11, 1), 3, 1),
        ((13, 9), 3, 2),
        ((30, 41), 3, 1),
        ((29, 28), 3, 2),
        ((9, 20), 7, 2),
        ((20, 9), 9, 1),
    ],
)
def test_depthwise_convolutions(sizes, kernel, stride):
    def fn(x, w, b):
        return F.hardtanh(F.conv2d(x, w[:6], b, stride, kernel // 2, groups=6), -9, 9), F.conv2d(
            x, w, None, stride, 1, groups=6
        )

    check(fn, whole(2, 6, *sizes), whole(12, 1, kernel, kernel), whole(6), exact=True)


@pytest.mark.parametrize(("batch", "sizes", "padding"), [(1, (14, 14), 1), (2, (17, 13), 0), (3, (6, 9), 2)])
def test_a_wide_convolution_depends_on_its_own_window_alone(batch, sizes, padding):
    x, w = whole(batch, 70, *sizes), whole(50, 70, 3, 3)
    x[..., :5, :5] = 0
    x[0, 3, 5, 5], x[0, 7, -1, 0], x[-1, 5, -1, -1] = 2.0**100, torch.nan, torch.inf
    check(lambda x, w: F.conv2d(x, w, padding=padding), x, w + (w == 0), exact=True)


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (3, 1, 1), (2, 3, 4), (5, 2, 1)])
def test_transposed_convolutions(stride, dilation, groups):
    def fn(x, w):
        return F.conv_transpose2d(x, w, None, stride, (1, 0), stride - 1, groups, dilation)

    check(fn, whole(2, 8, 5, 11), whole(8, 3, 4, 3), exact=True)


def attention_by_hand(q, k, v, bias):
    return ((q @ k.mT / 4 + bias).softmax(-1) @ v).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("queries", "keys", "width"), [(1, 40, 16), (5, 3, 8), (16, 16, 32), (37, 70, 20), (64, 300, 64)]
)
def test_attention(queries, keys, width):
    def fn(q, k, v, bias):
        attend = F.scaled_dot_product_attention
        masks = bias, bias > -1, bias[:, :, :1]
        shared = attend(q, k[:, :2], v[:, :2], enable_gqa=True)
        return (
            [attend(q, k, v, mask) for mask in masks],
            attend(q, k, v, is_causal=True),
            shared,
            attention_by_hand(q, k, v, bias),
        )

    q, (k, v) = torch.randn(2, queries, 4, width).transpose(1, 2), torch.randn(2, 2, keys, 4, width).transpose(2, 3)
    check(fn, q, k, v, torch.randn(2, 1, queries, keys))


def test_one_variant_serves_every_size():
    def fn(x, w, image, filters):
        y = F.linear(x, w, w[:, 0])
        heads = y.unflatten(-1, (2, -1)).transpose(1, 2) / 16
        attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        convolved = F.conv2d(F.conv2d(image, filters, padding=1), filters, stride=2, padding=1)
        return y @ w, y.mT @ x, attended, convolved, F.conv2d(image, filters[:, :1], stride=2, padding=1, groups=5)

    compiled, w, filters = torch.compile(fn, backend="tiercel", dynamic=True), whole(40, 21), whole(5, 5, 3, 3)
    for weight in (w, filters):
        torch._dynamo.mark_static(weight)
    with counting() as gained:
        for batch, length in [(3, 30), (2, 6), (4, 17), (7, 49), (2, 300), (3, 1000), (2, 16)]:
            args = whole(batch, length, 21), w, whole(batch, 5, 7 + length % 20, 9 + length % 23), filters
            assert_same(compiled, fn, args, rtol=1e-4, atol=1e-4)
    assert gained.calls["baseline"] >= 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_convolutions_in_strips(dtype):
    def fn(line, image, volume, w):
        wide = (
            F.conv1d(line, w[:, :, 0, 0], padding=7, dilation=3),
            F.conv1d(line, w[:, :, 0, 0], padding=900, dilation=900),
        )
        last = F.conv2d(
            image.contiguous(memory_format=torch.channels_last), w[:, :, 0], padding=(0, 5), dilation=(2, 1)
        )
        return wide, last, F.conv2d(image, w[:8, :2, 0], padding=1, groups=2), F.conv3d(volume, w, None, (2, 1, 1), 1)

    shapes = (2, 4, 300), (2, 4, 23, 37), (1, 4, 5, 6, 32), (11, 4, 2, 3, 3)
    check(fn, *(torch.randint(-1, 2, shape).to(dtype) for shape in shapes), exact=True)


@pytest.mark.parametrize(("channels", "dtype"), [(8, torch.float64), (21, torch.float32), (112, torch.float32)])
def test_strips_of_an_image_whose_channels_lie_last(channels, dtype):
    def fn(x, w):
        return F.conv2d(x, w), F.conv2d(x, w, padding=1), F.conv2d(x, w, padding=(0, 5), dilation=2)

    x = whole(2, 19, 45, channels, dtype=dtype).movedim(-1, 1)
    check(fn, x, whole(9, channels, 3, 3, dtype=dtype), exact=True)


def test_a_convolution_of_no_channels_has_none(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x, w):\n    return conv2d(x, w)\n")
    args = torch.ones(1, 0, 2, 2), torch.ones(3, 0, 1, 1)
    assert tiercel.load(tmp_path / "f.tir", {"fallback": False})(*args).shape == F.conv2d(*args).shape
