"""What PyTorch's schemas say of an op that Tiercel hands to it."""

import functools
from typing import Any

import torch

from tiercel._private import OpOverload, OpOverloadPacket, _dispatch_has_kernel

_UNPREDICTABLE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.dynamic_output_shape,
    torch.Tag.data_dependent_output,
    torch.Tag.inplace_view,
}
# Their results depend on more of a storage than their operands span, or on a file.
_SEEING_MORE = ("as_strided", "_reshape_alias", "_lazy_clone", "_with_same_feature_meta", "from_file")
# Of the ops that return nothing, these can only raise.
_CHECKS = ("_assert", "_linalg_check_errors")


def _overloads(name: str, any_overload: bool) -> list[Any]:
    """Those that a call of this name, with no `out`, may come to."""
    path = name.split(".")
    packet = getattr(getattr(torch.ops, path[0]), path[1], None) if len(path) == 3 or path[0] == "aten" else None
    if not isinstance(packet, OpOverloadPacket):
        return []
    if len(path) == 3 and not any_overload:
        return [op] if isinstance(op := getattr(packet, path[2], None), OpOverload) else []
    forms = (getattr(packet, form) for form in packet.overloads())
    is_named = path[2:].__contains__
    return [op for op in forms if is_named(op._overloadname) or (_dispatch_has_kernel(op.name()) and not _has_out(op))]


def _has_out(op: Any) -> bool:
    return any(formal.is_out for formal in op._schema.arguments)


def _may_write(op: Any) -> bool:
    # The schemas of the norms do not own up to their statistics.
    return op._schema.is_mutable or any(formal.name.startswith("running_") for formal in op._schema.arguments)


def _is_pure(op: Any) -> bool:
    results = op._schema.returns
    if op.namespace != "aten" or _may_write(op) or _UNPREDICTABLE.intersection(op.tags):
        return False
    if any(part in op._opname for part in _SEEING_MORE) or not (results or op._opname.startswith(_CHECKS)):
        return False
    return all("Tensor" in str(result.type) and result.alias_info is None for result in results)


@functools.cache
def is_pure(name: str, any_overload: bool) -> bool:
    """Whether it only computes new tensors, of sizes that its operands' contents do not decide. No custom op is."""
    overloads = _overloads(name, any_overload)
    return bool(overloads) and all(map(_is_pure, overloads))


@functools.cache
def only_reads(name: str) -> bool:
    overloads = _overloads(name, True)
    return bool(overloads) and not any(map(_may_write, overloads))
