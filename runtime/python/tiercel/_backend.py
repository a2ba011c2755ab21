"""The ``torch.compile`` backend, which PyTorch finds by its entry point."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node

from tiercel import _core, _private
from tiercel._custom_functions import remember_custom_functions
from tiercel._devices import chosen_gpu
from tiercel._dynamo_history import remember_origin
from tiercel._eligibility import NeedsPyTorch, has_tangent, needs_gradients, require_eligible, require_names
from tiercel._guards import guard_dual_level, guard_empty_hooks
from tiercel._module_copies import leave_compiled_calls_out_of_copies
from tiercel._native import Compiled, entry_of, function_of, hosted
from tiercel._options import Options, parse_options
from tiercel._quantizing.decoded import guarding_weights, refuse_writes_in, returned_weights
from tiercel._region_reuse import restrict_region_reuse
from tiercel._tracer import Stage, translate
from tiercel._transformed_calls import report_transformed_calls
from tiercel._wrapped import is_wrapped, unwrapped
from tiercel._writes import keeping_versions, returning_data_aliases

_graph_numbers = itertools.count()

# PyTorch imports this module when it is given the backend's name, which is before it traces anything.
_CAN_TRACE = _private.has(_private.ENGINE) and _private.has(_private.TRACING)
# Unless Dynamo is amended, its graph of one of these ops may not be the program's, wherever it runs.
_IS_TRUSTED: dict[str, bool] = {}
if _CAN_TRACE:
    _IS_TRUSTED |= {"autograd_function_apply": remember_custom_functions(), "invoke_subgraph": restrict_region_reuse()}
    report_transformed_calls()
    leave_compiled_calls_out_of_copies()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    settings = parse_options(mode, options)
    if not (_CAN_TRACE and _is_trusted(module)):
        reason = "this version of PyTorch lacks a name that Tiercel needs"
        if not settings.fallback:
            raise RuntimeError(f"this function would run in eager, because {reason} (fallback is off)")
        raise _private.SkipFrame(reason)
    refuse_writes_in(module)
    weights = returned_weights(module)
    return guarding_weights(_compile_or_host(module, example_inputs, settings), weights)


def _compile_or_host(module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    name = f"graph_{next(_graph_numbers)}"
    guard_empty_hooks()
    guard_dual_level()
    remember_origin(name, module)
    try:
        with _core.translating(name):
            compiled = _compile(name, module, example_inputs, settings)
    except NeedsPyTorch as reason:
        return hosted(name, module, reason, settings)

    gpu = chosen_gpu() if _uses_a_gpu(module) else None

    @functools.cache
    def in_pytorch(reason: str) -> Compiled:
        return hosted(name, module, NeedsPyTorch(reason), settings)

    def run(*args: Any) -> Any:
        # To Dynamo's guards, a dual tensor is a plain one.
        if forward_ad._current_level >= 0 and any(map(has_tangent, args)):
            return in_pytorch("an input has a forward-mode tangent")(*args)
        if gpu is not None and gpu != torch.cuda.current_device():
            return in_pytorch("another GPU is the current one")(*args)
        return compiled(*args)

    return run


def _compile(name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    if any(map(is_wrapped, example_inputs)) and not needs_gradients(module):
        plain, arguments_of = unwrapped(module, example_inputs)
        examples = arguments_of(example_inputs)
        require_eligible(plain, examples)
        inner = _compile_for_inference(name, plain, examples, settings)
        return lambda *args: inner(*arguments_of(args))
    require_eligible(module, example_inputs)
    if not needs_gradients(module):
        return _compile_for_inference(name, module, example_inputs, settings)
    require_names(_private.TRAINING)
    from tiercel._training import compile_for_training  # Inference need not wait for this import.

    return compile_for_training(name, module, example_inputs, settings)


def _uses_a_gpu(module: GraphModule) -> bool:
    values = _private.tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def _is_trusted(module: GraphModule) -> bool:
    nodes = (node for each in module.modules() if isinstance(each, GraphModule) for node in each.graph.nodes)
    return all(_IS_TRUSTED.values()) or all(_IS_TRUSTED.get(getattr(n.target, "__name__", ""), True) for n in nodes)


def _compile_for_inference(
    name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options
) -> Compiled:
    translation = translate(name, module, example_inputs)
    constants, final_grad_mode = translation.constants, translation.final_grad_mode
    native = function_of(translation, Stage.INFERENCE, settings, _weights_of(module) if settings.freeze else [])
    function = entry_of(native, translation, module, settings)
    # An inference tensor has no version.
    writes = [
        (place, access)
        for place, (x, access) in enumerate(zip(example_inputs, translation.accesses, strict=False))
        if access.is_written and not x.is_inference()
    ]
    kept = [place for place, access in writes if access.through_data and not access.is_counted]
    function = keeping_versions(function, kept, [place for place, access in writes if access.is_counted])
    function = returning_data_aliases(function, translation.data_aliases)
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
