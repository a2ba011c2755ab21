"""The ops that tracing has listed so far, and which of them each fake tensor and symbolic number stands for."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tiercel import _core
from tiercel._devices import numbered
from tiercel._eligibility import NeedsPyTorch
from tiercel._private import FakeTensor
from tiercel._symbols import SYMBOLIC, Symbols
from tiercel._wrapped import is_wrapped

_CONTROLS = ("if", "else", "loop", "end", "break")


@dataclasses.dataclass(eq=False)
class Value:
    """A value of the graph. It gets its register at the end, when all parameters are known."""

    op: str = ""
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    source: str = ""
    module: str = ""
    variable: "Value | None" = None  # What it assigns, if it is not a new value.
    register: _core.Register | None = None
    callee: _core.Callee | None = None
    is_hosted: bool = False  # Even if Tiercel has the op.


def _with_registers(operand: Any) -> Any:
    if isinstance(operand, list | tuple):
        return [_with_registers(item) for item in operand]
    return operand.register if isinstance(operand, Value) else operand


class Program:
    def __init__(self, name: str) -> None:
        self.constants: list[torch.Tensor] = []
        self.source = self.module = ""  # Of the ops emitted from here on.
        self._graph = _core.Graph(name)
        self._nodes: list[Value] = []
        self._symbols = Symbols(self.emit)
        self._tensors: dict[int, tuple[torch.Tensor, Value]] = {}  # Holds each tensor, so that its id stays its own.
        self._parameter_names: set[str] = set()

    def add_parameter(self, name: str, example: Any) -> None:
        if isinstance(example, torch.Tensor):
            dims = [str(size) if isinstance(size, torch.SymInt) else size for size in example.shape]
            labels = [
                dim if isinstance(dim, int) or dim.isidentifier() else f"{name}_{i}" for i, dim in enumerate(dims)
            ]
            register = self._graph.add_tensor(self._distinct(name), example.dtype, labels)
        elif isinstance(example, torch.SymInt):
            # It shares its symbol with the sizes that have its name.
            register = self._graph.add_int(self._distinct(str(example) if str(example).isidentifier() else name))
        else:
            register = self._graph.add_value(self._distinct(name))
        self.bind(example, Value(register=register))

    def emit(self, op: str, /, *args: Any, **kwargs: Any) -> Value:
        self._nodes.append(Value(op, args, kwargs, self.source, self.module))
        return self._nodes[-1]

    def assign(self, variable: Value, operand: Any) -> None:
        self.emit("builtins.assign", operand).variable = variable

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is bound inside is forgotten at the end, since the ops inside may not run."""
        tensors, symbols = dict(self._tensors), self._symbols.copy()
        yield
        self._tensors, self._symbols = tensors, symbols

    def bind(self, result: Any, value: Value) -> None:
        if isinstance(result, torch.Tensor):
            self._tensors[id(result)] = result, value
            self._symbols.offer(result, value)
        elif isinstance(result, SYMBOLIC):
            self._symbols.bind(result, value)
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                self.bind(item, self.emit("operator.getitem", value, index))

    def operand(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self.operand(item) for item in arg]
        if isinstance(arg, SYMBOLIC):
            return self._symbols.value_of(arg)
        if not isinstance(arg, torch.Tensor):
            return numbered(arg) if isinstance(arg, torch.device) else arg
        if id(arg) not in self._tensors:
            if is_wrapped(arg):
                raise NeedsPyTorch(f"it gives a {type(arg).__name__}")
            if isinstance(arg, FakeTensor):
                raise NeedsPyTorch("it makes a tensor without an op")
            self.constants.append(arg)
            self.bind(arg, Value(register=self._graph.add_value(self._distinct(f"constant_{len(self.constants)}"))))
        return self._tensors[id(arg)][1]

    def finish(self, result: Sequence[Any]) -> _core.Graph:
        returned = self.operand(list(result))
        for node in self._nodes:
            args = _with_registers(node.args)
            if node.op in _CONTROLS:
                self._graph.add_control(node.op, args)
                continue
            if node.callee:
                node.register = self._graph.add_call(node.callee, args, node.source)
                continue
            kwargs = {key: _with_registers(value) for key, value in node.kwargs.items()}
            target = node.variable or node
            target.register = self._graph.add_node(node.op, args, kwargs, node.source, target.register, node.module)
            if node.is_hosted:
                self._graph.leave_last_to_host()
        self._graph.set_result(_with_registers(returned))
        return self._graph

    def _distinct(self, name: str) -> str:
        while name in self._parameter_names:
            name += "_"
        self._parameter_names.add(name)
        return name
