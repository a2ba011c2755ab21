"""Print the polynomials of jit/cpu/lanes/polynomials.h: Chebyshev fits, highest power first."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
HALF_LN2 = mp.log(2) / 2 * mp.mpf("1.001")
QUARTER_TURN_SQUARED = (mp.pi / 4 * mp.mpf("1.02")) ** 2
LOG_RATIO_SQUARED = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
ERF_SWITCH = mp.mpf("0.875")
ERFC_PIVOT = mp.mpf(3)


def of_root(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda square: function(mp.sqrt(square))


def scaled_erfc(ratio: mp.mpf) -> mp.mpf:
    """Of (x - pivot) / (x + pivot), in which it is nearly flat."""
    x = ERFC_PIVOT * (1 + ratio) / (1 - ratio)
    return mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x) - 1


# name: (function, interval, terms for float32, terms for float64)
FITS = {
    "Exp": (lambda r: (mp.expm1(r) - r) / r**2, (-HALF_LN2, HALF_LN2 * mp.mpf("1.0001")), 6, 11),
    "Log": (of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2), (0, LOG_RATIO_SQUARED), 3, 7),
    "Sin": (of_root(lambda r: (mp.sin(r) / r - 1) / r**2), (0, QUARTER_TURN_SQUARED), 4, 7),
    "Cos": (of_root(lambda r: (mp.cos(r) - 1) / r**2), (0, QUARTER_TURN_SQUARED), 4, 7),
    "ErfNear": (of_root(lambda x: mp.erf(x) / x - 1), (0, ERF_SWITCH**2), 6, 12),
    "ErfFar": (lambda t: mp.log(mp.erfc(t + ERF_SWITCH)), (0, 4 - ERF_SWITCH), 10, 0),
    "Erfc": (scaled_erfc, (mp.mpf("-0.72"), mp.mpf("0.81")), 11, 23),
    "LogTail": (of_root(lambda s: (2 * mp.atanh(s) / s - 2 - 2 * s**2 / 3) / s**4), (0, LOG_RATIO_SQUARED), 0, 7),
    "Atan": (of_root(lambda x: (mp.atan(x) / x - 1) / x**2), (0, 1), 9, 21),
    "Asin": (of_root(lambda x: (mp.asin(x) / x - 1) / x**2), (0, mp.mpf("0.25")), 6, 13),
}
FITS |= {"ExpForPower": (*FITS["Exp"][:2], 0, 7), "LogForPower": (*FITS["Log"][:2], 0, 5)}


def far_erf_in_float64(terms: int = 19) -> list[mp.mpf]:
    """The logarithm of erfc need be right only where erfc shows beside 1, so this is a weighted least-squares fit."""
    width = 6 - ERF_SWITCH
    places = [width * (1 + mp.cospi(mp.mpf(k) / 300)) / 2 for k in range(301)]
    weights = [mp.erfc(t + ERF_SWITCH) + mp.mpf("1e-14") for t in places]
    powers = [[w * t**k for k in reversed(range(terms))] for t, w in zip(places, weights, strict=True)]
    wanted = [w * mp.log(mp.erfc(t + ERF_SWITCH)) for t, w in zip(places, weights, strict=True)]
    return list(mp.qr_solve(mp.matrix(powers), mp.matrix(wanted))[0])


def show(name: str, coefficients: list[mp.mpf], digits: int) -> None:
    print(f"constexpr std::array k{name} = {{{', '.join(mp.nstr(c, digits) for c in coefficients)}}};")


if __name__ == "__main__":
    for name, (function, interval, *terms) in FITS.items():
        for bits, count, digits in zip((32, 64), terms, (10, 18), strict=True):
            if count:
                show(f"{name}{bits}", mp.chebyfit(function, interval, count), digits)
    show("ErfFar64", far_erf_in_float64(), 18)
