"""From Dynamo's graph to ATen ops, by running it on fake tensors and listing what reaches the dispatcher.

Views, in-place ops and autocast's conversions stay as eager would run them: the engine resolves mutation itself.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode

from tiercel import _core
from tiercel._eligibility import NeedsPyTorch
from tiercel._symbols import SYMBOLIC, Symbols

aten = torch.ops.aten

_NATIVE = frozenset(_core.op_signatures())
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Questions about metadata, and promises about it that Dynamo has already guarded.
_METADATA = {
    *("size", "stride", "dim", "numel", "storage_offset", "is_contiguous", "is_same_size"),
    *("is_strides_like_format", "is_non_overlapping_and_dense", "sym_is_contiguous"),
    *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset"),
    *("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"),
}
# These may move a storage that other values still point into.
_REALLOCATING = {"resize_", "resize_as_", "set_", "resize_storage_bytes_"}
# Calls that do their work without an op, and that tracing sees the whole effect of.
_STATE_CHANGES = {"_set_grad_enabled", "_exit_autocast", "_exit_inference_mode", "_check", "_check_is_size", "setitem"}
_INLINED = {"invoke_subgraph": 2, "tag_activation_checkpoint": 1, "wrap": 1}  # where the operands start


class Translation(NamedTuple):
    graph: _core.Graph
    constants: list[torch.Tensor]  # Further arguments, after the caller's.
    final_grad_mode: bool | None  # If the graph leaves it changed.


@dataclasses.dataclass(eq=False)
class _Value:
    """A value of the graph. It gets its register at the end, when all parameters are known."""

    op: str = ""
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    register: _core.Register | None = None


def translate(name: str, module: GraphModule, example_inputs: Sequence[Any]) -> Translation:
    fake_mode = detect_fake_mode(example_inputs) or FakeTensorMode()
    grad_mode = torch.is_grad_enabled()
    tracer = _Tracer(name, fake_mode)
    placeholders = module.graph.find_nodes(op="placeholder")
    try:
        inputs = [tracer.add_input(node, value) for node, value in zip(placeholders, example_inputs, strict=True)]
        with _restoring_modes(), torch._C._AutoDispatchBelowAutograd(), fake_mode, tracer:
            result = tracer.run(module, inputs)
            final_grad_mode = torch.is_grad_enabled()
        graph = tracer.finish(result)
    except NeedsPyTorch:
        raise
    except Exception as error:
        # Dynamo has already run these ops on fake tensors, so the program is not at fault.
        raise NeedsPyTorch(f"tracing it failed with {type(error).__name__}: {error}") from error
    return Translation(graph, tracer.constants, None if final_grad_mode == grad_mode else final_grad_mode)


@contextlib.contextmanager
def _restoring_modes() -> Iterator[None]:
    """Undo what the graph does to this thread's state, even if tracing stops inside one of its `with` blocks."""
    with (
        torch.set_grad_enabled(torch.is_grad_enabled()),
        torch.autocast("cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"), cache_enabled=False),
    ):
        yield


def _with_registers(operand: Any) -> Any:
    if isinstance(operand, list | tuple):
        return [_with_registers(item) for item in operand]
    return operand.register if isinstance(operand, _Value) else operand


