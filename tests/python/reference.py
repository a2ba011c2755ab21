"""What eager gives, and whether another result differs from that by more than rounding explains."""

import contextlib

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

# A float this near to eager's, relative to its size, needs no referee.
NEAR = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float32: 2**-21}
# No wider type can referee float64. This is relative and absolute.
FLOAT64_TOLERANCE = 1e-9
# Any other float may be this many times as far from float64's as eager's is.
ERROR_FACTOR = 4
# A float32 sum in another order has a few elements further out. This bounds them, if the tensor's norm meets the above.
OUTLIER_FACTOR = 16
# Eager's error at one input may be small by luck, so it is measured at this many inputs beside that one as well.
NEIGHBOURS = 8


def unchanged(x):
    return x


def widened(x):
    """Takes a tensor or a dtype."""
    if isinstance(x, torch.dtype):
        return torch.float64 if x in NEAR else torch.complex128 if x == torch.complex64 else x
    return x.to(widened(x.dtype))


def _nudging(seed):
    generator = torch.Generator().manual_seed(seed)

    def nudged(x):
        if isinstance(x, torch.dtype) or x.dtype.to_real() not in NEAR or x.layout != torch.strided:
            return x
        # Towards zero, so that a probability stays one.
        share = torch.rand(x.shape, generator=generator, dtype=torch.float32) * max(4 * NEAR[x.dtype.to_real()], 2**-12)
        return torch.empty_like(x).copy_(x * (1 - share.to(x.device)))

    return nudged


@contextlib.contextmanager
def _float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def _plain(x):
    x = (x.detach() if x.layout == torch.strided else x.detach().to_dense()).cpu()
    return torch.view_as_real(x.resolve_conj().resolve_neg()) if x.is_complex() else x


def _is_near(got, want, dtype):
    if dtype == torch.float64:
        return torch.isclose(got, want, FLOAT64_TOLERANCE, FLOAT64_TOLERANCE, equal_nan=True)
    if dtype not in NEAR:
        return (got == want) | ((got != got) & (want != want))
    return torch.isclose(got.double(), want.double(), NEAR[dtype], NEAR[dtype] * torch.finfo(dtype).tiny, True)


def _summary(x):
    return f"{x.dtype}{list(x.shape)} on {x.device}" if isinstance(x, torch.Tensor) else repr(x)


class Reference:
    """`observe(convert)` runs eager with `convert` applied to each input tensor and dtype, and returns a tree.

    Between several ops, any element may be the one whose error grows from a last bit, as in `1 - tanh(x) ** 2`. So
    each is allowed eager's greatest error in its tensor, where with one op it is allowed eager's median error.
    """

    def __init__(self, observe, is_one_op=False):
        self._observe, self._is_one_op, self._pairs = observe, is_one_op, {}
        self._leaves, self._structure = tree_flatten_with_path(observe(unchanged))

    def fault(self, observed):
        """What is wrong with a tree of the same kind, or None."""
        leaves, structure = tree_flatten_with_path(observed)
        if structure != self._structure:
            return f"{[keystr(path) for path, _ in leaves]} where eager has {[keystr(p) for p, _ in self._leaves]}"
        for place, ((path, got), (_, want)) in enumerate(zip(leaves, self._leaves, strict=True)):
            if fault := self._fault_of(got, want, place):
                return f"{keystr(path)}: {fault}"
        return None

    def _fault_of(self, got, want, place):
        if _summary(got) != _summary(want):
            return f"{_summary(got)} where eager has {_summary(want)}"
        # As PyTorch does, by the modulus: a part that cancels keeps a residue in eager's strided loops, which fuse.
        is_wide_complex = isinstance(want, torch.Tensor) and want.dtype == torch.complex128
        if is_wide_complex and want.layout == torch.strided and _is_near(got, want, torch.float64).all():
            return None
        if not isinstance(want, torch.Tensor) or torch.equal(got := _plain(got), want := _plain(want)):
            return None
        right, note = _is_near(got, want, want.dtype), ""
        if right.all():
            return None
        if want.dtype in NEAR and (exact := self._exact(place)) is not None:
            right |= _is_near(got, exact.to(want.dtype), want.dtype)
            for neighbours in (0, NEIGHBOURS):
                error = self._error(place, neighbours)
                gap = (got - exact).abs()
                is_typical = want.dtype == torch.float32 and gap.nan_to_num(0).norm() <= ERROR_FACTOR * error.norm()
                right |= want.isfinite() & (gap <= (OUTLIER_FACTOR if is_typical else ERROR_FACTOR) * error)
                if right.all():
                    return None
            note = f" and float64 {exact[~right][0].item()!r} (eager errs by {error[~right][0].item():.2g})"
        where = (~right).nonzero()[0].tolist()
        values = f"{got[~right][0].item()!r} where eager has {want[~right][0].item()!r}{note}"
        return f"{int((~right).sum())} of {want.numel()} elements differ, first at {where}: {values}"

    def _observe_pair(self, neighbour):
        """Eager's leaves and float64's, at the input itself or at a neighbour. None if eager rejects either."""

        def nudging():
            return _nudging(neighbour) if neighbour else unchanged

        try:
            narrow = tree_leaves(self._observe(nudging())) if neighbour else [leaf for _, leaf in self._leaves]
            nudged = nudging()
            with _float64_by_default():
                return narrow, tree_leaves(self._observe(lambda x: widened(nudged(x))))
        except (RuntimeError, ValueError, IndexError):
            return None

    def _values(self, place, neighbour):
        if neighbour not in self._pairs:
            self._pairs[neighbour] = self._observe_pair(neighbour)
        pair, shape = self._pairs[neighbour], self._leaves[place][1].shape
        fits = pair and all(len(leaves) == len(self._leaves) and leaves[place].shape == shape for leaves in pair)
        return [_plain(leaves[place]).double() for leaves in pair] if fits else None

    def _exact(self, place):
        return values[1] if (values := self._values(place, 0)) else None

    def _error(self, place, neighbours):
        """For each element, eager's greatest error there, or what any element is allowed if that is more."""
        pairs = filter(None, (self._values(place, neighbour) for neighbour in range(neighbours + 1)))
        error = torch.stack([(narrow - wide).abs().nan_to_num(0, 0) for narrow, wide in pairs]).amax(0)
        if not neighbours or not error.any():
            return error
        return error.clamp_min(error[error > 0].median() if self._is_one_op else error.max())
