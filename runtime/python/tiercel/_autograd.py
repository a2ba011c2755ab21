"""Makes AOTAutograd's node act as eager's nodes do, where an output gets no gradient and under ``create_graph``."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel import _core
from tiercel._devices import Generators, autocast_state, autocasting


class Node(threading.local):
    """What the backward that this thread is running was given."""

    unused_tangents: frozenset[int] = frozenset()
    tangent_count = 0


def find_function(metadata: Any) -> Any:
    """The class that AOTAutograd has just made, or None if no output needed one."""
    classes = reversed(torch.autograd.Function.__subclasses__())
    return next((each for each in classes if getattr(each, "metadata", None) is metadata), None)


class _Replay:
    """What it takes to run a call again in eager, since AOTAutograd's backward cannot be differentiated."""

    def __init__(self, args: Sequence[Any], written: set[int], drawn_on: set[torch.device]) -> None:
        self.generators, self.autocast = Generators(drawn_on), autocast_state()
        self.args = [_held(x, place in written) for place, x in enumerate(args)]
        # An alias that shares the version counter, and cannot come to point back at this node.
        self.versions = [
            (held if x.is_leaf else x.detach(), x._version)
            for place, (x, held) in enumerate(zip(args, self.args, strict=True))
            if isinstance(x, torch.Tensor) and place not in written and not x.is_inference()
        ]

    def gradients(
        self, module: GraphModule, metadata: Any, tangents: Sequence[Any], written: set[int]
    ) -> tuple[Any, ...]:
        if any(x._version != version for x, version in self.versions):
            raise RuntimeError("create_graph needs the compiled call's inputs, and one has been modified in place")
        _core.count_hosted_graph("backward", {"create_graph": 1}, "its own gradient was asked for")
        # Each input gets a node of its own, since one may have been computed from another.
        inputs = [
            x.clone() if place in written else x.view_as(x) if isinstance(x, torch.Tensor) else x
            for place, x in enumerate(self.args)
        ]
        with self.generators.rewound(), autocasting(self.autocast), torch.enable_grad():
            outputs = module.forward(*inputs)
        kinds = (info.output_type.name for info in metadata.output_info)
        bases = [
            y._base for y, kind in zip(outputs, kinds, strict=True) if kind == "alias_of_intermediate_save_as_output"
        ]
        results = [*(inputs[place] for place in metadata.mutated_inp_runtime_indices), *outputs, *bases]
        roots = [(y, g) for y, g in zip(results, tangents, strict=True) if g is not None and y.requires_grad]
        wanted = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        found = torch.autograd.grad(
            [y for y, _ in roots], wanted, [g for _, g in roots], create_graph=True, allow_unused=True
        )
        by_input = dict(zip(map(id, wanted), found, strict=True))
        return tuple(by_input.get(id(x)) for x in inputs)


def _held(x: Any, is_written: bool) -> Any:
    if not isinstance(x, torch.Tensor) or (x.requires_grad and x.is_leaf):
        return x
    if not x.requires_grad:
        return x.clone() if is_written else x.detach()
    with torch.enable_grad():
        return torch.ops.aten._unsafe_view(x, x.shape)  # It keeps x's place in the graph, whatever is done to x.


def match_eager(function: Any, node: Node, module: GraphModule | None, drawn_on: set[torch.device]) -> None:
    """`module` is the graph that the class was made from, if running it twice would do no harm."""
    forward, backward, metadata = function.forward, function.backward, function.metadata
    is_boxed = getattr(function, "boxed_grads_call", False)
    written = {place for place, info in enumerate(metadata.input_info) if info.mutates_data or info.mutates_metadata}
    if any(metadata.input_info[place].requires_grad for place in written):
        module = None

    def recording_forward(ctx: Any, *args: Any) -> Any:
        ctx.replay = None if module is None else _Replay(args, written, drawn_on)
        results = forward(ctx, *args)
        constant = set(map(id, ctx.non_differentiable or ()))
        ctx.tangents = {
            place: (y.shape, y.dtype, y.device)
            for place, y in enumerate(results)
            if isinstance(y, torch.Tensor) and id(y) not in constant
        }
        ctx.set_materialize_grads(False)
        return results

    def choosing_backward(ctx: Any, *given: Any) -> Any:
        tangents = given[0] if is_boxed else list(given)
        replay = ctx.replay
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.replay = None
        unused = [number for number, place in enumerate(ctx.tangents) if tangents[place] is None]
        if len(unused) == len(ctx.tangents):
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled() and replay is not None and module is not None:
            return replay.gradients(module, metadata, tangents, written)
        del replay
        for place, (sizes, dtype, device) in ctx.tangents.items():
            if tangents[place] is None:
                tangents[place] = torch.zeros(sizes, dtype=dtype, device=device)
        node.unused_tangents, node.tangent_count = frozenset(unused), len(ctx.tangents)
        return backward(ctx, tangents) if is_boxed else backward(ctx, *tangents)

    function.forward, function.backward = staticmethod(recording_forward), staticmethod(choosing_backward)
