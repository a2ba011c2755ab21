"""Custom autograd Functions, in graphs that run in PyTorch.

Dynamo traces a Function's backward with gradients off, so to differentiate what it traced gives a wrong result.
The program's own class is called instead.
"""

import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable
from torch._dynamo.variables.misc import AutogradFunctionVariable
from torch._functorch.autograd_function import autograd_function_apply
from torch.fx import GraphModule, Node, Proxy

from tiercel._autocast import uses_autocast
from tiercel._dynamo_patches import amend

_KEY = "tiercel_custom_function"
_class: contextvars.ContextVar[Any] = contextvars.ContextVar("function")


@dataclasses.dataclass
class _Call:
    function: Any
    constants: list[Any]  # The arguments, with None for those that the graph computes.
    operands: dict[int, int]  # By each such argument's place, its place among the node's.
    results: dict[int, int]  # By the place of each of the node's results, its place among the Function's.

    def apply(self, *operands: Any) -> dict[int, Any]:
        args = [
            operands[self.operands[place]] if place in self.operands else x for place, x in enumerate(self.constants)
        ]
        result = self.function.apply(*args)
        results = result if isinstance(result, tuple) else (result,)
        return {place: results[own] for place, own in self.results.items()}


def _node_of(variable: Any) -> Node | None:
    proxy = getattr(variable.realize(), "proxy", None)
    return proxy.node if isinstance(proxy, Proxy) else None


def _apply(original: Callable[..., Any], variable: Any, *args: Any, **kwargs: Any) -> Any:
    token = _class.set(variable.fn_cls)
    try:
        return original(variable, *args, **kwargs)
    finally:
        _class.reset(token)


def _trace_forward(original: Callable[..., Any], variable: Any, tx: Any, ctx: Any, tracer: Any, *rest: Any) -> Any:
    result = original(variable, tx, ctx, tracer, *rest)
    variable.changes_python_state = getattr(tracer, "side_effect_stack", None) is not None
    return result


def _trace(original: Callable[..., Any], variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    tracer = tx.output.current_tracer
    given = [_node_of(arg) for arg in args]
    result = original(variable, tx, args, kwargs)
    function = _class.get(None)
    node = tracer.graph.find_nodes(op="call_function", target=autograd_function_apply)[-1]
    if function is None or function.backward != variable.bwd_fn or getattr(variable, "changes_python_state", False):
        return result
    lifted = {outer.node: inner.node for outer, inner in tracer.lifted_freevars.items()}
    given = [lifted.get(each, each) for each in given]
    is_known = (each in node.args if each else arg.is_python_constant() for each, arg in zip(given, args, strict=True))
    if all(is_known):
        returned = map(_node_of, [result] if result.is_tensor() else result.items)
        node.meta[_KEY] = _Call(
            function,
            [None if each else arg.as_python_constant() for each, arg in zip(given, args, strict=True)],
            {place: node.args.index(each) - 2 for place, each in enumerate(given) if each},
            {each.args[1]: place for place, each in enumerate(returned) if each in node.users},
        )
    return result


def remember_custom_functions() -> None:
    amend(AutogradFunctionVariable, "call_apply", _apply)
    amend(AutogradFunctionApplyVariable, "trace_forward_graph", _trace_forward)
    amend(AutogradFunctionApplyVariable, "call_function", _trace)


def _calls_in(module: GraphModule) -> list[tuple[GraphModule, Node]]:
    graphs = (each for each in module.modules() if isinstance(each, GraphModule))
    return [
        (each, n) for each in graphs for n in each.graph.find_nodes(op="call_function", target=autograd_function_apply)
    ]


def a_backward_sets_autocast(module: GraphModule) -> bool:
    return any(uses_autocast(owner.get_submodule(node.args[1].target)) for owner, node in _calls_in(module))


def _refuse_to_be_differentiated() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph cannot pass through a compiled autograd.Function or tensor hook that changes Python state, "
            "or takes arguments other than tensors and constants. Call it under torch.compiler.disable"
        )


def restore_custom_functions(module: GraphModule) -> None:
    """From here on the graph can only be run, and not traced."""
    for owner, node in _calls_in(module):
        call = node.meta.get(_KEY)
        if call and all(user.target is operator.getitem and user.args[1] in call.results for user in node.users):
            # FX files a function under its name, and a method has no place of its own there.
            apply = functools.wraps(call.apply)(functools.partial(call.apply))
            with owner.graph.inserting_before(node):
                node.replace_all_uses_with(owner.graph.call_function(apply, node.args[2:]))
            owner.graph.erase_node(node)
            owner.recompile()
            continue
        backward = owner.get_submodule(node.args[1].target)
        if not backward.graph.find_nodes(op="call_function", target=_refuse_to_be_differentiated):
            with backward.graph.inserting_before(next(n for n in backward.graph.nodes if n.op != "placeholder")):
                backward.graph.call_function(_refuse_to_be_differentiated)
            backward.recompile()
