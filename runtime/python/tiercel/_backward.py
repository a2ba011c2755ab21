"""What eager's backward does op by op: it frees what was saved, and heeds autocast."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tiercel._autocast import has_rule
from tiercel._devices import DEVICE_TYPES, Autocast, autocasting
from tiercel._private import OpOverload, tree_map

aten = torch.ops.aten

# Saved activations are freed in about this many parts, of at least this many bytes.
_PARTS, _LEAST_BYTES = 12, 1 << 21
# Nothing fuses with what comes before these.
_CONTRACTIONS = {aten.mm.default, aten.bmm.default, aten.convolution_backward.default}


def _bytes_of(placeholder: Node) -> int:
    value = placeholder.meta.get("val")
    size: Any = value.untyped_storage().nbytes() if isinstance(value, torch.Tensor) else 0
    return size if isinstance(size, int) else size.node.hint or 0


def release_points(module: GraphModule) -> set[Node]:
    """The nodes before which a segment should end, because much that was saved is needed no longer."""
    saved = {
        node: _bytes_of(node)
        for node in module.graph.find_nodes(op="placeholder")
        if not node.name.startswith("primals")
    }
    roots = {node: node for node in saved}  # Of views too.
    last_uses: dict[Node, Node] = {}
    for node in module.graph.nodes:
        read = [roots[arg] for arg in node.all_input_nodes if arg in roots]
        last_uses.update(dict.fromkeys(read, node))
        if read and (getattr(node.target, "is_view", False) or node.target is operator.getitem):
            roots[node] = read[0]
    freed: dict[Node, int] = {}
    for root, node in last_uses.items():
        freed[node] = freed.get(node, 0) + saved[root]
    enough, dead, points = max(sum(saved.values()) // _PARTS, _LEAST_BYTES), 0, set()
    for node in module.graph.nodes:
        if dead >= enough and node.target in _CONTRACTIONS:
            points.add(node)
            dead = 0
        dead += freed.get(node, 0)
    return points


def tangents_of(graph: Graph) -> dict[int, Node]:
    """By their places among the arguments."""
    inputs = enumerate(graph.find_nodes(op="placeholder"))
    return {place: node for place, node in inputs if node.name.startswith("tangents") and "token" not in node.name}


def under_autocast(module: GraphModule, state: Autocast) -> GraphModule:
    """The graph for a backward that is called under autocast. What it computes again of the forward is unchanged."""
    graph, copies = Graph(), dict[Node, Node]()
    graph.output(graph.graph_copy(module.graph, copies))
    kinds = [kind for kind, (_, is_on) in zip(DEVICE_TYPES, state, strict=True) if is_on]
    gradients = set(tangents_of(graph).values())
    for node in graph.nodes:
        if gradients.isdisjoint(node.all_input_nodes):
            continue
        gradients.add(node)
        if isinstance(node.target, OpOverload) and any(has_rule(node.target, kind) for kind in kinds):
            node.target = _converting(node.target, state, node.meta["val"])
    converted = GraphModule(module, graph)
    converted.meta = module.meta
    for name, body in converted.named_children():
        if isinstance(body, GraphModule):
            setattr(converted, name, under_autocast(body, state))
    return converted


def _converting(op: Any, state: Autocast, example: Any) -> Callable[..., Any]:
    """Autograd gives each gradient the dtype of what it is the gradient of."""
    dtypes = tree_map(lambda x: getattr(x, "dtype", None), example)

    def run(*args: Any, **kwargs: Any) -> Any:
        with autocasting(state):
            result = op(*args, **kwargs)
        return tree_map(lambda x, dtype: x if dtype is None else x.to(dtype), result, dtypes)

    run.__name__ = op._opname
    return run
