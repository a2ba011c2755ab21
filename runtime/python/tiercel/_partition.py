"""Divides a training graph into its forward and its backward."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tiercel._backward import tangents_of
from tiercel._private import OpOverload, default_partition, min_cut_rematerialization_partition
from tiercel._region_options import partitioner_of

aten = torch.ops.aten


def partition(joint: GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
    if partitioner_of(joint) == "default":
        return default_partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs)
    _read_exposed_tensors_once(joint, num_fwd_outputs)
    return min_cut_rematerialization_partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs)


def _is_view(node: Node) -> bool:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)


def _bytes_of(node: Node) -> int:
    size: Any = node.meta["val"].numel() * node.meta["val"].element_size()
    return size if isinstance(size, int) else size.node.hint or 0


def _read_exposed_tensors_once(joint: GraphModule, output_count: int) -> None:
    """The caller may write to an input or an output before the backward, so nothing is computed from one again."""
    graph = joint.graph
    results: Any = graph.output_node().args[0]
    backward, exposed = set(tangents_of(graph).values()), set()
    for node in [*graph.find_nodes(op="placeholder"), *results[:output_count]]:
        while isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor | list):
            exposed.add(node)
            node = node.args[0] if _is_view(node) else None
    for node in list(graph.nodes):
        read = [each for each in node.all_input_nodes if each in exposed]
        if not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
        elif node.meta.get("partitioner_tag") == "is_backward":
            if read and _is_view(node):  # Eager saves the tensor itself, and so sees new `.data` that it is given.
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        elif read and _is_view(node):
            exposed.add(node)
        elif read and isinstance(node.target, OpOverload) and "recompute" not in node.meta:
            _shield(node, read)  # Inside a checkpoint, eager computes it again too.


def _shield(node: Node, read: list[Node]) -> None:
    """The partitioner may save the node or what follows it, or else copies of what it reads if those are smaller."""
    target: Any = node.target
    if not isinstance(node.meta.get("val"), torch.Tensor | tuple | list) or target._schema.is_mutable:
        return
    is_cheap = isinstance(node.meta["val"], torch.Tensor) and torch.Tag.pointwise in target.tags
    if not is_cheap or sum(map(_bytes_of, read)) >= _bytes_of(node):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        return
    for source in read:
        with node.graph.inserting_before(node):
            copy = node.graph.call_function(aten.clone.default, (source,))
        copy.meta = node.meta | {"val": source.meta["val"].clone(), "recompute": CheckpointPolicy.MUST_SAVE}
        copy.meta.pop("tensor_meta", None)
        node.replace_input_with(source, copy)
