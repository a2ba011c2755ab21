"""Print the polynomials of jit/cpu/lanes/vector_math.cpp: Chebyshev fits, highest power first."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
HALF_LN2 = mp.log(2) / 2 * mp.mpf("1.001")
QUARTER_TURN_SQUARED = (mp.pi / 4 * mp.mpf("1.02")) ** 2
LOG_RATIO_SQUARED = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
ERF_SWITCH = mp.mpf("0.875")


def of_root(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda square: function(mp.sqrt(square))


# name: (function, interval, terms for float32, terms for float64)
FITS = {
    "Exp": (lambda r: (mp.expm1(r) - r) / r**2, (-HALF_LN2, HALF_LN2 * mp.mpf("1.0001")), 6, 11),
    "Log": (of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2), (0, LOG_RATIO_SQUARED), 3, 7),
    "Sin": (of_root(lambda r: (mp.sin(r) / r - 1) / r**2), (0, QUARTER_TURN_SQUARED), 4, 7),
    "Cos": (of_root(lambda r: (mp.cos(r) - 1) / r**2), (0, QUARTER_TURN_SQUARED), 4, 7),
    "ErfNear": (of_root(lambda x: mp.erf(x) / x - 1), (0, ERF_SWITCH**2), 6, 0),
    "ErfFar": (lambda t: mp.log(mp.erfc(t + ERF_SWITCH)), (0, 4 - ERF_SWITCH), 10, 0),
}

if __name__ == "__main__":
    for name, (function, interval, *terms) in FITS.items():
        for bits, count, digits in zip((32, 64), terms, (10, 18), strict=True):
            if count:
                values = ", ".join(mp.nstr(c, digits) for c in mp.chebyfit(function, interval, count))
                print(f"constexpr std::array k{name}{bits} = {{{values}}};")
