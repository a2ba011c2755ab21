"""Special functions over their whole domains, against eager in float64."""

import math

import pytest
import torch
from torch import special

from compare import check

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, 8.0, math.inf, -math.inf, math.nan]
UNARY = """digamma erfinv ndtri erfcx log_ndtr i0 i0e i1 i1e modified_bessel_k0 modified_bessel_k1 bessel_j0 bessel_j1
    bessel_y0 bessel_y1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0"""
POLYNOMIALS = [name for name in dir(special) if "_polynomial_" in name]


def points(dtype=torch.float64):
    sizes = torch.cat([torch.logspace(-30, 4, 150, dtype=dtype), torch.rand(150, dtype=dtype) * 12])
    return torch.cat([sizes, -sizes, 1 - sizes[:130], torch.tensor(EDGES, dtype=dtype)])


@pytest.mark.parametrize("name", UNARY.split())
def test_float64(name):
    check(lambda x: getattr(special, name)(x), points(), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("name", ["erfinv", "ndtri", "i0e", "erfcx", "log_ndtr"])
def test_float32_has_terms_enough(name):
    x, function = points(torch.float32), getattr(special, name)
    compiled = torch.compile(lambda x: function(x), backend="tiercel", options={"tier": "baseline", "fallback": False})
    torch.testing.assert_close(compiled(x), function(x.double()).float(), rtol=5e-7, atol=1e-37, equal_nan=True)


def test_polygamma_and_zeta_on_both_sides_of_zero():
    def fn(x, s):
        return [special.polygamma(order, x) for order in (1, 3)], special.polygamma(4, x.abs()), special.zeta(s, x)

    x = torch.cat([torch.rand(60).double() * 40 - 20, torch.tensor([0.0, -3.0, 1.0, 1e9, math.inf, math.nan]).double()])
    check(fn, x, torch.tensor([[0.5], [1], [1.001], [2], [2.5], [40]]).double(), rtol=1e-11, atol=0)


def test_polynomials():
    x = torch.cat([torch.linspace(-2, 2, 41), torch.tensor(EDGES)]).double()
    check(lambda x: [getattr(special, name)(x, n) for name in POLYNOMIALS for n in (-1, 0, 1, 11)], x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_neighbours_and_exponents_are_exact(dtype):
    facts = torch.finfo(dtype)
    sizes = [facts.max, facts.tiny, facts.tiny * 2, facts.tiny * facts.eps, facts.tiny * 0.75, 0.3, 3.0, *EDGES]
    x = torch.tensor(sizes + [-size for size in sizes], dtype=torch.float64).to(dtype)
    check(lambda x: (x.nextafter(x[:, None]), x.frexp()), x, exact=True)
