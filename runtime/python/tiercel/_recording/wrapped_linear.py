"""What a linear layer does with one of torchao's weights, as a graph for the recorder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from tiercel import _core, _private
from tiercel._eligibility import NeedsPyTorch
from tiercel._tracer import translate
from tiercel._wrapped import outside_of, unwrapped

ANY_SIZE = -1  # Above 1.
_MOST_GRAPHS = 256

_graphs: dict[Any, _core.Graph | None] = {}


def _translated(x: torch.Tensor, sizes: Sequence[int], others: list[torch.Tensor]) -> _core.Graph | None:
    """None if the graph would not be right for all of those sizes."""
    graph = torch.fx.Graph()
    operands = tuple(graph.placeholder(name) for name in ("input", "weight", "bias")[: 1 + len(others)])
    graph.output([graph.call_function(torch.nn.functional.linear, operands)])
    environment = ShapeEnv()
    kinds = [DimDynamic.DYNAMIC if size == ANY_SIZE else DimDynamic.STATIC for size in sizes]
    fake = _private.FakeTensorMode(shape_env=environment).from_tensor(
        x.new_empty(x.shape), symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds)
    )
    module, arguments_of = unwrapped(torch.fx.GraphModule({}, graph), [fake, *others])
    with torch.no_grad():
        translation = translate("linear", module, arguments_of([fake, *others]))
    if translation.constants or translation.has_effects or any(translation.written):
        raise NeedsPyTorch("it keeps or changes tensors of its own")
    return None if environment.guards else translation.graph


def trace_linear(x: torch.Tensor, weight: Any, bias: torch.Tensor | None) -> Any:
    """The graph, and each of its operands with the sizes that it must have. Or else, why there is none."""
    names, settings = weight.__tensor_flatten__()
    biases = [] if bias is None else [bias]
    plain = [*(getattr(weight, name) for name in names), *biases]
    layouts = tuple((each.dtype, each.device, each.shape, each.stride()) for each in plain)
    form = type(weight), outside_of(weight), tuple(names), repr(settings), layouts, x.dtype, x.device
    general = (*(ANY_SIZE if size > 1 else size for size in x.shape[:-1]), *x.shape[-1:])
    if len(_graphs) > _MOST_GRAPHS:
        _graphs.clear()
    for sizes in (general, tuple(x.shape)):
        key = form, sizes, torch.get_default_dtype()
        try:
            graph = _graphs[key] = _graphs[key] if key in _graphs else _translated(x, sizes, [weight, *biases])
        except NeedsPyTorch as reason:
            return f"a quantised weight cannot be traced: {reason}"
        if graph:
            return graph, [(x, sizes), *((each, tuple(each.shape)) for each in plain)]
    return "a quantised weight cannot be traced"