class _Tracer(TorchDispatchMode):
    def __init__(self, name: str, fake_mode: FakeTensorMode) -> None:
        super().__init__()
        self.constants: list[torch.Tensor] = []
        self._fake_mode = fake_mode
        self._graph = _core.Graph(name)
        self._nodes: list[_Value] = []
        self._symbols = Symbols(self._emit)
        self._tensors: dict[int, tuple[torch.Tensor, _Value]] = {}  # Holds each tensor, so that its id stays its own.
        self._parameter_names: set[str] = set()
        self._dispatches = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is off inside a backend, and disabling it again would cost time on every op.

    def add_input(self, node: Node, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            fake = self._fake(example)
            dims = [str(size) if isinstance(size, torch.SymInt) else size for size in fake.shape]
            names = [
                dim if isinstance(dim, int) or dim.isidentifier() else f"{node.name}_{i}" for i, dim in enumerate(dims)
            ]
            self._bind(fake, _Value(register=self._graph.add_tensor(self._distinct(node.name), fake.dtype, names)))
            return fake
        if isinstance(example, torch.SymInt):
            # It shares its symbol with the sizes that have its name.
            label = str(example) if str(example).isidentifier() else node.name
            self._bind(example, _Value(register=self._graph.add_int(self._distinct(label))))
        elif isinstance(example, SYMBOLIC):
            self._bind(example, _Value(register=self._graph.add_value(self._distinct(node.name))))
        elif isinstance(example, int | float):
            self._graph.add_value(self._distinct(node.name))  # Dynamo has specialised it.
        else:
            raise NeedsPyTorch(f"an input is a {type(example).__name__}")
        return example

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "placeholder":
                continue
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_module":
                raise NeedsPyTorch(f"it calls the module {node.target}, which Dynamo did not trace")
            else:
                values[node] = self._call(node, args, kwargs)
        raise NeedsPyTorch("it has no output")

    def finish(self, result: Sequence[Any]) -> _core.Graph:
        returned = self._operand(list(result))
        for node in self._nodes:
            kwargs = {key: _with_registers(value) for key, value in node.kwargs.items()}
            node.register = self._graph.add_node(node.op, _with_registers(node.args), kwargs)
        self._graph.set_result(_with_registers(returned))
        return self._graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._dispatches += 1
        if func.namespace == "prim" or (func.namespace == "aten" and func._opname in _METADATA):
            return func(*args, **kwargs)
        if func._opname in _REALLOCATING:
            raise NeedsPyTorch(f"it calls {func}")
        if func.namespace != "aten" and torch.is_autocast_enabled("cpu"):
            raise NeedsPyTorch(f"it calls {func} under autocast")
        # A literal's tensor is made once, while tracing, so each call needs a copy of it.
        name = str(aten.lift_fresh_copy.default if func is aten.lift_fresh.default else func)
        if name not in _NATIVE and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self:  # The C++ kernel, because Python's decompositions change what aliases what.
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        value = self._emit(name, *self._operand(args), **{key: self._operand(arg) for key, arg in kwargs.items()})
        result = func(*args, **kwargs)
        self._bind(result, value)
        return result

    def _call(self, node: Node, args: Any, kwargs: Any) -> Any:
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            if name not in _INLINED:
                raise NeedsPyTorch(f"it uses {name}")
            return self.run(args[0], args[_INLINED[name] :])
        dispatches = self._dispatches
        if isinstance(node.target, str):
            result = getattr(args[0], name)(*args[1:], **kwargs)
        else:
            result = node.target(*args, **kwargs)
        if result is None and dispatches == self._dispatches and name not in _STATE_CHANGES:
            raise NeedsPyTorch(f"it calls {name}, whose effect is not an op")
        op = f"{(getattr(node.target, '__module__', None) or '').lstrip('_')}.{name}"
        if isinstance(result, SYMBOLIC) and op in _NATIVE and all(isinstance(x, (*SYMBOLIC, int, float)) for x in args):
            self._bind(result, self._emit(op, *self._operand(args)))
        return result

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        with torch.utils._python_dispatch._disable_current_modes():
            fake = self._fake_mode.from_tensor(value, static_shapes=True)
        self._bind(fake, self._operand(value))
        return fake

    def _fake(self, tensor: torch.Tensor) -> torch.Tensor:
        context = TracingContext.try_get()
        symbolic = context.tensor_to_context.get(tensor) if context else None
        if symbolic is None:
            return self._fake_mode.from_tensor(tensor, static_shapes=True)
        return self._fake_mode.from_tensor(
            tensor, symbolic_context=symbolic, source=symbolic.tensor_source, trace=False
        )

    def _distinct(self, name: str) -> str:
        while name in self._parameter_names:
            name += "_"
        self._parameter_names.add(name)
        return name

    def _emit(self, op: str, /, *args: Any, **kwargs: Any) -> _Value:
        self._nodes.append(_Value(op, args, kwargs))
        return self._nodes[-1]

    def _bind(self, result: Any, value: _Value) -> None:
        if isinstance(result, torch.Tensor):
            self._tensors[id(result)] = result, value
            self._symbols.offer(result, value)
        elif isinstance(result, SYMBOLIC):
            self._symbols.bind(result, value)
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                self._bind(item, self._emit("operator.getitem", value, index))

    def _operand(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._operand(item) for item in arg]
        if isinstance(arg, SYMBOLIC):
            return self._symbols.value_of(arg)
        if not isinstance(arg, torch.Tensor):
            return arg
        if id(arg) not in self._tensors:
            if isinstance(arg, FakeTensor):
                raise NeedsPyTorch("it makes a tensor without an op")
            self.constants.append(arg)
            self._bind(arg, _Value(register=self._graph.add_value(self._distinct(f"constant_{len(self.constants)}"))))
        return self._tensors[id(arg)][1]
