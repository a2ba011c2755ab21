"""PyTorch's ops, and which of them Tiercel has."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from tiercel import _core
from tiercel._private import (
    DispatchKey,
    OpOverload,
    OpOverloadPacket,
    _dispatch_has_kernel,
    _dispatch_has_kernel_for_dispatch_key,
    upsample_compute_output_size,
)

SIGNATURES = _core.op_signatures()
# PyTorch expands the composite ones itself, in every form that they have.
NATIVE = frozenset(SIGNATURES) - frozenset(_core.composite_ops())
COMPOSITE = DispatchKey.CompositeImplicitAutograd


def has_kernel(func: Any, key: DispatchKey | str) -> bool:
    name = func.name()  # The dispatcher does not know the ops that ask for metadata.
    return bool(_dispatch_has_kernel(name) and _dispatch_has_kernel_for_dispatch_key(name, key))


def run_kernel(func: Any, key: DispatchKey, args: Any, kwargs: dict[str, Any]) -> Any:
    """Eager's C++, because Python's decompositions change what aliases what."""
    return resize(func, *args) if is_resizing(func) else func._op_dk(key, *args, **kwargs)


def is_resizing(func: Any) -> bool:
    """Whether it is an overload that `interpolate` calls. Their C++ cannot take symbolic sizes."""
    return "upsample" in func._opname and func._overloadname == "vec"


def resize(func: Any, x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    sizes = upsample_compute_output_size(x.shape, sizes, scales)
    return func.overloadpacket.default(x, sizes, *align_corners, *scales or ())


@functools.cache
def functional_form(func: Any) -> tuple[Any, list[str]]:
    """For an `out=` overload: the native one that returns new tensors, and the names of the destinations."""
    outs = [formal.name for formal in func._schema.arguments if formal.is_out]

    def inputs(op: Any) -> list[tuple[str, str]]:
        return [(formal.name, str(formal.type)) for formal in op._schema.arguments if not formal.is_out]

    overloads = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads()) if outs else ()
    return next((op for op in overloads if str(op) in NATIVE and inputs(op) == inputs(func)), None), outs


def overloads_named(ops: Iterable[Any], with_inplace: bool = False) -> list[Any]:
    """Each of `ops` is a name such as "add", "aten.add" or "add.Tensor", or that from `torch.ops`."""
    found = []
    for op in [ops] if isinstance(ops, str) else ops:
        if not isinstance(op, str | OpOverload | OpOverloadPacket):
            raise TypeError(f"an op must be a name, such as 'clamp', or be from torch.ops.aten, but is {op!r}")
        name, _, overload = str(op).replace("::", ".").removeprefix("aten.").partition(".")
        packet = getattr(torch.ops.aten, name, None)
        if not isinstance(packet, OpOverloadPacket) or (overload and overload not in packet.overloads()):
            raise ValueError(f"ATen has no op named {str(op)!r}")
        packets = [packet, getattr(torch.ops.aten, f"{name}_", None) if with_inplace and not overload else None]
        found += [
            getattr(each, form) for each in packets if each for form in each.overloads() if overload in ("", form)
        ]
    return found
