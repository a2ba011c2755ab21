"""Runs the nodes of an exported graph that the reader left to PyTorch. They arrive as the file's own JSON.

PyTorch's deserializer would evaluate the file's text. Here a file can name ops and the functions below, and no more.
"""

import contextlib
import functools
import json
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import torch

from tiercel import _private
from tiercel._private import HigherOrderOperator, OpOverload

_PREDISPATCH = "torch._functorch.predispatch"
_LEAVERS = {
    "_vmap_increment_nesting": "_vmap_decrement_nesting",
    "_jvp_increment_nesting": "_jvp_decrement_nesting",
    "_enter_dual_level": "_exit_dual_level",
}
_TRANSFORM_STEPS = {
    *_LEAVERS,
    *_LEAVERS.values(),
    *("lazy_load_decompositions", "_add_batch_dim", "_remove_batch_dim"),
    *("_make_dual", "_unpack_dual", "_unwrap_for_grad"),
}
_OPERATORS = (
    *("eq", "ne", "le", "ge", "lt", "gt", "neg", "pos", "abs", "add", "sub", "mul"),
    *("truediv", "floordiv", "mod", "pow", "and_", "or_", "lshift", "rshift"),
)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("not", "int", "float", "ite", "max", "min")},
    **dict.fromkeys(("torch.sym_sqrt", "torch._sym_sqrt"), math.sqrt),
}


def find_op(name: str) -> Any:
    """What `torch.ops` has under a name such as "aten.add.Tensor", or None."""
    path = name.split(".")
    if len(path) > 3:
        return None
    with contextlib.suppress(AttributeError):
        return functools.reduce(getattr, path, torch.ops)
    _private.register_all_ops()
    return functools.reduce(lambda owner, part: getattr(owner, part, None), path, cast(Any, torch.ops))


def _function_named(target: str) -> Any:
    module, _, name = target.rpartition(".")
    if module == _PREDISPATCH and name in _TRANSFORM_STEPS:
        _private.require(_private.EXPORTED_NODES)
        return getattr(_private.predispatch, name)
    if target in _ARITHMETIC:
        return _ARITHMETIC[target]
    found = find_op(target.removeprefix("torch.ops.")) if target.startswith("torch.ops.") else None
    if not isinstance(found, OpOverload | HigherOrderOperator):
        raise RuntimeError(f"{target} is not an op that PyTorch has; a custom op must be imported first")
    return found


def _enumerated(kind: str, code: int) -> Any:
    _private.require(_private.EXPORTED_NODES)
    tables: dict[str, Any] = {
        "as_scalar_type": _private._SERIALIZE_TO_TORCH_DTYPE,
        "as_layout": _private._SERIALIZE_TO_TORCH_LAYOUT,
        "as_memory_format": _private._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
    }
    return tables[kind][code]


def _item_kind(kind: str) -> str:
    if kind == "as_nested_tensors":
        return "as_tensors"
    return kind.removesuffix("_lists") + "s" if kind.endswith("_lists") else kind.removesuffix("s")


def _depth_of(value: Any) -> int:
    return 1 + max(map(_depth_of, value), default=0) if isinstance(value, list | tuple) else 0


class _Frame:
    """One run of a graph."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._leavers: list[Callable[[], Any]] = []  # Of the transforms that it is inside.

    def run(self, graph: Any, inputs: tuple[Any, ...]) -> Any:
        for formal, value in zip(graph["inputs"], inputs, strict=True):
            self._bind(formal, value)
        try:
            for node in graph["nodes"]:
                self._run_node(node)
        finally:
            for leave in reversed(self._leavers):
                leave()
        outputs = tuple(map(self._read, graph["outputs"]))
        return outputs[0] if graph.get("is_single_tensor_return") else outputs

    def _run_node(self, node: Any) -> None:
        args, kwargs = [], {}
        for each in node["inputs"]:
            if each.get("kind") == 2:
                kwargs[each["name"]] = self._read(each["arg"])
            else:
                args.append(self._read(each["arg"]))
        result = _function_named(node["target"])(*args, **kwargs)
        module, _, name = node["target"].rpartition(".")
        if module == _PREDISPATCH and name in _LEAVERS:
            leave = _function_named(f"{module}.{_LEAVERS[name]}")
            self._leavers.append(functools.partial(leave, level=result) if name == "_enter_dual_level" else leave)
        elif module == _PREDISPATCH and name in _LEAVERS.values():
            self._leavers.pop()
        outputs = node["outputs"]
        # A higher-order op may give its one result in a sequence.
        if len(outputs) == 1 and _depth_of(result) <= ("as_tensors" in outputs[0]):
            result = (result,)
        for formal, value in zip(outputs, result if outputs else (), strict=True):
            self._bind(formal, value)

    def _bind(self, formal: Any, result: Any) -> None:
        ((kind, value),) = formal.items()
        if isinstance(value, list):
            for item, each in zip(value, result, strict=True):
                self._bind({_item_kind(kind): item}, each)
        elif kind in ("as_tensor", "as_name"):
            self._values[value if kind == "as_name" else value["name"]] = result
        elif isinstance(value, dict):
            self._bind(value, result)

    def _read(self, argument: Any) -> Any:
        ((kind, value),) = argument.items()
        if isinstance(value, list):
            return [self._read({_item_kind(kind): item}) for item in value]
        match kind:
            case "as_tensor":
                return self._values[value["name"]]
            case "as_name":
                return self._values[value]
            case "as_none":
                return None
            case "as_int" | "as_bool" | "as_string":
                return value
            case "as_float":
                return float(value)
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_device":
                return torch.device("cpu")
            case "as_scalar_type" | "as_layout" | "as_memory_format":
                return _enumerated(kind, value)
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._read(value)
            case "as_string_to_argument":
                return {key: self._read(item) for key, item in value.items()}
            case "as_operator":
                return _function_named(value)
            case "as_graph":
                return lambda *inputs: _Frame().run(value["graph"], inputs)
        raise RuntimeError(f"the program has an argument of a kind that Tiercel lacks: {kind}")


_parsed = functools.lru_cache(maxsize=1024)(json.loads)


def run_nodes(label: str, graph: str, autocast: torch.dtype | None, *inputs: Any) -> Any:
    """`label` says what the nodes are, and is only for messages."""
    with torch.autocast("cpu", autocast, cache_enabled=False) if autocast else contextlib.nullcontext():
        return _Frame().run(_parsed(graph), inputs)
