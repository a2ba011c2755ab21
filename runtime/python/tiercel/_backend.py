"""The ``torch.compile`` backend, which PyTorch finds by its entry point."""

import collections
import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tiercel import _core
from tiercel._check import checked
from tiercel._eligibility import NeedsPyTorch, require_eligible
from tiercel._hooks import guard_empty_hooks
from tiercel._options import Options, parse_options
from tiercel._tracer import translate

Compiled = Callable[..., Any]

_graph_numbers = itertools.count()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    settings = parse_options(mode, options)
    name = f"graph_{next(_graph_numbers)}"
    guard_empty_hooks()
    try:
        require_eligible(module, example_inputs)
        return _native(name, module, example_inputs, settings)
    except NeedsPyTorch as reason:
        if not settings.fallback:
            raise RuntimeError(f"this graph would run in PyTorch, because {reason} (fallback is off)") from reason
        return _hosted(name, module, str(reason))


def _native(name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    translation = translate(name, module, example_inputs)
    constants, final_grad_mode = translation.constants, translation.final_grad_mode
    frozen = _weights_of(module) if settings.freeze else []
    native = _core.Function(
        translation.graph, settings.tier, settings.fallback, torch.get_default_dtype(), False, frozen
    )
    function = native.entry()
    if settings.check and translation.has_effects:
        warnings.warn(
            f"Tiercel does not check {name}, because running it in eager too would repeat its effects", stacklevel=2
        )
    elif settings.check:
        function = checked(native, translation, module.forward)
    if not constants and final_grad_mode is None:
        return function

    def run(*args: Any) -> Any:
        result = function(*args, *constants)
        if final_grad_mode is not None:
            torch.set_grad_enabled(final_grad_mode)
        return result

    return run


def _weights_of(module: GraphModule) -> list[int]:
    """The places of the inputs that are a module's parameters and buffers."""

    def is_weight(node: Node) -> bool:
        source = getattr(node, "_dynamo_source", None)
        from_module = source is not None and re.search(r"\._(parameters|buffers)\[", source.name) is not None
        return from_module or isinstance(node.meta.get("example_value"), torch.nn.Parameter)

    return [place for place, node in enumerate(module.graph.find_nodes(op="placeholder")) if is_weight(node)]


def _hosted(name: str, module: GraphModule, reason: str) -> Compiled:
    """Run the whole graph eagerly, and count its ops under the names that the program called them by."""
    calls = (node.target for node in module.graph.nodes if node.op.startswith("call_"))
    ops = dict(collections.Counter(getattr(target, "__name__", str(target)) for target in calls))

    def run(*args: Any) -> Any:
        _core.count_hosted_graph(name, ops, reason)
        return module.forward(*args)

    return run
