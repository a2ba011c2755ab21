"""Arithmetic that knows how far rounding can take it from the exact result.

A ball is a float64 tensor and a radius for each element. Each operation widens the radius by what its operands' radii
can cause, and by one unit in the last place. A radius that is not finite means that nothing is known: something may
have overflowed, or have been divided by what may be zero.
"""

import math
from typing import NamedTuple

import torch

# A sum of n terms may lose n units of the sum of their sizes. A longer one than this must not drift any further.
LONGEST_PLAIN_SUM = 1024
# What docs/numerics.md allows exp, log and tanh, rounded up.
FUNCTION_UNITS = 4
EXACT = torch.zeros((), dtype=torch.float64)


class Precision(NamedTuple):
    unit: float  # relative
    least: float  # what an underflow can lose
    most: float


def precision_of(dtype):
    info = torch.finfo(dtype)
    return Precision(info.eps, max(info.tiny * info.eps, 1e-300), info.max)


def finite_size(x):
    return x.abs().nan_to_num_(0, 0, 0)


class Ball:
    def __init__(self, value, radius, precision):
        self.value, self.radius, self.precision = value, radius, precision

    @property
    def shape(self):
        return self.value.shape

    @property
    def is_exact(self):
        return self.radius is EXACT

    def spread(self):
        return self.radius.expand(self.shape)

    def like(self, value, radius=EXACT):
        return Ball(value, radius, self.precision)

    def lift(self, x):
        """A Python number is rounded to the type that the op computes in."""
        if isinstance(x, Ball):
            return x
        number = self.like(torch.tensor(float(x), dtype=torch.float64))
        return number if not math.isfinite(x) or x == int(x) % 4096 else number.rounded()

    def held_in(self, precision):
        return Ball(self.value, self.radius, precision)

    def moved(self, move):
        """Through a function that only copies elements."""
        return self.like(move(self.value), EXACT if self.is_exact else move(self.spread()))

    def rounded(self, units=1):
        unit, least, most = self.precision
        size = finite_size(self.value).add_(self.radius)
        size.masked_fill_(size > most, math.inf)
        return self.like(self.value, size.mul_(units * unit).add_(self.radius).add_(units * least))

    def __neg__(self):
        return self.like(-self.value, self.radius)

    def __add__(self, other):
        other = self.lift(other)
        return self.like(self.value + other.value, self.radius + other.radius).rounded()

    def __sub__(self, other):
        return self + -self.lift(other)

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        other, radius = self.lift(other), EXACT
        if not self.is_exact:
            radius = self.radius * (other.value.abs() + other.radius)
        if not other.is_exact:
            radius = radius + self.value.abs() * other.radius
        return self.like(self.value * other.value, radius).rounded()

    def __truediv__(self, other):
        """Two units, since it may be a product with the reciprocal."""
        other = self.lift(other)
        quotient = self.value / other.value
        radius = (self.radius + quotient.abs() * other.radius) / (other.value.abs() - other.radius).clamp(min=0)
        return self.like(quotient, radius).rounded(2)

    def __matmul__(self, other):
        return bilinear(torch.matmul, self, other, self.shape[-1])

    def through(self, function, steepest):
        """`steepest` bounds the function's slope within the ball."""
        return self.like(function(self.value), self.radius * steepest).rounded(FUNCTION_UNITS)

    def least(self):
        return (self.value - self.radius).clamp(min=0)

    def exp(self):
        return self.through(torch.exp, (self.value + self.radius).exp())

    def log(self):
        return self.through(torch.log, 1 / self.least())

    def rsqrt(self):
        return self.through(torch.rsqrt, 0.5 * self.least() ** -1.5)

    def sqrt(self):
        root = self.value.sqrt()
        return self.like(root, self.radius / torch.maximum(root, self.radius.sqrt()).clamp(min=1e-300)).rounded()

    def sum(self, dims):
        """It keeps the dimensions."""
        return linear(lambda x: x.sum(dims, keepdim=True), [self], math.prod(self.shape[dim] for dim in dims))

    def mean(self, dims):
        return self.sum(dims) / math.prod(self.shape[dim] for dim in dims)


def drift(terms, precision):
    capped = terms.clamp(max=LONGEST_PLAIN_SUM) if torch.is_tensor(terms) else min(terms, LONGEST_PLAIN_SUM)
    return (capped + 1) * precision.unit


def linear(function, operands, terms=None):
    """For a function each of whose results is a sum of some elements of its operands, in any order."""
    first = operands[0]
    if terms is None:
        terms = function(*(torch.ones_like(x.value) for x in operands))
    size = function(*(finite_size(x.value) + x.radius for x in operands))
    radius = size.masked_fill(size > first.precision.most, math.inf) * drift(terms, first.precision)
    if not all(x.is_exact for x in operands):
        radius += function(*(x.spread().contiguous() for x in operands))
    return first.like(function(*(x.value for x in operands)), radius)


def bilinear(function, a, b, terms):
    """For a function each of whose results is a sum of up to `terms` products. Only those enter its radius."""
    share = drift(terms, a.precision)
    # Exact operands also settle which results are NaN and which are infinite, so those keep a radius.
    size = finite_size if a.is_exact and b.is_exact else torch.abs
    left, right = size(a.value), size(b.value)
    radius = function(left * share + a.radius * (1 + share), right + b.radius)
    radius.masked_fill_(radius > a.precision.most * share, math.inf)
    if not b.is_exact:
        radius += function(left, b.spread().contiguous())
    return a.like(function(a.value, b.value), radius.add_(terms * a.precision.least))


def choose(condition, a, b):
    """A condition is a ball around 0 or 1. Where it has a radius, either side may be taken."""
    a, b = condition.lift(a), condition.lift(b)
    holds = condition.value != 0
    value, radius = torch.where(holds, a.value, b.value), torch.where(holds, a.radius, b.radius)
    if not condition.is_exact:
        radius = torch.where(condition.radius == 0, radius, (a.value - b.value).abs() + a.radius + b.radius)
    return a.like(value, radius)


def compared(comparison, a, b):
    b = a.lift(b)
    is_settled = ((a.value - b.value).abs() > a.radius + b.radius) | (a.radius + b.radius == 0)
    is_settled |= ~a.value.isfinite() & a.radius.isfinite()
    return a.like(comparison(a.value, b.value).double(), (~is_settled).double())
