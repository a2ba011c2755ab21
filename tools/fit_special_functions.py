"""Prints ir/ops/special/series.h: the special functions' Chebyshev series, lowest degree first, and GELU's tail."""

from collections.abc import Callable
from functools import partial

import mpmath as mp

mp.mp.dps = 40
NODES = 48
LEAST_TERM = mp.mpf("2e-17")  # Relative to the greatest.
Function = Callable[[mp.mpf], mp.mpf]

OPENING = """// Made by: python tools/fit_special_functions.py > ir/ops/special/series.h
#pragma once

#include <array>
#include <span>

namespace tiercel::series {

// Of Chebyshev polynomials, over the range from `low` to `high`.
struct Series {
  double low, high;
  std::span<const double> terms;
};
"""


def erfinv_at(w: mp.mpf) -> mp.mpf:
    """erfinv(y) / y, where w = -log(1 - y * y)."""
    y = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_tail, mp.sqrt(w)) / y


def erfcx_at(t: mp.mpf) -> mp.mpf:
    x = 4 / t - 4
    return mp.exp(x * x) * mp.erfc(x) / t


def near_i(order: int, x: mp.mpf) -> mp.mpf:
    return mp.besseli(order, x) * mp.exp(-x) / x**order


def far_i(order: int, inverse: mp.mpf) -> mp.mpf:
    return mp.besseli(order, 1 / inverse) * mp.exp(-1 / inverse) / mp.sqrt(inverse)


def near_k(order: int, square: mp.mpf) -> mp.mpf:
    x = mp.sqrt(square)
    return (mp.besselk(order, x) + (-1) ** order * mp.log(x / 2) * mp.besseli(order, x)) * x**order


def far_k(order: int, inverse: mp.mpf) -> mp.mpf:
    return mp.besselk(order, 1 / inverse) * mp.exp(1 / inverse) / mp.sqrt(inverse)


def near_j(order: int, square: mp.mpf) -> mp.mpf:
    return mp.besselj(order, mp.sqrt(square)) / mp.sqrt(square) ** order


def near_y(order: int, square: mp.mpf) -> mp.mpf:
    x = mp.sqrt(square)
    return (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order


def wave(order: int, inverse_square: mp.mpf) -> mp.mpc:
    """J + iY, without the decay and the turning that it tends to."""
    x = 1 / mp.sqrt(inverse_square)
    return mp.hankel1(order, x) * mp.sqrt(x) * mp.expj((2 * order + 1) * mp.pi / 4 - x)


def modulus(order: int, inverse_square: mp.mpf) -> mp.mpf:
    return abs(wave(order, inverse_square))


def phase(order: int, inverse_square: mp.mpf) -> mp.mpf:
    return mp.arg(wave(order, inverse_square)) / mp.sqrt(inverse_square)


BESSEL = {
    "NearI": (near_i, 8),
    "FarI": (far_i, 1 / 8),
    "NearK": (near_k, 4),
    "FarK": (far_k, 1 / 2),
    "NearJ": (near_j, 64),
    "NearY": (near_y, 64),
    "Modulus": (modulus, 1 / 64),
    "Phase": (phase, 1 / 64),
}
FITS: dict[str, tuple[Function, float, float]] = {
    "ErfinvNear": (erfinv_at, 0, 6.25),
    "ErfinvFar": (lambda root: erfinv_at(root**2), 2.5, 4.125),
    "ErfinvFarthest": (lambda log_w: erfinv_at(mp.exp(log_w)) / mp.exp(log_w / 2), 2.75, 6.625),
    "Erfcx": (erfcx_at, 0, 1),
    **{f"{name}{order}": (partial(f, order), 0, high) for name, (f, high) in BESSEL.items() for order in (0, 1)},
}


def series_of(function: Function, low: float, high: float) -> list[mp.mpf]:
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    values = [function(low + (high - low) * (mp.cos(angle) + 1) / 2) for angle in angles]
    terms = [mp.fdot(values, [mp.cos(n * angle) for angle in angles]) * (2 if n else 1) / NODES for n in range(NODES)]
    least = LEAST_TERM * max(map(abs, terms))
    count = 1 + max(n for n, term in enumerate(terms) if abs(term) > least)
    assert count < NODES - 8, "the series falls too slowly"
    return terms[:count]


def normal_tail(degree: int = 7, end: float = 5.5) -> list[mp.mpf]:
    """P, highest power first, where 2 ** (a * P(a) - 1) is the normal distribution's share below -a.

    It is the share's own error that counts. Lawson's reweighting turns least squares into the least greatest error.
    """
    places = [mp.mpf(end) * k / 120 for k in range(1, 121)]
    rows = [[mp.ncdf(-a) * a**n for n in range(degree + 1, 0, -1)] for a in places]
    wanted = [mp.ncdf(-a) * (mp.log(mp.ncdf(-a), 2) + 1) for a in places]
    weights = [mp.mpf(1)] * len(places)
    for _ in range(20):
        matrix = mp.matrix([[w * x for x in row] for w, row in zip(weights, rows, strict=True)])
        terms = list(mp.qr_solve(matrix, mp.matrix([w * y for w, y in zip(weights, wanted, strict=True)]))[0])
        errors = [abs(mp.fdot(row, terms) - y) for row, y in zip(rows, wanted, strict=True)]
        weights = [w * mp.sqrt(error / max(errors)) for w, error in zip(weights, errors, strict=True)]
    assert max(errors) < 2**-26
    return terms


if __name__ == "__main__":
    print(OPENING)
    for name, (function, low, high) in FITS.items():
        terms = ", ".join(repr(float(term)) for term in series_of(function, low, high))
        print(f"inline constexpr std::array k{name}Terms = {{{terms}}};")
        print(f"inline constexpr Series k{name} = {{{low}, {high}, k{name}Terms}};")
    print(f"inline constexpr std::array kNormalTail = {{{', '.join(repr(float(x)) for x in normal_tail())}}};")
    print("\n}  // namespace tiercel::series")
