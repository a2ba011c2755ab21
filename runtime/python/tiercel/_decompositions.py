"""The ops that AOTAutograd traces a training graph into: eager's own, as far as Tiercel has them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel._ops import COMPOSITE, has_kernel, is_resizing, resize
from tiercel._private import DispatchKey, OpOverloadPacket, get_decompositions, meta_table, suggest_memory_format
from tiercel._region_options import marked_bodies

aten = torch.ops.aten
Kernel = Callable[..., Any]

# PyTorch writes these in terms of ops that Tiercel has. The common gradients are native, since tracing is slow.
_DECOMPOSED = (
    *("binary_cross_entropy_backward", "huber_loss_backward", "mse_loss_backward", "soft_margin_loss_backward"),
    *("glu_backward", "logit_backward", "mish_backward", "log_sigmoid_forward", "log_sigmoid_backward"),
    *("softplus_backward", "_prelu_kernel_backward", "unfold_backward", "native_dropout_backward", "_unsafe_index_put"),
    "detach",  # It becomes an alias. The partitioner would save whatever is detached, however cheap.
)
_MEAN = 1  # Among a loss's reductions.
_BEFORE_AUTOGRAD = (DispatchKey.Autograd, COMPOSITE)


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _smooth_l1_gradient(g: Any, x: Any, target: Any, reduction: int, beta: float) -> Any:
    gap = _widened(x) - target
    slope = torch.where(gap <= -beta, -1, torch.where(gap >= beta, 1, gap / beta))
    return (slope * g / (x.numel() if reduction == _MEAN else 1)).to(torch.result_type(x, target))


def _elu_gradient(g: Any, alpha: float, scale: float, input_scale: float, is_result: bool, saved: Any) -> Any:
    x = _widened(saved)
    growth = x + alpha * scale if is_result else (x * input_scale).exp() * (alpha * scale)
    return (torch.where(x > 0, scale, growth * input_scale) * g).to(saved.dtype)


def _shrink_gradient(g: Any, x: Any, bound: float) -> Any:
    return torch.where(_widened(x).abs() <= bound, 0, g)


def _multi_margin_gradient(
    g: Any, x: Any, target: Any, p: int, margin: float, weight: Any = None, reduction: int = _MEAN
) -> Any:
    scores, labels = torch.atleast_2d(_widened(x)), target.reshape(-1, 1)
    rows, classes = scores.shape
    is_label = torch.arange(classes, device=x.device) == labels
    excess = margin - scores.gather(1, labels) + scores
    slopes = torch.where((excess > 0) & ~is_label, torch.ones_like(excess) if p == 1 else 2 * excess, 0)
    slopes = torch.where(is_label, -slopes.sum(1, keepdim=True), slopes)
    slopes = slopes if weight is None else slopes * weight[labels]
    count = classes * rows if reduction == _MEAN else classes
    return (slopes * g.reshape(-1, 1) / count).reshape(x.shape).to(x.dtype)


# For these PyTorch has no decomposition, or one that turns a NaN into a number.
_OWN: dict[Any, Kernel] = {
    aten.smooth_l1_loss_backward.default: _smooth_l1_gradient,
    aten.elu_backward.default: _elu_gradient,
    aten.hardshrink_backward.default: _shrink_gradient,
    aten.softshrink_backward.default: _shrink_gradient,
    aten.multi_margin_loss_backward.default: _multi_margin_gradient,
}


def decompositions(module: GraphModule) -> dict[Any, Kernel]:
    whole = {op for _, options in marked_bodies(module) for op in options.keep_whole}
    table = get_decompositions([getattr(aten, name) for name in _DECOMPOSED])
    return {op: decomposition for op, decomposition in (table | _OWN).items() if str(op) not in whole}


def _resizing_gradient_shape(g: torch.Tensor, output_sizes: Any, input_sizes: Any, *rest: Any, **named: Any) -> Any:
    return g.new_empty(input_sizes).to(memory_format=suggest_memory_format(g))


@functools.cache
def _allow_symbolic_gradient(name: str) -> torch.library.Library:
    """PyTorch finds most of these shapes only from constant sizes. The cache keeps the kernel registered."""
    library, op = torch.library.Library("aten", "IMPL"), getattr(aten, f"{name}_backward", None)
    if op is not None and op.default not in meta_table:
        library.impl(op.default, _resizing_gradient_shape, "Meta")
    return library


def _resize(op: Any, *args: Any) -> Any:
    _allow_symbolic_gradient(op._opname)
    return resize(op, *args)


def _bernoulli_in_memory_order(x: torch.Tensor, p: Any = 0.5, *, generator: Any = None) -> Any:
    """The op that stands for this one in a graph draws in row-major order, whatever the layout."""
    order = list(x.dim_order()) if x.is_cpu else list(range(x.ndim))
    turned = x.permute(order)
    chances = p.expand(x.shape).permute(order) if isinstance(p, torch.Tensor) else p
    drawn = aten.bernoulli(turned, chances, generator=generator)
    return x.copy_(drawn.permute([order.index(dim) for dim in range(x.ndim)]))


def _replacements() -> Iterator[tuple[Any, Kernel | None]]:
    """Each op whose Python kernel must go, and what takes its place if that is not eager's kernel."""
    packets = [each for each in vars(aten).values() if isinstance(each, OpOverloadPacket)]
    for op in (getattr(packet, overload) for packet in packets for overload in packet):
        if op.py_kernels.keys().isdisjoint(_BEFORE_AUTOGRAD):
            continue
        if is_resizing(op):
            yield op, functools.partial(_resize, op)
        # Those of batch norm only rename it, to an op whose schema owns up to its writes.
        elif "batch_norm" not in op._opname and not has_kernel(op, COMPOSITE):
            yield op, None


@contextlib.contextmanager
def with_eagers_kernels() -> Iterator[None]:
    """While it traces, PyTorch swaps some kernels for Python that picks other pixels, or breaks ties another way.

    The tables are global, but only tracing reads them, and Dynamo lets one thread trace at a time.
    """
    originals = {}
    for op, kernel in list(_replacements()):
        originals[op] = dict(op.py_kernels)
        for key in op.py_kernels.keys() & _BEFORE_AUTOGRAD:
            if kernel is None:
                del op.py_kernels[key]
            else:
                op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
    for op in (aten.bernoulli_.float, aten.bernoulli_.Tensor):
        originals.setdefault(op, dict(op.py_kernels))
        op.py_kernels[DispatchKey.Autograd] = _bernoulli_in_memory_order
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, kernels in originals.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
