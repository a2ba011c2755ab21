"""The errors that docs/numerics.md states, and the values that must survive fusion."""

import math
import re
from pathlib import Path

import mpmath
import pytest
import torch

from compare import check, counting, threads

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
    "tan": [(-4, 4), (-70000, 70000)],
    "exp2": [(-1, 1), (-126, 127)],
    "log2": [(0.5, 2), (0, 1000)],
    "log10": [(0.5, 2), (0, 1000)],
    "erfc": [(-3, 3), (0, 9)],
    "asin": [(-1, 1), (0.45, 0.6)],
    "acos": [(-1, 1), (0.99, 1)],
    "atan": [(-2, 2), (-100, 100)],
    "sinh": [(-2, 2), (-89, 89)],
    "cosh": [(-2, 2), (-89, 89)],
    "asinh": [(-2, 2), (-1e10, 1e10)],
    "acosh": [(1, 2), (1, 1e10)],
    "atanh": [(-1, 1), (0.99, 0.9999)],
}


EXACT = {"exp2": lambda x: mpmath.mpf(2) ** x, "log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power}


def worst_ulps(name, got, *operands):
    exact = EXACT.get(name) or getattr(mpmath, name)
    with mpmath.workprec(120):
        rows = zip(got.tolist(), *(x.tolist() for x in operands), strict=True)
        return max(abs(exact(*at) - y) / math.ulp(y) for y, *at in rows)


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
    return torch.cat([*uniform, tiny + (name == "acosh")])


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
    assert worst_ulps(name, on_tier(first_tier, getattr(torch, name), x), x) <= stated_ulps(name, torch.float64)


@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_error_with_two_operands(name, first_tier):
    x, y = torch.randn(2, 500_000) * torch.randn(2, 500_000).exp()
    function = getattr(torch, name)
    assert ulps(on_tier(first_tier, function, x, y), function(x.double(), y.double())).max() <= stated_ulps(
        name, x.dtype
    )
    x, y = torch.randn(2, 4500, dtype=torch.float64)
    assert worst_ulps(name, on_tier(first_tier, function, x, y), x, y) <= stated_ulps(name, x.dtype)


def test_float64_pow_error(first_tier):
    x = torch.cat(
        [torch.rand(3000, dtype=torch.float64) * 2, torch.empty(1500, dtype=torch.float64).uniform_(-600, 600).exp()]
    )
    y = torch.empty_like(x).uniform_(-700, 700) / x.log()
    assert worst_ulps("pow", on_tier(first_tier, torch.pow, x, y), x, y) <= stated_ulps("pow", x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_whole_results_are_exact(dtype):
    def fn(n, tens, bases):
        return (
            tens.log10(),
            n.exp2(),
            n.exp2().log2(),
            bases[:, None] ** n[:7],
            torch.hypot(3 * n, 4 * n),
            (n * 0).cosh(),
        )

    n = torch.arange(11, dtype=dtype)
    check(fn, n, torch.tensor([10**k for k in range(11)], dtype=dtype), torch.arange(-15, 16, dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integer_division_at_the_ends_of_the_range(dtype):
    limits = torch.iinfo(dtype)
    ends = [1, 2, 3, 7, limits.max, limits.max - 1, *(n for n in (2**31 - 1, 2**31, 2**53 + 1) if n <= limits.max)]
    y = torch.tensor(ends + [-n for n in ends], dtype=dtype)
    x = (y[:, None] - y.sign()).clamp(min=-limits.max)  # Eager crashes on the least number over -1.
    check(lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")), x, y, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values(dtype):
    def fn(x):
        results = [getattr(torch, name)(x) for name in RANGES] + [
            x[:, None] ** x,
            x[:, None].atan2(x),
            x[:, None].hypot(x),
            x.sigmoid(),
            x.sqrt(),
        ]
        return results, [torch.where(y == 0, 1 / y, 0) for y in results]

    check(fn, torch.tensor(SPECIAL, dtype=dtype))


def test_remainders_are_exact_for_any_quotient(first_tier):
    """Eager's own vector loop gives NaN once the quotient overflows, so the C library is the reference."""
    x = torch.tensor([1e30, 1.0, -7.5, 3e38, 1e-42] * 7)
    y = torch.tensor([1e-42, 7.0, math.inf, -0.3, 1e-30, 2.5, -1e20] * 5)
    near = torch.rand(3000) + 0.1
    x, y = (
        torch.cat([x, near * torch.randint(-(2**24), 2**24, (3000,)) // 2 ** torch.randint(24, (3000,)), near * 7]),
        torch.cat([y, near, near]),
    )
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
    x, sums = torch.randn(1 << 20), set()
    for count in (1, 2, 5):
        with threads(count):
            sums.add(on_tier("baseline", torch.sum, x).item())
    assert len(sums) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_float_beyond_int32_wraps_into_a_byte_as_in_eager(dtype):
    x = torch.tensor([3.7, -1, 300, 2**31 + 5, -(2**31) - 7, 2**40 + 129, 1e300, math.nan], dtype=dtype)
    check(lambda x: x.to(torch.uint8), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_sigmoid_keeps_its_digits_to_the_end_of_the_range(dtype):
    edge = math.log(torch.finfo(dtype).max)
    x = torch.cat([torch.linspace(3 - edge, 50, 40001, dtype=dtype), torch.randn(40000, dtype=dtype)])
    for fn in (torch.sigmoid, lambda x: 1 + (-x).exp(), lambda x: (x * -1).exp() + 1):
        torch.testing.assert_close(on_tier("baseline", fn, x), fn(x), rtol=3 * torch.finfo(dtype).eps, atol=0)
    ends = torch.tensor([*SPECIAL, edge - 0.01, edge + 0.01], dtype=dtype)
    check(lambda x: (x.sigmoid(), torch.nn.functional.silu(x), 1 + x.exp()), torch.cat([ends, -ends]))


def test_a_batch_norm_in_evaluation_rounds_as_eagers_does():
    def fn(x, mean, weight, bias):
        return torch.nn.functional.batch_norm(x, mean, torch.ones(64), weight, bias, eps=1e-30)

    x, (mean, weight, bias) = torch.randn(2, 64, 16), torch.randn(3, 64)
    mean[0], weight[0], bias[0] = 1e30, 1e30, math.inf
    check(fn, x, mean, weight, bias, exact=True)


@pytest.mark.parametrize("tier", ["interpreter", "baseline"])
def test_gelu_is_within_two_units_of_its_operand(tier):
    x = torch.cat([torch.linspace(-9, 9, 20001), torch.logspace(-30, 30, 61), -torch.logspace(-30, 30, 61)])
    got, exact = on_tier(tier, torch.nn.functional.gelu, x), torch.nn.functional.gelu(x.double())
    assert ((got - exact).abs() <= x.abs() * 2**-23).all()
    assert not got[x < -5.5].any()


def test_float32_lgamma():
    near = torch.tensor([1.0, 2.0, 0.0, -1.0, -7.0])[:, None] + torch.arange(-20, 21) * 2.0**-22
    x = torch.cat([near.flatten(), torch.linspace(-30, 30, 9999), torch.logspace(-44, 38, 83), torch.tensor(SPECIAL)])
    want = x.double().lgamma().float()
    torch.testing.assert_close(on_tier("baseline", torch.lgamma, x), want, rtol=2**-22, atol=0, equal_nan=True)
