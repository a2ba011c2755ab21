"""Sums of many terms are at least as accurate as eager's on every tier. The judge is float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

from compare import check, counting

HALVES = [torch.bfloat16, torch.float16]


def check_accuracy(fn, *args, ulps=2):
    """No result is further from the truth than eager's furthest, or than a few roundings of the largest."""
    exact = tree_leaves(fn(*tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, args)))
    compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=False, options={"tier": "baseline"})
    eager = tree_leaves(fn(*args))
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            results = tree_leaves(compiled(*args))
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {})
        for got, want, truth in zip(results, eager, exact, strict=True):
            rounding = ulps * torch.finfo(want.dtype).eps * truth.abs().max()
            assert got.dtype == want.dtype
            assert (got - truth).abs().max() <= max((want - truth).abs().nan_to_num(torch.inf).max(), rounding)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rows", [2, 6000], ids=["many updates", "few updates"])
def test_16_bit_scatters_round_once(dtype, rows):
    def scatters(table, index, x):
        each = index[:, None].expand_as(x)
        return (
            table.index_add(0, index, x),
            table.scatter_add(0, each, x),
            table.index_put((index,), x, accumulate=True),
            table.scatter_reduce(0, each, x, "mean"),
            table.scatter_reduce(0, each[:300], x + 2**-7, "prod"),
            table.put(each, x, accumulate=True),
            table.clone()[:, 1:].index_add_(0, index, x[:, 1:], alpha=0.5),
        )

    args = torch.ones(rows, 3, dtype=dtype), torch.ones(5000, dtype=torch.int64), torch.ones(5000, 3, dtype=dtype)
    want = [y.to(dtype) for y in scatters(args[0].double(), args[1], args[2].double())]
    compiled = torch.compile(scatters, backend="tiercel", options={"tier": "baseline"})
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            torch.testing.assert_close(list(compiled(*args)), want)
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("length", [3, 1001])
def test_a_constant_row_has_no_spread(dtype, length):
    def spreads(x):
        norms = F.layer_norm(x, (length,), eps=1e-12), F.group_norm(x[None], len(x), eps=1e-12)[0]
        return x.std(1), x.T.contiguous().var(0), torch.var_mean(x, 1)[1] - x[:, 0], *norms, batch_norm(x.T)

    def batch_norm(x):
        return F.batch_norm(x, None, None, training=True, eps=1e-12)

    limits = torch.finfo(dtype)
    values = torch.tensor([0.1, -19.99, 1234.567, 1.7e9, 1e30, limits.max, limits.min, limits.tiny], dtype=dtype)
    x = values[:, None].repeat(1, length)
    compiled = torch.compile(spreads, backend="tiercel", options={"tier": "baseline"})
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            assert not any(y.any() for y in compiled(x))
        assert gained.calls == {tier: 1}


@pytest.mark.parametrize(("scale", "offset"), [(100, 1.7e9), (1, 1e5), (1e18, 0), (1e-26, 0), (1e30, 1e37)])
def test_variances_of_any_magnitude(scale, offset):
    x = torch.randn(5, 3001) * scale + offset
    check_accuracy(lambda x: (x.std(1), x.std(0), *torch.std_mean(x), x.view(5, -1, 1).std((0, 2), correction=0)), x)


@pytest.mark.parametrize(("scale", "offset"), [(100, 1.7e9), (1e-2, 300), (1e15, 0)])
def test_norms_beside_a_large_offset(scale, offset):
    def norms(x):
        mean = x[0, :, 0] * 1
        evaluated = F.batch_norm(x[..., ::2], mean, torch.full_like(mean, scale**2))
        return F.layer_norm(x, x.shape[1:]), F.group_norm(x, 2), F.instance_norm(x), evaluated

    check_accuracy(norms, torch.randn(5, 4, 200) * scale + offset, ulps=4)


@pytest.mark.parametrize("scale", [1e20, 4e18, 1e-25])
def test_bfloat16_variances_of_any_magnitude(scale):
    x = (torch.randn(5, 100) * scale).bfloat16()
    check_accuracy(lambda x: (x.std(1), x.std(0), x.std()), x)
    check(lambda x: x.var().isfinite(), x)


