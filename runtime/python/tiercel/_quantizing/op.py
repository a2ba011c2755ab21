"""The ops of quantised layers, for PyTorch. On a CPU, an eager call runs the kernels that compiled code has."""

from typing import Any

import torch

from tiercel._eager_kernels import kernel_for, on_rows
from tiercel._hiding import hidden_from_dynamo
from tiercel._ops import SIGNATURES
from tiercel._quantizing import codes as format


def _defined(name: str) -> Any:
    signature = SIGNATURES[f"tiercel.{name}.default"]
    torch.library.define(f"tiercel::{name}", f"{signature[signature.index('(') :]} -> Tensor")
    return getattr(torch.ops.tiercel, name).default


quantized_linear, decoded_weight = _defined("quantized_linear"), _defined("decoded_weight")
_NAME = quantized_linear.name()


@torch.library.impl(decoded_weight.name(), "cpu")
@hidden_from_dynamo
def _decode_on_cpu(codes: Any, scales: Any, *form: Any) -> Any:
    call = f"tiercel.decoded_weight.default(codes, scales, {', '.join(map(str, form))})"
    return kernel_for(call, "codes, scales", codes.shape)(codes, scales)


def _decode(codes: Any, scales: Any, depth: int, width: int, dtype: Any, is_stacked: bool, is_turned: bool) -> Any:
    weights = format.decode(codes, scales, depth, width)[slice(None) if is_stacked else 0]
    return (weights.mT if is_turned else weights).to(dtype, memory_format=torch.contiguous_format, copy=True)


torch.library.impl(decoded_weight.name(), "default", _decode)
torch.library.register_fake(decoded_weight.name(), _decode)


@torch.library.impl(_NAME, "cpu")
@hidden_from_dynamo
def _on_cpu(x: Any, codes: Any, scales: Any, depth: int, width: int, bias: Any = None, experts: Any = None) -> Any:
    call = f"tiercel.quantized_linear.default(x, codes, scales, {depth}, {width}, bias, experts)"
    function = on_rows(call, "codes, scales, bias, experts", x.dtype, depth, codes.shape, bias is None, experts is None)
    return function(x.reshape(-1, x.shape[-1]), codes, scales, bias, experts).view(*x.shape[:-1], width).detach()


def _times(x: torch.Tensor, weights: torch.Tensor, experts: torch.Tensor | None) -> torch.Tensor:
    """Each row of `x` times its expert's matrix."""
    if experts is None:
        return x @ weights[0]
    result = x.new_empty(len(x), weights.shape[-1])
    for expert in experts.unique().tolist():
        result[experts == expert] = x[experts == expert] @ weights[expert]
    return result


def in_pytorch(x: Any, codes: Any, scales: Any, depth: int, width: int, bias: Any = None, experts: Any = None) -> Any:
    with torch.autocast(x.device.type, enabled=False):
        sums = _times(format.rounded(x, codes.shape[3]), format.decode(codes, scales, depth, width).mT, experts)
    return (sums if bias is None else sums + bias.float()).to(x.dtype)


def _sizes(x: Any, codes: Any, scales: Any, depth: int, width: int, bias: Any = None, experts: Any = None) -> Any:
    return x.new_empty(*x.shape[:-1], width)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, codes, scales, *ctx.sizes, bias, experts = inputs
    ctx.bias_dtype = None if bias is None else bias.dtype
    ctx.save_for_backward(codes, scales, experts)


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """The gradient passes through the rounding of activations as if there were none."""
    codes, scales, experts = ctx.saved_tensors
    of_input = _times(gradient, decoded_weight(codes, scales, *ctx.sizes, gradient.dtype, True, False), experts)
    of_bias = ctx.bias_dtype and gradient.reshape(-1, ctx.sizes[1]).sum(0).to(ctx.bias_dtype)
    return of_input, None, None, None, None, of_bias, None


torch.library.impl(_NAME, "default", in_pytorch)
torch.library.register_fake(_NAME, _sizes)
torch.library.register_autograd(_NAME, _backward, setup_context=_keep)
