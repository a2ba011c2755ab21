"""Tensors for the fuzzer's layers: ordinary, constant, sparse, offset, huge, tiny or not finite, in several layouts."""

import dataclasses
import math
import random

import torch

THEMES = ["normal"] * 2 + ["constant", "sparse", "offset", "huge", "spiked", "tiny", "not finite"]
LAYOUTS = ["dense"] * 10 + ["channels last", "channels last", "turned", "permuted", "gaps", "expanded"]


def region(rng, shape):
    """A box. Along each dimension it has everything, one place, a stretch or an end."""

    def side(n):
        start = rng.randrange(n)
        stop = rng.choice([start + 1, rng.randint(start + 1, n), n])
        return slice(None) if rng.random() < 0.5 else slice(start, stop)

    return tuple(side(n) for n in shape)


def somewhere(rng, shape):
    return rng.choice([region(rng, shape), tuple(rng.randrange(n) for n in shape)])


def floats(rng, generator, shape, kind, dtype):
    is_narrow = dtype == torch.float16
    x = torch.randn(shape, generator=generator, dtype=torch.float64 if dtype == torch.float64 else torch.float32)
    match kind:
        case "constant":
            few = x[tuple(slice(rng.choice([1, 1, None])) for _ in shape)]
            return rng.choice([few, few * 100, torch.ones(()), torch.tensor(0.1)]).expand(shape)
        case "sparse" if rng.random() < 0.4:
            x *= torch.rand(shape, generator=generator) < rng.choice([0.002, 0.05, 0.5])
        case "sparse":
            x[region(rng, shape)] = 0
        case "offset":
            x += rng.choice([3, 100] if is_narrow else [3, 100, 1e4, -1e6])
            x *= 1 if is_narrow else rng.choice([1, 1, 1700])
        case "huge":
            x *= rng.choice([30, 1e3, 1e4] if is_narrow else [30, 1e6, 1e12, 1e18, 1e30, 1e37])
        case "spiked":
            x[somewhere(rng, shape)] *= 1e3 if is_narrow else rng.choice([1e6, 1e9, 1e12])
        case "tiny":
            x *= rng.choice([1e-3, 1e-6] if is_narrow else [1e-6, 1e-18, 1e-26, 1e-39])
        case "not finite":
            x[somewhere(rng, shape)] = rng.choice([math.nan, math.inf, -math.inf])
        case "positive":
            return x.abs() + 0.01
        case "bias":
            x[~mask(rng, generator, shape)] = rng.choice([-math.inf, -1e4])
    return x


def mask(rng, generator, shape):
    kept = torch.rand(shape, generator=generator) < rng.choice([0.5, 0.9, 1])
    if rng.random() < 0.5:
        kept[region(rng, shape)] = False
    if shape and rng.random() < 0.5:  # As padding does, at either end.
        cut = rng.randrange(shape[-1])
        kept[..., rng.choice([slice(cut), slice(cut + 1, None)])] = False
    return kept


def indices(rng, generator, shape, bound):
    """Often most of them, or all, are the same."""
    drawn = torch.randint(bound, shape, generator=generator)
    crowded = torch.rand(shape, generator=generator) < rng.choice([0, 0, 0.9, 1])
    return drawn.masked_fill(crowded, rng.randrange(bound))


def laid_out(rng, x, layout):
    order = list(range(x.ndim))
    if layout == "expanded" and x.ndim:
        return x.narrow(rng.randrange(x.ndim), 0, 1).contiguous().expand(x.shape)
    if layout == "channels last" and x.ndim > 2:
        order.append(order.pop(1))
    elif layout == "turned" and x.ndim > 1:
        order[-2:] = order[-1], order[-2]
    elif layout == "permuted":
        rng.shuffle(order)
    strides, step = [0] * x.ndim, rng.choice([1, 2]) if layout == "gaps" else 1
    for dim in reversed(order):
        strides[dim] = step
        step *= x.shape[dim] + (layout == "gaps")
    # What lies in the gaps spoils any result that reads it.
    storage = torch.full([step], math.nan if x.is_floating_point() else 1, dtype=x.dtype)
    return storage.as_strided(x.shape, strides).copy_(x)


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    kind: str  # A theme, "positive", "bias", "mask" or "indices".
    layout: str = "dense"
    role: str = "input"  # A "weight" is a module's parameter, and "state" its buffer. A "fixed" input has no gradient.
    bound: int = 0  # Of indices.

    def __str__(self):
        return f"{self.name}: {str(self.dtype).removeprefix('torch.')}{list(self.shape)}, {self.kind}, {self.layout}"

    def tensor(self, seed, layout_seed):
        rng = random.Random(f"{seed} {self.name}")
        generator = torch.Generator().manual_seed(rng.getrandbits(32))
        if self.kind == "indices":
            x = indices(rng, generator, self.shape, self.bound)
        elif self.kind == "mask":
            x = mask(rng, generator, self.shape)
        else:
            x = floats(rng, generator, self.shape, self.kind, self.dtype)
        return laid_out(random.Random(f"{layout_seed} {self.name}"), x.to(self.dtype), self.layout)
