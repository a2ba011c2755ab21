"""Which of Dynamo's graphs must run in PyTorch as a whole."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from tiercel import _private
from tiercel._devices import DEVICE_TYPES
from tiercel._parts import transforms_in
from tiercel._private import (
    FakeTensor,
    _are_functorch_transforms_active,
    _set_grad_enabled,
    is_traceable_wrapper_subclass,
)


class NeedsPyTorch(Exception):
    """Its message completes the sentence "The graph runs in PyTorch because ..."."""


class LacksName(NeedsPyTorch):
    """The user has had the one warning about it."""


def require_names(feature: _private.Feature) -> None:
    try:
        _private.require(feature)
    except _private.Missing as error:
        raise LacksName(str(error)) from None


def active_transform() -> str | None:
    if _are_functorch_transforms_active():
        return "vmap or another function transform"
    return "forward-mode differentiation" if torch.autograd.forward_ad._current_level >= 0 else None


def has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def require_eligible(module: GraphModule, example_inputs: Sequence[Any]) -> None:
    if transform := active_transform():
        raise NeedsPyTorch(f"it is under {transform}")
    for value in example_inputs:
        if isinstance(value, torch.Tensor):
            if type(value) not in (torch.Tensor, torch.nn.Parameter, FakeTensor):
                raise NeedsPyTorch(f"an input is a {type(value).__name__}")
            if value.is_neg():
                raise NeedsPyTorch("an input is a lazily negated view")
    for node in module.graph.nodes:
        if isinstance(node.meta.get("example_value"), torch.Stream | torch.Event):
            raise NeedsPyTorch("it chooses its own streams")
        for tensor in _tensors_of(node):
            _require_plain(tensor)


def _tensors_of(node: Node) -> Iterator[torch.Tensor]:
    value = node.meta.get("example_value")
    return (item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, torch.Tensor))


def _require_plain(tensor: torch.Tensor) -> None:
    if tensor.device.type not in DEVICE_TYPES:
        raise NeedsPyTorch(f"a tensor is on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise NeedsPyTorch("a tensor is sparse, quantised or nested")
    if is_traceable_wrapper_subclass(tensor):
        raise NeedsPyTorch(f"a tensor is a {type(tensor).__name__}")


def needs_gradients(module: GraphModule) -> bool:
    hidden = {node for part in transforms_in(module) for node in set(part.nodes).difference(part.outputs)}
    nodes = [node for node in module.graph.nodes if node not in hidden]
    tracked = [t for node in nodes if node.op.startswith("call_") for t in _tensors_of(node) if t.requires_grad]
    if not tracked:
        return False
    inputs = [t for node in nodes if not node.op.startswith("call_") for t in _tensors_of(node)]
    input_ids = {id(t) for t in inputs}
    input_storages = {StorageWeakRef(t.untyped_storage()) for t in inputs}
    enables = any(node.target is _set_grad_enabled and node.args[0] for node in nodes)
    returned = {id(t) for node in nodes[-1].all_input_nodes for t in _tensors_of(node)}

    def needs_autograd(tensor: torch.Tensor) -> bool:
        # Under no_grad, a weight's views say that they require gradients but record nothing.
        if StorageWeakRef(tensor.untyped_storage()) not in input_storages:
            return True
        if not (torch.is_grad_enabled() or enables):
            return False
        return tensor.grad_fn is not None or (id(tensor) in returned and id(tensor) not in input_ids)

    return any(map(needs_autograd, tracked))
