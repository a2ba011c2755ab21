"""Large 16-bit products in the calls that `jit` leaves to Python. Without instructions for them, eager's are many
times slower than float32's, so Tiercel's kernels take their place."""

import functools
import itertools
from typing import Any

import torch

from tiercel import _private
from tiercel._eager_kernels import on_rows
from tiercel._hiding import hidden_from_dynamo

# PyTorch never includes this key, so its kernels act only on a thread that does.
_KEY_NAME = "TESTING_ONLY_GenericMode"
_LEAST_PRODUCTS, _LEAST_ROWS = 1 << 23, 4
_WEIGHTS_SEEN = 8


@functools.cache
def _is_slow(dtype: torch.dtype) -> bool:
    if dtype not in (torch.bfloat16, torch.float16) or not _private.has(_private.SLOW_PRODUCTS):
        return False
    return not (_private._is_mkldnn_bf16_supported if dtype == torch.bfloat16 else _private._is_mkldnn_fp16_supported)()


def _is_plain(x: torch.Tensor, dtype: torch.dtype) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and (x.dtype, x.is_cpu, x.layout, x.is_nested, x.is_neg()) == (dtype, True, torch.strided, False, False)
        and not (x.requires_grad and torch.is_grad_enabled())
    )


def _is_observed() -> bool:
    has_modes = _private._len_torch_dispatch_stack() or _private._are_functorch_transforms_active()
    return bool(has_modes or _private._is_tracing() or torch.autograd.forward_ad._current_level >= 0)


def _product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
    """None unless it is a large, ordinary linear layer."""
    if not _is_slow(weight.dtype):
        return None
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:] or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    width, depth = weight.shape
    if x.numel() * width < _LEAST_PRODUCTS or x.numel() < _LEAST_ROWS * depth or not x.is_contiguous():
        return None
    if torch.is_autocast_enabled("cpu") or _is_observed():
        return None
    form = width, weight.stride(), bias is None
    function = on_rows("aten.linear.default(x, weight, bias)", "weight, bias", weight.dtype, depth, *form)
    return function(x.view(-1, depth), weight, bias).view(*x.shape[:-1], width).detach()


@hidden_from_dynamo
def _kernel(op: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _private._ExcludeDispatchKeyGuard(_private.DispatchKeySet(key)):
        if kwargs or not all(x is None or _is_plain(x, args[1].dtype) for x in args):
            result = None
        elif op is torch.ops.aten.linear.default:
            result = _product(args[0], args[1], args[2] if len(args) > 2 else None)
        else:
            result = _product(args[1], args[2].T, args[0]) if args[1].ndim == args[2].ndim == 2 else None
        return op(*args, **kwargs) if result is None else result


@functools.cache
def _registered() -> tuple[Any, list[torch.library.Library]]:
    key = _private._parse_dispatch_key(_KEY_NAME)
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for op in (torch.ops.aten.linear.default, torch.ops.aten.addmm.default):
        aten.impl(op, functools.partial(_kernel, op, key), _KEY_NAME)
    return key, [others, aten]


def quickening(module: torch.nn.Module) -> Any:
    """The context for a call of it in Python, or None if it needs none."""
    weights = itertools.islice(torch.nn.Module.parameters(module), _WEIGHTS_SEEN)
    if not any(type(weight) is torch.nn.Parameter and weight.is_cpu and _is_slow(weight.dtype) for weight in weights):
        return None
    return _private._IncludeDispatchKeyGuard(_registered()[0])
