"""The errors that docs/numerics.md states, and the values that must survive fusion."""

import math
import re
from pathlib import Path

import mpmath
import pytest
import torch

from compare import check, counting

DOCUMENT = (Path(__file__).parents[2] / "docs/numerics.md").read_text()
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-42, -1e-310, 88.5, 89.0, -104.5, 709.5, 1e30]
# Where each function has something to get wrong.
RANGES = {
    "exp": [(-1, 1), (-87, 88)],
    "expm1": [(-1, 1), (-20, 88)],
    "log": [(0.5, 2), (0, 1000)],
    "log1p": [(-0.9, 1), (0, 1000)],
    "tanh": [(-1, 1), (-10, 10)],
    "erf": [(-1, 1), (-5, 5)],
    "sin": [(-4, 4), (-70000, 70000)],
    "cos": [(-4, 4), (-70000, 70000)],
}


def stated_ulps(name, dtype):
    row = re.search(rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+)", DOCUMENT, re.MULTILINE)
    return float(row[1 if dtype == torch.float32 else 2])


def on_tier(tier, fn, *args):
    compiled = torch.compile(lambda *a: fn(*a), backend="tiercel", dynamic=False, options={"tier": tier})
    compiled(*args)
    with counting() as gained:
        result = compiled(*args)
    assert (gained.calls, gained.host_ops) == ({tier: 1}, {})
    return result


def ulps(got, exact):
    size = exact.to(got.dtype).abs()
    return ((got.double() - exact).abs() / (torch.nextafter(size, size + math.inf) - size).double())[size < math.inf]


def samples(name, dtype, count):
    uniform = [torch.empty(count, dtype=dtype).uniform_(low, high) for low, high in RANGES[name]]
    tiny = torch.empty(count, dtype=dtype).uniform_(-80, 0).exp()
    return torch.cat([*uniform, tiny])


@pytest.mark.parametrize("name", RANGES)
def test_float32_error(name, first_tier):
    x = samples(name, torch.float32, 500_000)
    error = ulps(on_tier(first_tier, getattr(torch, name), x), getattr(torch, name)(x.double()))
    assert error.max() <= stated_ulps(name, torch.float32)


def test_float32_pow_error(first_tier):
    x, y = torch.rand(500_000) * 20, torch.randn(500_000) * 6
    assert ulps(on_tier(first_tier, torch.pow, x, y), x.double() ** y.double()).max() <= stated_ulps(
        "pow", torch.float32
    )


@pytest.mark.parametrize("name", RANGES)
def test_float64_error(name, first_tier):
    x = samples(name, torch.float64, 1500)
    pairs = zip(x.tolist(), on_tier(first_tier, getattr(torch, name), x).tolist(), strict=True)
    with mpmath.workprec(120):
        worst = max(abs(getattr(mpmath, name)(at) - got) / math.ulp(got) for at, got in pairs)
    assert worst <= stated_ulps(name, torch.float64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values(dtype):
    def fn(x):
        results = [getattr(torch, name)(x) for name in RANGES] + [
            x[:, None] ** x,
            x.sigmoid(),
            x.sqrt(),
        ]
        return results, [torch.where(y == 0, 1 / y, 0) for y in results]

    check(fn, torch.tensor(SPECIAL, dtype=dtype))


def test_remainders_are_exact_for_any_quotient(first_tier):
    """Eager's own vector loop gives NaN once the quotient overflows, so the C library is the reference."""
    x = torch.tensor([1e30, 1.0, -7.5, 3e38, 1e-42] * 7)
    y = torch.tensor([1e-42, 7.0, math.inf, -0.3, 1e-30, 2.5, -1e20] * 5)
    assert on_tier(first_tier, torch.fmod, x, y).tolist() == list(map(math.fmod, x.tolist(), y.tolist()))


def test_two_ops_round_twice():
    check(lambda a, b, c: (a * b + c, a / 3, (a + b) - b), *torch.randn(3, 1001), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_results_round_after_each_op(dtype):
    check(lambda a, b: ((a * b + a) * 1000 - b, a.float() / 7), *(torch.randn(2, 1001) * 9).to(dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integers_wrap_in_their_own_type(dtype):
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (67,), dtype=dtype)
    check(lambda x: ((x * x + x).long(), -x < 9, x >> 3, x << 2, x.abs().double()), x, exact=True)


@pytest.mark.parametrize("shape", [(1 << 22,), (1 << 18, 20), (3, 1 << 20)])
def test_long_sums_do_not_drift(shape, first_tier):
    x, dim = torch.rand(shape) * 1e-3 + 0.7, shape.index(max(shape))
    torch.testing.assert_close(on_tier(first_tier, torch.sum, x, dim).double(), x.double().sum(dim), rtol=1e-6, atol=0)


def test_a_sum_does_not_depend_on_the_thread_count():
    x, before, sums = torch.randn(1 << 20), torch.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            sums.add(on_tier("baseline", torch.sum, x).item())
    finally:
        torch.set_num_threads(before)
    assert len(sums) == 1
