"""Says, element by element, whether a result is as accurate as it must be.

Eager runs the program, and each op that reaches the dispatcher is done again on balls. That gives the float64 result,
and a radius that depends only on the inputs which the element is made of. Where eager's own error is larger than half
of that radius, the radius is twice eager's error.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compare import tensors
from fuzz_balls import EXACT, Ball, finite_size, precision_of
from fuzz_formulas import COPIES, apply_formula

# These read nothing of their argument but its sizes.
BLIND = {"_assert_tensor_metadata", "full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}


def place_of(x):
    """Autograd hands the same tensor back as another object."""
    return x.data_ptr(), x.dtype, x.shape, x.stride()


class Judge(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.known = {}  # Each tensor is kept beside its ball, so that its address is never another's.

    def ball_of(self, x, precision=None):
        if (found := self.known.get(place_of(x))) is not None:
            return found[1].held_in(precision)
        return Ball(x.detach().to(torch.float64, copy=True), EXACT, precision)

    def keep(self, x, ball, is_rounded):
        ball = ball.moved(lambda t: t.reshape(x.shape))
        if x.is_floating_point() and is_rounded:
            ball = ball.held_in(precision_of(x.dtype)).rounded()
            ball.radius = torch.maximum(ball.radius, finite_size(x - ball.value).mul_(2))
        self.known[place_of(x)] = x, ball

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        given = tensors(args)
        is_known = any(place_of(x) in self.known for x in given)
        is_rounded = name not in COPIES or "dtype" in kwargs
        if name in BLIND or not (is_known or (is_rounded and any(x.is_floating_point() for x in given))):
            return op(*args, **kwargs)
        precision = precision_of(torch.float64 if any(x.dtype == torch.float64 for x in given) else torch.float32)

        def lifted(x):
            if isinstance(x, list):
                return [lifted(item) for item in x]
            is_inexact = torch.is_tensor(x) and (x.is_floating_point() or place_of(x) in self.known)
            return self.ball_of(x, precision) if is_inexact else x

        balls = apply_formula(name, op, lifted(list(args)), {key: lifted(x) for key, x in kwargs.items()})
        result = op(*args, **kwargs)
        results, balls = (result, balls) if isinstance(balls, tuple) else ((result,), (balls,))
        for x, ball in zip([*results, *args[3:5]] if name == "native_batch_norm" else results, balls, strict=False):
            if x is not None and ball is not None:
                self.keep(x, ball, is_rounded)
        return result


def same(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def wrong_elements(got, eager, ball):
    got, eager, exact, radius = got.double(), eager.double(), ball.value, ball.spread()
    is_right = same(got, eager) | same(got, exact) | ((got - exact).abs() <= radius)
    # Where eager overflows, or reads a NaN that it need not, it is no matter which of NaN and infinity comes out.
    is_right |= exact.isfinite() & ~eager.isfinite() & ~got.isfinite()
    # With no radius, all that is left is that a result is not finite if neither eager's nor the exact one is.
    is_right |= ~radius.isfinite() & (exact.isfinite() | eager.isfinite() | ~got.isfinite())
    return ~is_right


def complaint(got, eager, ball):
    """None, or a sentence about the worst element."""
    wrong = wrong_elements(got, eager, ball)
    if not wrong.any():
        return None
    excess = ((got.double() - ball.value).abs() / ball.radius).nan_to_num(nan=1e308).masked_fill(~wrong, -1)
    where = tuple(int(i) for i in torch.unravel_index(excess.argmax(), got.shape))
    return (
        f"{int(wrong.sum())} of {got.numel()} elements are wrong. At {list(where)} Tiercel has {got[where]:.9g}, "
        f"eager {eager[where]:.9g}, and float64 {ball.value[where]:.9g} ± {ball.spread()[where]:.2g}"
    )
