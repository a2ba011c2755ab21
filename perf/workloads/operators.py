"""A large call of each native op. Most are made from the op's schema, and the rest are written here."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SIDE = 1024
# These read no elements, or only one.
IDLE = re.compile(
    r"(new_)?empty.*|sym_.*|_assert_.*|_local_scalar_dense|item|is_nonzero|scalar_tensor|_linalg_check_errors|_unsafe_view|unsafe_.*"
)
# What a schema's argument gets, by its name, if it has no default.
BY_NAME = {
    **dict.fromkeys(("other", "exponent", "value", "max", "max_val", "self", "n", "p", "k"), 3),
    **dict.fromkeys(("min", "min_val", "weight", "threshold", "fill_value", "negative_slope"), 1),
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
    **dict.fromkeys(("x", "high", "to", "std"), 50),
    **dict.fromkeys(("low", "from", "mean", "num_samples"), 1),
    "window_length": SIDE * SIDE,
    "periodic": True,
    "alpha": 0.5,
    "beta": 0.5,
    "row": SIDE,
    "col": SIDE,
}
# The schema's arguments would suit these, but make a call that is unlike any real one.
NOT_BY_SCHEMA = {
    *("mm", "addmm", "isin", "searchsorted", "nonzero", "diag_embed", "block_diag", "index", "_unsafe_index"),
    *(
        "trace",
        "diagonal_copy",
        "expand_copy",
        "unbind_copy",
        "_weight_norm_interface",
        "_prelu_kernel",
        "eye",
        "embedding",
    ),
    *("_cdist_forward", "_cdist_backward", "_pdist_forward", "_pdist_backward", "_euclidean_dist", "randperm"),
    *("_fft_r2c", "fft_fftfreq", "fft_rfftfreq", "_conj_physical", "_grouped_mm", "_linalg_det", "_linalg_slogdet"),
    *("_linalg_solve_ex", "linalg_inv_ex", "linalg_cholesky_ex", "linalg_lu", "linalg_lu_factor_ex", "lu_unpack"),
    *("linalg_lu_solve", "cholesky_inverse", "cholesky_solve", "triangular_solve", "linalg_solve_triangular"),
    *("equal", "elu", "celu", "special_zeta", "special_ndtri"),
}
# Each runs forward and backward. `t` makes a tensor, `i` indices below its first argument, `m` a mask,
# `s` a batch of positive definite matrices, and `w` weights.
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
torch._weight_int8pack_mm(t(64, 1024).contiguous(), t(1024, 1024).contiguous().to(torch.int8), t(1024))
aten._weight_int4pack_mm_for_cpu(t(8, 1024).contiguous(), torch.ones(1024, 512).byte(), 32, t(32, 1024, 2).contiguous())
F.batch_norm(t(8, 64, 56, 56), t(64).detach(), t(64).detach(), t(64), t(64), True)
F.group_norm(t(8, 64, 56, 56), 8, t(64), t(64)); F.layer_norm(t(2048, 768), [768], t(768), t(768))
torch._native_batch_norm_legit(t(8, 64, 56, 56), t(64), t(64), True, 0.1, 1e-5)
torch._native_batch_norm_legit_no_training(t(8, 64, 56, 56), t(64), t(64), t(64), t(64), 0.1, 1e-5)
aten._native_batch_norm_legit_functional(t(8, 64, 56, 56), t(64), t(64), t(64), t(64), True, 0.1, 1e-5)
torch._weight_norm_interface(t(1024, 1024).contiguous(), t(1024, 1)); F.prelu(t(8, 64, 56, 56), t(64))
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
torch.cdist(t(512, 64), t(512, 64), 1); aten._euclidean_dist(t(512, 64), t(1024, 64)); torch.pdist(t(512, 64))
F.embedding_bag(i(8192, 2048, 32), t(8192, 64)); F.embedding_bag(i(8192, 2048, 32), t(8192, 64).detach())
aten._embedding_bag_dense_backward(t(2048, 64), i(8192, 8192), i(2048, 8192), i(1, 2048) + 4, i(1, 0), 8192, 0, 0, None)
F.embedding_bag(i(8192, 2048, 32), t(8192, 64), mode="sum", per_sample_weights=t(2048, 32))
torch.fft.irfft(torch.fft.fft(torch.fft.rfft(t(2048, 510))).conj_physical(), 512)
torch.fft.fftfreq(1 << 20); torch.fft.rfftfreq(1 << 21); torch.randperm(1 << 19); F.dropout(t(1024, 1024))
torch._grouped_mm(t(1024, 256), t(8, 256, 256).contiguous(), torch.arange(1, 9, dtype=torch.int32) * 128)
torch.histogramdd(t(1 << 18, 2).detach(), [16, 16]); torch.histogram(t(1 << 20).detach(), t(65).detach().sort()[0])
aten._histogramdd_from_bin_tensors(t(1 << 18, 2).detach(), [t(17).detach().sort()[0]] * 2)
F.elu(t(1024, 1024) - 0.5); F.celu(t(1024, 1024) - 0.5); torch.special.ndtri(t(1024, 1024) / 50)
torch.special.zeta(t(256, 256) + 1, t(256, 256)); torch.special.zeta(t(256, 256) + 1, 3)
torch.special.zeta(3, t(256, 256))
(x := t(1024, 1024)).equal(x.clone()); torch.block_diag(t(512, 512), t(512, 512)); t(1 << 20).detach().histc()
torch._native_multi_head_attention(*[t(8, 128, 256).detach()] * 3, 256, 8, *w(ATTENTION))
aten._transformer_encoder_layer_fwd(t(8, 128, 256), 256, 8, *w(ATTENTION), True, False, 1e-5, *w(REST))
torch.bincount(i(1024, 1 << 20)); i(1024, 1 << 18).unique(); i(2, 1 << 20).unique_consecutive()
s(8192, 4).det(); s(8192, 4).slogdet(); s(8192, 4).inverse(); torch.linalg.solve(s(8192, 4), t(8192, 4, 4))
torch.linalg.cholesky(s(8192, 4)); s(8192, 4).cholesky_inverse(); t(8192, 4, 4).cholesky_solve(s(8192, 4))
torch.linalg.lu(s(8192, 4)); torch.lu_unpack(*torch.linalg.lu_factor(s(8192, 4)))
torch.linalg.lu_solve(*torch.linalg.lu_factor(s(8192, 4)), t(8192, 4, 4)); t(8192, 4, 4).triangular_solve(s(8192, 4))
torch.linalg.solve_triangular(s(8192, 4), t(8192, 4, 4), upper=True); torch.linalg.cross(t(1 << 18, 3), t(1 << 18, 3))
F.bilinear(t(256, 64), t(256, 64), t(32, 64, 64)); F.affine_grid(t(8, 2, 3), [8, 1, 256, 256], False)
[F.interpolate(t(4, 8, 224, 224), 96, None, mode, antialias=True) for mode in ("bilinear", "bicubic", "lanczos")]
F.grid_sample(t(4, 32, 64, 64), t(4, 64, 64, 2), align_corners=False)
F.grid_sample(t(2, 8, 32, 32, 32), t(2, 32, 32, 32, 3), align_corners=False)
F.fractional_max_pool2d(t(8, 64, 56, 56), 2, 40); F.fractional_max_pool3d(t(2, 32, 24, 32, 32), 2, 16)
F.multilabel_margin_loss(t(1024, 64), i(64, 1024, 64)); torch.native_dropout(t(1024, 1024), 0.1, True)
torch.segment_reduce(t(16384, 64), "sum", lengths=torch.full([2048], 8)); aten.bernoulli.p(t(1024, 1024), 0.1)
"""
# The sizes of an encoder layer's weights.
ATTENTION = [(768, 256), (768,), (256, 256), (256,)]
REST = [(256,)] * 4 + [(1024, 256), (1024,), (256, 1024), (256,)]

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

        def squares(count: int, side: int) -> torch.Tensor:
            x = leaf(count, side, side)
            return x + x.mT + 2 * side * torch.eye(side, dtype=self.dtype)

        names = {"torch": torch, "aten": torch.ops.aten, "F": F, "ATTENTION": ATTENTION, "REST": REST}
        names |= {"t": leaf, "i": self.indices, "m": self.mask, "s": squares}
        names["w"] = lambda shapes: [self.tensor(*shape) for shape in shapes]
        for text in re.split("; |\n", CALLS.strip()):
            for has_gradients in (True, False):
                # An op may lack this dtype, or a gradient.
                with (
                    torch.set_grad_enabled(has_gradients),
                    Listing() as listing,
                    contextlib.suppress(RuntimeError, ValueError),
                ):
                    for result in tree_leaves(eval(text, names)):
                        if torch.is_tensor(result) and result.requires_grad:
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
    if op.is_view or op._schema.name.endswith("_") or IDLE.fullmatch(op._opname):
        return False
    return not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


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
        has_floats = any(torch.is_tensor(x) and (x.is_floating_point() or x.is_complex()) for x in call[1])
        if call[0] in left and (dtype.is_floating_point or not has_floats):
            left.remove(call[0])
            yield call
