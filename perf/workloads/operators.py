"""A large call of each native op. Most are made from the op's schema, and the rest are written here."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

SIDE = 1024
# These read no elements, or only one.
IDLE = re.compile(
    r"(new_)?empty.*|sym_.*|_assert_.*|_local_scalar_dense|item|is_nonzero|scalar_tensor|_unsafe_view|unsafe_.*"
)
# What a schema's argument gets, by its name, if it has no default.
BY_NAME = {
    **dict.fromkeys(("other", "exponent", "value", "max", "max_val", "n", "p", "k"), 3),
    **dict.fromkeys(("min", "min_val", "weight", "threshold", "fill_value", "self", "negative_slope"), 1),
    "dim": 1,
    "dims": [1],
    "dim0": 0,
    "dim1": 1,
    "shifts": [3],
    "repeats": [1, 2],
    "size": [SIDE, SIDE],
    **dict.fromkeys(("half_to_float", "keepdim", "stable", "unbiased"), False),
    "rounding_mode": "floor",
    "decimals": 2,
}
# The schema's arguments would suit these, but make a call that is unlike any real one.
NOT_BY_SCHEMA = {
    *("mm", "addmm", "isin", "searchsorted", "nonzero", "diag_embed", "block_diag", "index", "_unsafe_index"),
    *("trace", "diagonal_copy", "expand_copy", "unbind_copy", "_weight_norm_interface", "_prelu_kernel", "eye"),
}
# Each runs forward and backward. `t` makes a tensor, `i` indices below its first argument, and `m` a mask.
CALLS = """
F.adaptive_avg_pool2d(t(8, 64, 56, 56), 7); F.adaptive_avg_pool3d(t(2, 32, 24, 32, 32), 6)
F.adaptive_max_pool2d(t(8, 64, 56, 56), 7); F.adaptive_max_pool3d(t(2, 32, 24, 32, 32), 6)
F.avg_pool2d(t(8, 64, 56, 56), 3, 2, 1); F.avg_pool3d(t(2, 32, 24, 32, 32), 2)
F.max_pool2d(t(8, 64, 56, 56), 3, 2, 1); F.max_pool3d(t(2, 32, 24, 32, 32), 2)
F.max_unpool2d(*F.max_pool2d(t(8, 64, 56, 56), 2, return_indices=True), 2)
F.max_unpool3d(*F.max_pool3d(t(2, 32, 24, 32, 32), 2, return_indices=True), 2)
F.conv2d(t(2, 64, 56, 56), t(64, 64, 3, 3), t(64), 1, 1)
F.scaled_dot_product_attention(t(2, 8, 256, 64), t(2, 8, 256, 64), t(2, 8, 256, 64))
t(384, 384) @ t(384, 384); torch.addmm(t(384), t(384, 384), t(384, 384)); t(16, 128, 128) @ t(16, 128, 128)
torch.baddbmm(t(128), t(16, 128, 128), t(16, 128, 128)); torch.addbmm(t(128), t(16, 128, 128), t(16, 128, 128))
t(2048, 1024) @ t(1024); torch.addmv(t(2048), t(2048, 1024), t(1024)); torch.addr(t(1024), t(1024), t(1024))
t(1 << 21) @ t(1 << 21); torch.vdot(t(1 << 21), t(1 << 21))
torch._int_mm(t(512, 512).to(torch.int8), t(512, 512).to(torch.int8))
F.batch_norm(t(8, 64, 56, 56), t(64).detach(), t(64).detach(), t(64), t(64), True)
F.group_norm(t(8, 64, 56, 56), 8, t(64), t(64)); F.layer_norm(t(2048, 768), [768], t(768), t(768))
torch._native_batch_norm_legit(t(8, 64, 56, 56), t(64), t(64), True, 0.1, 1e-5)
torch._native_batch_norm_legit_no_training(t(8, 64, 56, 56), t(64), t(64), t(64), t(64), 0.1, 1e-5)
aten._native_batch_norm_legit_functional(t(8, 64, 56, 56), t(64), t(64), t(64), t(64), True, 0.1, 1e-5)
torch._weight_norm_interface(t(1024, 1024), t(1024, 1)); F.prelu(t(8, 64, 56, 56), t(64))
torch.renorm(t(1024, 1024), 2, 0, 1); t(1024, 1024).softmax(1); t(1024, 1024).log_softmax(1)
F.gelu(t(1024, 1024)); F.silu(t(1024, 1024)); F.hardswish(t(1024, 1024)); F.hardsigmoid(t(1024, 1024))
F.hardtanh(t(1024, 1024)); F.leaky_relu(t(1024, 1024)); F.relu(t(1024, 1024)); t(1024, 1024).tanh().sigmoid()
F.nll_loss(t(4096, 512), i(512, 4096)); F.nll_loss(t(8, 20, 128, 128), i(20, 8, 128, 128))
F.multi_margin_loss(t(4096, 256), i(256, 4096)); F.embedding(i(8192, 4096), t(8192, 256))
F.pad(t(64, 64, 256), [3, 3], "reflect"); F.pad(t(64, 64, 256), [3, 3], "replicate"); F.pad(t(1024, 1024), [3, 3])
F.pad(t(8, 64, 56, 56), [1] * 4, "reflect"); F.pad(t(8, 64, 56, 56), [1] * 4, "replicate")
F.pad(t(2, 32, 24, 32, 32), [1] * 6, "reflect"); F.pad(t(2, 32, 24, 32, 32), [1] * 6, "replicate")
[F.interpolate(t(16, 64, 512), None, 2, mode) for mode in ("nearest", "nearest-exact", "linear")]
[F.interpolate(t(4, 32, 56, 56), None, 2, mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
[F.interpolate(t(1, 16, 16, 32, 32), None, 2, mode) for mode in ("nearest", "nearest-exact", "trilinear")]
F.unfold(t(4, 32, 48, 48), 3); F.channel_shuffle(t(8, 64, 56, 56), 4)
F.pixel_shuffle(t(8, 64, 56, 56), 2); F.pixel_unshuffle(t(8, 64, 56, 56), 2)
t(1024, 1024).gather(1, i(1024, 1024, 1024)); t(4096, 256).index_select(0, i(4096, 4096)); t(4096, 256)[i(4096, 4096)]
aten._unsafe_index(t(4096, 256), [i(4096, 4096)]); t(1024, 1024).take(i(1 << 20, 1 << 20))
t(1024, 1024).scatter(1, i(1024, 1024, 1024), t(1024, 1024)); t(1024, 1024).put(i(1 << 20, 1 << 18), t(1 << 18))
t(1024, 1024).scatter_reduce(1, i(1024, 1024, 1024), t(1024, 1024), "amax")
t(4096, 256).index_reduce(0, i(4096, 4096), t(4096, 256), "amax"); t(4096, 256).index_fill(0, i(4096, 1024), 1)
t(4096, 256).index_copy(0, i(4096, 2048), t(2048, 256)); t(4096, 256).index_put([i(4096, 2048)], t(2048, 256))
t(1024, 1024).masked_select(m(1024, 1024)); t(1024, 1024).masked_scatter(m(1024, 1024), t(1024, 1024))
m(1024, 1024).nonzero(); m(1024, 1024).nonzero_static(size=1 << 19); torch.repeat_interleave(i(4, 1 << 19))
aten._is_all_true(m(2048, 2048)); aten._is_any_true(m(2048, 2048)); torch.isin(t(1 << 18), t(1024))
torch.searchsorted(t(4096).sort()[0], t(1 << 18)); torch.bucketize(t(1 << 18), t(256).sort()[0])
t(1024, 1024)[3]; t(1024, 1024)[:, 3:]; t(1024, 1024).diagonal(); torch.diag_embed(t(1024))
t(1024, 1024).select_scatter(t(1024), 0, 3); t(1024, 1024).slice_scatter(t(512, 1024), 0, 512)
t(1024, 1024).diagonal_scatter(t(1024)); t(1024, 1024).as_strided_scatter(t(512, 512), [512, 512], [1024, 1])
torch.as_strided_copy(t(1024, 1024), [512, 1024], [1024, 1]); torch.expand_copy(t(1024), [1024, 1024])
torch.narrow_copy(t(1024, 1024), 1, 3, 1000); torch.permute_copy(t(64, 128, 128), [2, 0, 1])
torch.select_copy(t(2, 1024, 1024), 0, 1); torch.diagonal_copy(t(1024, 32, 32), 0, 1, 2)
torch.split_with_sizes_copy(t(1024, 1024), [24, 1000], 1); torch.unbind_copy(t(4, 512, 512))
torch.unfold_copy(t(256, 1024), 1, 8, 2); t(2048, 2048).trace(); t(1024, 1024).to(torch.float16)
torch.arange(1 << 21); torch.linspace(0, 1, 1 << 21); torch.logspace(0, 1, 1 << 20); torch.eye(1024)
"""

Call = tuple[torch._ops.OpOverload, tuple[Any, ...], dict[str, Any]]


class Maker:
    """With `is_turned`, an image has its channels last, and a matrix lies by columns."""

    def __init__(self, dtype: torch.dtype, is_turned: bool) -> None:
        self.dtype, self.is_turned = dtype, is_turned

    def laid_out(self, x: torch.Tensor) -> torch.Tensor:
        dim = 1 if x.ndim > 2 else 0
        return x.movedim(dim, -1).contiguous().movedim(-1, dim) if self.is_turned else x

    def tensor(self, *sizes: int) -> torch.Tensor:
        values = torch.rand(sizes) * 0.9 + 0.05 if self.dtype.is_floating_point else torch.randint(1, 50, sizes)
        return self.laid_out(values.to(self.dtype))

    def indices(self, bound: int, *sizes: int) -> torch.Tensor:
        return self.laid_out(torch.randint(bound, sizes))

    def mask(self, *sizes: int) -> torch.Tensor:
        return self.laid_out(torch.rand(sizes) < 0.5)

    def argument(self, formal: torch._C.Argument) -> Any:
        kind = str(formal.type)
        if kind == "Tensor":
            return self.mask(SIDE, SIDE) if formal.name in ("mask", "condition") else self.tensor(SIDE, SIDE)
        if kind == "List[Tensor]":
            return [self.tensor(SIDE // 4, SIDE) for _ in range(4)]
        value = BY_NAME[formal.name] if formal.name in BY_NAME or "Optional" not in kind else None
        return [value] if "List[int]" in kind and isinstance(value, int) else None if "[Tensor]" in kind else value

    def from_schema(self, op: torch._ops.OpOverload) -> Call:
        needed = [x for x in op._schema.arguments if not x.has_default_value() or x.name in ("min", "max")]
        return (
            op,
            tuple(self.argument(x) for x in needed if not x.kwarg_only),
            {x.name: self.argument(x) for x in needed if x.kwarg_only},
        )

    def written(self) -> Iterator[Call]:
        def leaf(*sizes: int) -> torch.Tensor:
            return self.tensor(*sizes).requires_grad_(self.dtype.is_floating_point and torch.is_grad_enabled())

        names = {"torch": torch, "aten": torch.ops.aten, "F": F, "t": leaf, "i": self.indices, "m": self.mask}
        for text in re.split("; |\n", CALLS.strip()):
            for has_gradients in (True, False):
                # An op may lack this dtype, or a gradient.
                with torch.set_grad_enabled(has_gradients), Listing() as listing, contextlib.suppress(RuntimeError):
                    results = eval(text, names)
                    for result in results if isinstance(results, list | tuple) else [results]:
                        if result.requires_grad:
                            result.backward(self.laid_out(torch.rand(result.shape).to(result.dtype)))
                yield from listing.calls


class Listing(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.calls.append((op, args, kwargs or {}))
        return result


def does_work(op: torch._ops.OpOverload) -> bool:
    """A composite op is timed through the ops that it comes to, and an in-place one through its plain form."""
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return not (is_composite or op.is_view or op._schema.name.endswith("_") or IDLE.fullmatch(op._opname))


def calls_of(ops: set[torch._ops.OpOverload], dtype: torch.dtype, is_turned: bool) -> Iterator[Call]:
    """One for each of the ops that eager has in this dtype."""
    maker, left = Maker(dtype, is_turned), set(ops)
    for op in sorted(ops, key=str):
        if op._opname in NOT_BY_SCHEMA:
            continue
        try:
            call = maker.from_schema(op)
            op(*call[1], **call[2])
        except (KeyError, RuntimeError, IndexError, ValueError, TypeError):
            continue
        left.remove(op)
        yield call
    for call in maker.written():
        if call[0] in left:
            left.remove(call[0])
            yield call
