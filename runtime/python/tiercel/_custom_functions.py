"""Custom autograd Functions, in graphs that run in PyTorch.

Dynamo traces a Function's backward with gradients off, so to differentiate what it traced gives a wrong result.
The program's own class is called instead.
"""

import contextlib
import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Node, Proxy

from tiercel import _private
from tiercel._autocast import uses_autocast
from tiercel._dynamo_patches import amend
from tiercel._private import (
    AutogradFunctionApplyVariable,
    AutogradFunctionVariable,
    SideEffects,
    autograd_function_apply,
    is_side_effect_safe,
)
from tiercel._python_state import Variable, variables_named_by

_KEY = "tiercel_custom_function"
_class: contextvars.ContextVar[Any] = contextvars.ContextVar("function")


@dataclasses.dataclass
class _Operand:
    """An argument that the graph computes."""

    place: int  # Among those of the node.


@dataclasses.dataclass
class _Call:
    function: Any
    args: list[Any]
    results: dict[int, int]  # By the place of each of the node's results, its place among the Function's.

    def apply(self, *operands: Any) -> dict[int, Any]:
        result = self.function.apply(*(_filled(arg, operands) for arg in self.args))
        results = result if isinstance(result, tuple) else (result,)
        return {place: results[own] for place, own in self.results.items()}


@dataclasses.dataclass
class _Sequence:
    kind: type
    items: list[Any]


def _filled(arg: Any, operands: Sequence[Any]) -> Any:
    if isinstance(arg, _Sequence):
        return arg.kind([_filled(item, operands) for item in arg.items])
    return operands[arg.place] if isinstance(arg, _Operand) else arg


def _described(variable: Any, operands: Sequence[Node], lifted: dict[Node, Node]) -> Any:
    """Raises LookupError for an argument that cannot be made again from the node's operands."""
    if variable.is_python_constant():
        return variable.as_python_constant()
    if variable.python_type() in (list, tuple, torch.Size):
        return _Sequence(variable.python_type(), [_described(item, operands, lifted) for item in variable.items])
    if node := _node_of(variable):
        size: Any = getattr(variable, "sym_num", None)
        for place, operand in enumerate(operands):
            example: Any = operand.meta.get("example_value")
            is_equal = isinstance(size, torch.SymInt) and isinstance(example, torch.SymInt)
            if operand is lifted.get(node, node) or (is_equal and example.node.expr == size.node.expr):
                return _Operand(place)
    raise LookupError


def _node_of(variable: Any) -> Any:
    proxy = getattr(variable.realize(), "proxy", None)
    return proxy.node if isinstance(proxy, Proxy) else None


def _apply(original: Callable[..., Any], variable: Any, *args: Any, **kwargs: Any) -> Any:
    token = _class.set(variable.fn_cls)
    try:
        return original(variable, *args, **kwargs)
    finally:
        _class.reset(token)


def _trace_forward(original: Callable[..., Any], variable: Any, tx: Any, ctx: Any, tracer: Any, *rest: Any) -> Any:
    check = SideEffects.check_allowed_side_effect

    def noting(effects: Any, item: Any) -> Any:
        if item is not ctx and item.mutation_type is not None and not is_side_effect_safe(item.mutation_type):
            variable.changes_python_state = True
        return check(effects, item)

    with mock.patch.object(SideEffects, "check_allowed_side_effect", noting):
        return original(variable, tx, ctx, tracer, *rest)


def _trace(original: Callable[..., Any], variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    tracer = tx.output.current_tracer
    given = [arg.realize().clone() if arg.is_tensor() else arg for arg in args]  # One that is returned gets a new node.
    result = original(variable, tx, args, kwargs)
    function = _class.get(None)
    node = tracer.graph.find_nodes(op="call_function", target=autograd_function_apply)[-1]
    if function is None or function.backward != variable.bwd_fn or getattr(variable, "changes_python_state", False):
        return result
    lifted = {outer.node: inner.node for outer, inner in tracer.lifted_freevars.items()}
    returned = map(_node_of, [result] if result.is_tensor() else result.items)
    results = {each.args[1]: place for place, each in enumerate(returned) if each in node.users}
    with contextlib.suppress(LookupError, NotImplementedError):
        node.meta[_KEY] = _Call(function, [_described(arg, node.args[2:], lifted) for arg in given], results)
    return result


def remember_custom_functions() -> bool:
    """Return whether it could."""
    if not _private.has(_private.CUSTOM_FUNCTIONS):
        return False
    amend(AutogradFunctionVariable, "call_apply", _apply)
    amend(AutogradFunctionApplyVariable, "trace_forward_graph", _trace_forward)
    amend(AutogradFunctionApplyVariable, "call_function", _trace)
    return True


def _calls_in(module: GraphModule) -> list[tuple[GraphModule, Node]]:
    graphs = (each for each in module.modules() if isinstance(each, GraphModule))
    return [
        (each, n) for each in graphs for n in each.graph.find_nodes(op="call_function", target=autograd_function_apply)
    ]


def variables_of_forwards(module: GraphModule) -> list[Variable]:
    classes = [node.meta[_KEY].function for _, node in _calls_in(module) if _KEY in node.meta]
    return variables_named_by(method for each in classes for method in (each.forward, each.setup_context))


def _backward_of(owner: GraphModule, node: Any) -> Any:
    return owner.get_submodule(node.args[1].target)


def a_backward_sets_autocast(module: GraphModule) -> bool:
    return any(uses_autocast(_backward_of(owner, node)) for owner, node in _calls_in(module))


def _refuse_to_be_differentiated() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph cannot pass through a compiled autograd.Function or tensor hook that changes Python state, "
            "or takes arguments other than tensors, sizes and constants. Call it under torch.compiler.disable"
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
        backward = _backward_of(owner, node)
        if not backward.graph.find_nodes(op="call_function", target=_refuse_to_be_differentiated):
            with backward.graph.inserting_before(next(n for n in backward.graph.nodes if n.op != "placeholder")):
                backward.graph.call_function(_refuse_to_be_differentiated)
            backward.recompile()