@pytest.mark.parametrize(("dtype", "top"), [(torch.float32, 3e38), (torch.float64, 1e308)])
def test_a_norm_whose_sum_overflows_is_finite_as_in_eager(dtype, top):
    x = torch.rand(2, 4, 35, dtype=dtype) * top
    check(lambda x: (F.layer_norm(x, (35,)), F.group_norm(x, 2)), x)


def test_a_spread_that_is_not_finite_is_eagers():
    x = torch.randn(4, 9, dtype=torch.float64)
    x[0, 0], x[1, 5], x[2, 3], x[3] = torch.inf, -torch.inf, torch.nan, x[3] * 1e200
    check(lambda x: (x.var(1), F.layer_norm(x[:3], (9,))), x)


@pytest.mark.parametrize("fill", [torch.rand, lambda *sizes: torch.full(sizes, 0.1)], ids=["uniform", "constant"])
@pytest.mark.parametrize("depth", [2**16, 1_000_003])
def test_long_products_do_not_drift(fill, depth):
    def products(v, m):
        return v @ v, m @ v, v @ m.T.contiguous(), m[:2] @ m.T

    check_accuracy(products, fill(depth), fill(20, depth), ulps=16)


def error_on_constants(fn, run, *shapes):
    """The mean relative error. One pair of constants may round luckily."""
    errors = []
    for pair in [(0.1, 0.1), (0.1, 1.0), (0.3, 0.7), (1.1, 1.3), (1 / 3, 1.0), (0.9, 0.77), (3.3, 0.45), (1.7, 2.9)]:
        args = [torch.full(shape, value) for shape, value in zip(shapes, pair, strict=True)]
        errors.append((run(*args) / fn(*(x.double() for x in args)) - 1).abs().max())
    return sum(errors) / len(errors) / 2**-24


@pytest.mark.parametrize("tier", ["interpreter", "baseline"])
@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (torch.matmul, [(33, 512), (512, 40)]),
        (F.linear, [(16, 5001), (40, 5001)]),
        (F.conv2d, [(1, 256, 6, 6), (20, 256, 3, 3)]),
        (F.conv2d, [(2, 1024, 5, 5), (20, 1024, 1, 1)]),
        (F.conv1d, [(1, 8, 120), (20, 8, 99)]),
        (F.conv1d, [(1, 1, 8295), (16, 1, 8192)]),
        (torch.matmul, [(32, 50000), (50000, 32)]),
        (F.conv_transpose2d, [(2, 512, 4, 4), (512, 5, 3, 3)]),
        (lambda q, k: F.scaled_dot_product_attention(q, k, k), [(1, 2, 32, 16), (1, 2, 4500, 16)]),
    ],
)
def test_deep_products_of_constants(fn, shapes, tier):
    compiled = torch.compile(lambda a, b: fn(a, b), backend="tiercel", dynamic=False, options={"tier": tier})
    compiled(*map(torch.ones, shapes))
    with counting() as gained:
        # Eager's libraries give 8 to 30 here, by the CPU and the kernel. One running sum of 512 terms gives 60.
        assert error_on_constants(fn, compiled, *shapes) < 12
    assert (gained.calls, gained.host_ops) == ({tier: 8}, {})


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_infinite_weight_of_a_norm_gives_nan_where_eager_does(layout):
    def norms(x, weight, bias):
        return F.group_norm(x, 2, weight, bias), F.batch_norm(x, None, None, weight, bias, training=True)

    weight = torch.tensor([1.5, torch.inf, -torch.inf, torch.nan, 0, 2])
    check(norms, torch.randn(3, 6, 5, 4).contiguous(memory_format=layout), weight, torch.randn(6))


def test_a_large_product_adds_at_most_128_terms_at_a_time():
    x = torch.ones(300, 1000)
    x[:, 0] = 2**24  # Each one that is added to this is lost.
    compiled = torch.compile(torch.mm, backend="tiercel", options={"tier": "baseline"})
    with counting() as gained:
        result = [compiled(x, torch.ones(1000, 260)) for _ in range(2)][1]
    assert gained.calls["baseline"] == 1
    assert (result >= 2**24 + 1000 - 128).all()
