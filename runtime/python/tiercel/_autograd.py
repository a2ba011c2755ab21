"""Makes AOTAutograd's node act as eager's nodes do, whatever gradients it gets and whatever it is called under."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from tiercel._custom_functions import a_backward_sets_autocast
from tiercel._devices import Autocast, autocast_state
from tiercel._eligibility import NeedsPyTorch, active_transform
from tiercel._native import Fallback, restore_for_eager
from tiercel._options import Options
from tiercel._private import (
    DispatchKey,
    _dispatch_keys,
    _get_current_graph_task_keep_graph,
    _is_any_autocast_enabled,
    is_legacy_batchedtensor,
    temporarily_clear_interpreter_stack,
    temporarily_restore_interpreter_stack,
)
from tiercel._replay import Forward, Replay


class Request(NamedTuple):
    """Which form of the backward graph a call needs."""

    unused_tangents: frozenset[int] = frozenset()
    tangent_count: int = 0
    autocast: Autocast | None = None
    obstacle: str | None = None  # Why it must run in PyTorch.


class Node(threading.local):
    """What the backward that this thread is running was given, and what its forward left."""

    overwritten: Sequence[Any] = ()  # By the forward that it has just run. See `restore_writes`.
    request = Request()
    # With an obstacle, AOTAutograd is given zeros and no transform, since it would refuse these.
    tangents: Sequence[torch.Tensor] = ()
    transforms: Sequence[Any] = ()

    def run_in_pytorch(self, run: Callable[..., Any], places: Sequence[int], args: list[Any]) -> Any:
        """`places` are those of the tangents among the backward graph's arguments."""
        with temporarily_restore_interpreter_stack(list(self.transforms)):
            for place, tangent in zip(places, self.tangents, strict=True):
                args[place] = tangent.contiguous() if tangent.layout is torch.strided else tangent.to_dense()
            return run(*args)


def find_function(metadata: Any) -> Any:
    """The class that AOTAutograd has just made."""
    for each in reversed(torch.autograd.Function.__subclasses__()):
        if getattr(each, "metadata", None) is metadata:
            return each
    raise NeedsPyTorch("AOTAutograd's node was not found, and on its own it takes a missing gradient for zeros")


def _obstacle(tangents: Sequence[Any]) -> str | None:
    """What keeps a compiled backward from taking these."""
    if transform := active_transform():
        return f"it is under {transform}"
    for tangent in tangents:
        if tangent is None:
            continue
        if tangent.layout is not torch.strided:
            return "it got a sparse gradient"
        if is_legacy_batchedtensor(tangent):
            return "it got a batch of gradients"
        if type(tangent) is not torch.Tensor and _dispatch_keys(tangent).has(DispatchKey.Python):
            return f"it got a {type(tangent).__name__} for a gradient"
    return None


def match_eager(
    name: str,
    function: Any,
    node: Node,
    module: GraphModule | None,
    drawn_on: set[torch.device],
    logged: dict[int, bool],
    settings: Options,
) -> None:
    """`module` is the graph that the class was made from, if running it twice would do no harm."""
    forward, backward, metadata = function.forward, function.backward, function.metadata
    is_boxed = getattr(function, "boxed_grads_call", False)
    written = {place for place, info in enumerate(metadata.input_info) if info.mutates_data or info.mutates_metadata}
    if any(metadata.input_info[place].requires_grad for place in written):
        module = None
    replayed = None if module is None else Forward(module, metadata, written, drawn_on, logged)
    sets_autocast = module is not None and a_backward_sets_autocast(module)

    @functools.cache
    def fallback(op: str, reason: str) -> Fallback:
        assert module is not None
        restore_for_eager(module)
        return Fallback(f"{name}_backward", {op: 1}, NeedsPyTorch(reason), settings)

    def recording_forward(ctx: Any, *args: Any) -> Any:
        ctx.replay = None if replayed is None else Replay(replayed, args)
        results = forward(ctx, *args)
        overwritten, node.overwritten = node.overwritten, ()
        if ctx.replay is not None:
            ctx.replay.note_contents(args, overwritten)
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
        if not _get_current_graph_task_keep_graph():
            ctx.replay = None
        unused = [number for number, place in enumerate(ctx.tangents) if tangents[place] is None]
        if len(unused) == len(ctx.tangents):
            return (None,) * len(ctx.needs_input_grad)
        obstacle = _obstacle(tangents)
        autocast = autocast_state() if _is_any_autocast_enabled() else None
        if replay is not None:
            if torch.is_grad_enabled():
                fallback("create_graph", "its own gradient was asked for").note_run()
                return replay.gradients(tangents)
            if (obstacle or (autocast and sets_autocast)) and replay.has_its_inputs():
                fallback("backward", obstacle or "it is under autocast, which a custom Function also sets").note_run()
                return replay.gradients(tangents)
        del replay
        for place, (sizes, dtype, device) in ctx.tangents.items():
            if tangents[place] is None:
                tangents[place] = torch.zeros(sizes, dtype=dtype, device=device)
        node.request = Request(frozenset(unused), len(ctx.tangents), autocast, obstacle)
        if obstacle is None:
            return backward(ctx, tangents) if is_boxed else backward(ctx, *tangents)
        node.tangents = [tangents[place] for place in ctx.tangents]
        try:
            with temporarily_clear_interpreter_stack() as node.transforms:
                for place, (sizes, dtype, device) in ctx.tangents.items():
                    tangents[place] = torch.zeros(sizes, dtype=dtype, device=device)
                return backward(ctx, tangents) if is_boxed else backward(ctx, *tangents)
        finally:
            node.tangents = node.transforms = ()

    function.forward, function.backward = staticmethod(recording_forward), staticmethod(choosing_backward)
