"""torchao's quantised weights. Each is a tensor of a subclass, which turns an op into ops on the tensors inside it."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel import _private


def is_wrapped_type(kind: type) -> bool:
    """Other subclasses may do more than tracing can see."""
    is_torchaos = issubclass(kind, torch.Tensor) and kind.__module__.partition(".")[0] == "torchao"
    return is_torchaos and hasattr(kind, "__tensor_flatten__") and _private.has(_private.TRACING)


def is_wrapped(value: Any) -> bool:
    return is_wrapped_type(type(value))


def outside_of(weight: torch.Tensor) -> tuple[Any, ...]:
    with _private.DisableTorchFunctionSubclass():
        return weight.dtype, weight.device, *weight.shape


def _wrapper_like(example: Any) -> Callable[..., torch.Tensor]:
    kind, sizes, strides = type(example), example.shape, example.stride()
    names, settings = example.__tensor_flatten__()

    def wrap(*parts: torch.Tensor) -> Any:
        return kind.__tensor_unflatten__(dict(zip(names, parts, strict=True)), settings, sizes, strides)

    return wrap


def _parts(names: Sequence[Sequence[str] | None], args: Sequence[Any]) -> list[Any]:
    return [
        part
        for own, x in zip(names, args, strict=True)
        for part in ((x,) if own is None else (getattr(x, name) for name in own))
    ]


def unwrapped(module: GraphModule, examples: Sequence[Any]) -> tuple[GraphModule, Callable[[Sequence[Any]], list[Any]]]:
    """A graph that takes the tensors inside each such input, and what gives its arguments from the original's."""
    graph = copy.deepcopy(module.graph)
    inputs = graph.find_nodes(op="placeholder")
    body = next(node for node in graph.nodes if node.op != "placeholder")
    names = [x.__tensor_flatten__()[0] if is_wrapped(x) else None for x in examples]
    for node, original, example, own in zip(
        inputs, module.graph.find_nodes(op="placeholder"), examples, names, strict=True
    ):
        source = getattr(original, "_dynamo_source", None)
        with graph.inserting_before(node):
            parts = [node] if own is None else [graph.placeholder(f"{node.name}_{name}") for name in own]
        for part in parts:
            vars(part)["_dynamo_source"] = source
        if own is not None:
            with graph.inserting_before(body):
                node.replace_all_uses_with(graph.call_function(_wrapper_like(example), tuple(parts)))
            graph.erase_node(node)
    return GraphModule(module, graph), functools.partial(_parts, names)
