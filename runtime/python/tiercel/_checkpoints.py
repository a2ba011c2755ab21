"""Checkpoints, in graphs that run in PyTorch. Dynamo's op for one would draw other numbers in the backward."""

from typing import Any

from torch.fx import GraphModule
from torch.utils.checkpoint import checkpoint


def _checkpoint(body: GraphModule, *args: Any, preserve_rng_state: bool = True, **others: Any) -> Any:
    return checkpoint(body.forward, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state)


def restore_checkpoints(module: GraphModule) -> None:
    for owner in (each for each in module.modules() if isinstance(each, GraphModule)):
        calls = [n for n in owner.graph.nodes if getattr(n.target, "__name__", "") == "tag_activation_checkpoint"]
        for node in calls:
            with owner.graph.inserting_before(node):
                node.replace_all_uses_with(owner.graph.call_function(_checkpoint, node.args, node.kwargs))
            owner.graph.erase_node(node)
        if calls:
            owner.recompile()
