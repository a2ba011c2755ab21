"""PyTorch's symbolic numbers, as values of a Tiercel graph."""

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch

from tiercel._eligibility import NeedsPyTorch
from tiercel._host import PART

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of SymPy's class. Those with many operands fold from the left.
_OPS = {
    "Add": "operator.add",
    "Mul": "operator.mul",
    "FloorDiv": "operator.floordiv",
    "CleanDiv": "operator.floordiv",
    "Mod": "operator.mod",
    "PythonMod": "operator.mod",
    "Pow": "operator.pow",
    "PowByNatural": "operator.pow",
    "FloatPow": "operator.pow",
    "IntTrueDiv": "operator.truediv",
    "FloatTrueDiv": "operator.truediv",
    "Max": "torch.sym_max",
    "Min": "torch.sym_min",
    "ToFloat": "torch.sym_float",
    "FloorToInt": "math.floor",
    "CeilToInt": "math.ceil",
    "TruncToInt": "math.trunc",
    "OpaqueUnaryFn_sqrt": "math.sqrt",
    "Equality": "operator.eq",
    "Unequality": "operator.ne",
    "StrictLessThan": "operator.lt",
    "LessThan": "operator.le",
    "StrictGreaterThan": "operator.gt",
    "GreaterThan": "operator.ge",
    "And": "operator.and_",
    "Or": "operator.or_",
    "Not": "operator.not_",
}


def _evaluate(function: Any, is_integer: bool, *numbers: Any) -> int | float:
    result = function(*map(sympy.sympify, numbers))
    return int(result) if is_integer else float(result)


class Symbols:
    def __init__(self, emit: Callable[..., Any]) -> None:
        self._emit = emit
        # By node first: SymPy reorders float arithmetic, and the program's own order is the one that rounds right.
        self._by_node: dict[int, tuple[Any, Any]] = {}
        self._by_expression: dict[sympy.Basic, Any] = {}
        self._sources: dict[sympy.Basic, tuple[Any, tuple[str, Any, int]]] = {}

    def copy(self) -> "Symbols":
        twin = Symbols(self._emit)
        twin._by_node, twin._by_expression = dict(self._by_node), dict(self._by_expression)
        twin._sources = dict(self._sources)
        return twin

    def bind(self, number: Any, value: Any) -> None:
        self._by_node[id(number.node)] = number.node, value
        self._by_expression.setdefault(number.node.expr, value)

    def offer(self, tensor: torch.Tensor, value: Any) -> None:
        """Note the symbols that can be read from a tensor, should any op need them."""
        if not tensor._has_symbolic_sizes_strides:
            return
        for op, numbers in (("aten.sym_size.int", tensor.shape), ("aten.sym_stride.int", tensor.stride())):
            for dim, number in enumerate(numbers):
                if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol:
                    self._sources.setdefault(number.node.expr, (number.node, (op, value, dim)))

    def value_of(self, number: Any) -> Any:
        known = self._by_node.get(id(number.node))
        return known[1] if known else self._translate(number.node.expr)

    def _translate(self, expression: sympy.Basic) -> Any:
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._by_expression:
            self._by_expression[expression] = self._compute(expression)
        return self._by_expression[expression]

    def _compute(self, expression: sympy.Basic) -> Any:
        if expression in self._sources:
            return self._emit(*self._sources[expression][1])
        # A size read from data is renamed once PyTorch knows that it equals another.
        for node, value in self._by_node.values() if expression.is_Symbol else ():
            if node.expr == expression:
                return value
        for node, source in self._sources.values() if expression.is_Symbol else ():
            if node.expr == expression:
                return self._emit(*source)
        op = _OPS.get(type(expression).__name__)
        if op is None and not isinstance(expression, sympy.Function):
            raise NeedsPyTorch(f"it computes the size {expression}")
        operands = [self._translate(operand) for operand in expression.args]
        if op is None:
            function = functools.partial(_evaluate, type(expression), bool(expression.is_integer))
            return self._emit(PART + type(expression).__name__, function, *operands)
        if len(operands) == 1:
            return self._emit(op, *operands)
        return functools.reduce(functools.partial(self._emit, op), operands)
