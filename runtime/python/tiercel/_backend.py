"""The ``torch.compile`` backend, which PyTorch finds by its entry point."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tiercel._dynamo_history import remember_origin
from tiercel._eligibility import NeedsPyTorch, needs_gradients, require_eligible
from tiercel._hooks import guard_empty_hooks
from tiercel._native import Compiled, entry_of, function_of, hosted
from tiercel._options import Options, parse_options
from tiercel._tracer import Stage, translate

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
    remember_origin(name, module)
    try:
        require_eligible(module, example_inputs)
        if not needs_gradients(module):
            return _compile_for_inference(name, module, example_inputs, settings)
        from tiercel._training import compile_for_training  # Inference need not wait for this import.

        return compile_for_training(name, module, example_inputs, settings)
    except NeedsPyTorch as reason:
        return hosted(name, module, reason, settings)


def _compile_for_inference(
    name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options
) -> Compiled:
    translation = translate(name, module, example_inputs)
    constants, final_grad_mode = translation.constants, translation.final_grad_mode
    native = function_of(translation, Stage.INFERENCE, settings, _weights_of(module) if settings.freeze else [])
    function = entry_of(native, translation, module, settings)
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
