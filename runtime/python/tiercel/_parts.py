"""The parts of a graph that cannot be translated: function transforms, and most higher-order ops.

Each becomes one op that runs in PyTorch, so the rest of the graph is still compiled.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.nn.attention import sdpa_kernel

from tiercel._devices import autocast_state, autocasting
from tiercel._private import is_functorch_wrapped_tensor, tree_flatten, tree_leaves, tree_unflatten

_TRANSFORM_MODULES = ("torch._functorch", "torch._C._functorch", "torch.autograd.forward_ad")
# How each changes the depth of transforms, by the end of its name.
_NESTING = {
    **dict.fromkeys(("_increment_nesting", "enter_dual_level", "_saved_tensors_hooks_disable"), 1),
    **dict.fromkeys(("_decrement_nesting", "exit_dual_level", "_saved_tensors_hooks_enable"), -1),
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclasses.dataclass
class Part:
    """Nodes that follow one another. No tensor that a transform has wrapped leaves them."""

    nodes: list[Node]

    @property
    def name(self) -> str:
        found = {kind for node in self.nodes for kind in ("vmap", "grad", "jvp") if f"_{kind}_incr" in _name_of(node)}
        return "_".join(sorted(found)) or "forward_ad"

    @property
    def inputs(self) -> list[Node]:
        own = set(self.nodes)
        return list(dict.fromkeys(arg for node in self.nodes for arg in node.all_input_nodes if arg not in own))

    @property
    def outputs(self) -> list[Node]:
        own = set(self.nodes)
        return [node for node in self.nodes if not own.issuperset(node.users)]

    def as_module(self, root: GraphModule) -> GraphModule:
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in self.inputs}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self.outputs))
        return GraphModule(root, graph)


def _name_of(node: Node) -> str:
    return getattr(node.target, "__name__", "")


def _nesting_of(node: Node) -> int:
    name = _name_of(node)
    return next((step for end, step in _NESTING.items() if name.endswith(end) and "autocast" not in name), 0)


def _is_of_transform(node: Node) -> bool:
    is_from_there = str(getattr(node.target, "__module__", "")).startswith(_TRANSFORM_MODULES)
    return bool(_nesting_of(node)) or (is_from_there and _name_of(node) != "lazy_load_decompositions")


def _is_wrapped(node: Node) -> bool:
    leaves = tree_leaves(node.meta.get("example_value"))
    return any(isinstance(x, torch.Tensor) and is_functorch_wrapped_tensor(x) for x in leaves)


def transforms_in(module: GraphModule) -> list[Part]:
    parts: list[Part] = []
    depth, awaited = 0, set[Node]()  # The users of wrapped tensors, which the function from `vjp` outlasts.
    for node in module.graph.nodes:
        is_inside = depth > 0 or bool(awaited)
        if not node.op.startswith(("call_", "get_")) or not (is_inside or _is_of_transform(node)):
            continue
        if not is_inside:
            parts.append(Part([]))
        parts[-1].nodes.append(node)
        depth += _nesting_of(node)
        awaited.discard(node)
        awaited.update(node.users if _is_wrapped(node) else ())
    return parts


@contextlib.contextmanager
def _modes(grad_mode: bool, autocast: Any, attention: Sequence[Any] | None) -> Iterator[None]:
    kernels = contextlib.nullcontext() if attention is None else sdpa_kernel(list(attention))
    with torch.set_grad_enabled(grad_mode), autocasting(autocast), kernels:
        yield


def as_op(
    function: Callable[..., Any], args: Any, kwargs: Any, grad_mode: bool, attention: Sequence[Any] | None
) -> tuple[Callable[..., Any], list[Any]]:
    """A function that makes this call under the present autocast, and the arguments that it needs, which vary."""
    leaves, nesting = tree_flatten((args, kwargs))
    varying = {place: x for place, x in enumerate(leaves) if isinstance(x, (torch.Tensor, *_SYMBOLIC))}
    fixed = [None if place in varying else x for place, x in enumerate(leaves)]
    places, autocast = list(varying), autocast_state()

    def run(*values: Any) -> Any:
        given = dict(zip(places, values, strict=True))
        own_args, own_kwargs = tree_unflatten([given.get(place, x) for place, x in enumerate(fixed)], nesting)
        with _modes(grad_mode, autocast, attention):
            return function(*own_args, **own_kwargs)

    return run, list(varying.values())
