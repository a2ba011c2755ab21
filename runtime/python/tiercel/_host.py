"""What the engine asks of PyTorch while a graph runs."""

import functools
import importlib
import itertools
import numbers
from collections.abc import Callable
from typing import Any

import torch

from tiercel import _private
from tiercel._arrays import from_numpy as from_numpy  # The engine looks it up here.
from tiercel._arrays import has_read_only_arrays, is_numpy, sparing_read_only
from tiercel._arrays import require_writable as require_writable
from tiercel._devices import CPU, autocasting, get_rng_state, set_rng_state
from tiercel._exported_nodes import find_op, run_nodes
from tiercel._private import (
    OpOverload,
    _AutoDispatchBelowAutograd,
    _DisableAutocast,
    _is_any_autocast_enabled,
)
from tiercel._purity import is_pure as is_pure
from tiercel._purity import only_reads


def _empty_strided(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device=CPU)


# The private ones skip the dispatcher, as Inductor's generated code does.
_IS_QUICK = _private.has(_private.QUICK_CALLS)
empty_strided = _private._empty_strided_cpu if _IS_QUICK else _empty_strided
count_writes = _private._increment_version if _IS_QUICK else torch.autograd.graph.increment_version

named_range = _private._RecordFunctionFast
# The engine reads the flag from these on each call.
profiler_globals = vars(torch.autograd.profiler) if _private.has(_private.NAMED_RANGES) else {}

# A keyword that the tracer adds to an op whose kernel, in eager, runs under autocast. Its value is the state.
AUTOCAST = "_autocast"
# The namespace of the ops whose first argument is a function to call on the rest. It sets its own modes.
PART = "part."

_KEYWORDS: dict[str, object] = {
    "contiguous_format": torch.contiguous_format,
    "preserve_format": torch.preserve_format,
    "channels_last": torch.channels_last,
    "channels_last_3d": torch.channels_last_3d,
    "strided": torch.strided,
    "cpu": CPU,
    "Ellipsis": ...,
}


def empty_on_gpu(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, ordinal: int) -> Any:
    if _IS_QUICK and ordinal == torch.cuda.current_device():
        return _private._empty_strided_cuda(sizes, strides, dtype)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=torch.device("cuda", ordinal))


def _unpack(items: Any, count: int) -> tuple[Any, ...]:
    values = tuple(items)
    if len(values) != count:
        raise ValueError(f"expected {count} values to unpack, but got {len(values)}")
    return values


def _check(holds: bool, message: object) -> None:
    if not holds:
        raise AssertionError(message)


# The text form's own ops, and those whose Python namesakes return an iterator or take other arguments.
_LANGUAGE_OPS: dict[str, Callable[..., Any]] = {
    "builtins.assign": lambda value: value,
    "builtins.check": _check,
    "builtins.enumerate": lambda *args, **kwargs: tuple(enumerate(*args, **kwargs)),
    "builtins.iterable": list,
    "builtins.precedes": lambda index, stop, step: bool(range(index, stop, step)),
    "builtins.range": lambda bounds: tuple(range(*bounds)),
    "builtins.reversed": lambda items: tuple(reversed(items)),
    "builtins.unpack": _unpack,
    "builtins.zip": lambda columns: tuple(zip(*columns, strict=False)),
    "method.is_contiguous": lambda x, memory_format=torch.contiguous_format: x.is_contiguous(
        memory_format=memory_format
    ),
    "method.pop": lambda container, args: container.pop(*args),
    "pytorch.run": run_nodes,
    "random.get_rng_state": get_rng_state,
    "random.set_rng_state": set_rng_state,
    "tiercel.boundary.default": lambda: None,
    "tiercel.own_copy.default": lambda value: value.clone() if isinstance(value, torch.Tensor) else value,
    "tiercel.write_back.default": lambda x, source: x if source is x else x.copy_(source.clone()),
    "triton.launch": lambda launch, *values: launch(*values),
    "aten.sym_size.default": lambda tensor: tensor.shape,
    "aten.sym_stride.default": lambda tensor: tensor.stride(),
}


def keyword_of(value: object) -> str | None:
    if isinstance(value, torch.device) and value.type == "cuda" and not torch.version.hip:
        return str(value)
    return next((name for name, known in _KEYWORDS.items() if type(value) is type(known) and value == known), None)


def from_keyword(name: str) -> object:
    return _KEYWORDS[name] if name in _KEYWORDS else torch.device(name)


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether a kernel may take the tensor's memory for all that there is to it."""
    return not (tensor.is_neg() or (tensor.requires_grad and torch.is_grad_enabled()))


def is_opaque(value: object) -> bool:
    """Whether it is a kind of number or array, which is computed with and not looked into."""
    return isinstance(value, torch.Tensor | numbers.Number | str) or is_numpy(value)


def view(
    base: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int, detached: bool
) -> torch.Tensor:
    result = (base.detach() if detached else base).as_strided(sizes, strides, base.storage_offset() + offset)
    return result.detach() if detached else result


def restride(tensor: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int) -> None:
    with torch.no_grad():
        tensor.as_strided_(sizes, strides, tensor.storage_offset() + offset)


def fill_from(generator: torch.Generator, state: torch.Tensor, op: str, args: tuple[Any, ...]) -> bool:
    """Fill the first argument from a generator in this state. Return whether PyTorch could."""
    x, *numbers = args
    try:
        generator.set_state(state)
        if op == "randperm":
            torch.randperm(len(x), generator=generator, out=x)
        else:
            getattr(x, op)(*numbers, generator=generator)
    except RuntimeError:
        return False
    return True


@functools.cache
def _resolve(name: str, any_overload: bool) -> Callable[..., Any]:
    namespace, *path = name.split(".")
    if name in _LANGUAGE_OPS:
        return _LANGUAGE_OPS[name]
    if namespace == "method":
        return lambda receiver, *args: getattr(receiver, path[0])(*args)
    root = getattr(torch.ops, namespace) if len(path) == 2 else importlib.import_module(namespace)
    function: Any = functools.reduce(getattr, path[:1] if any_overload else path, root)
    overload = getattr(function, path[-1], None) if any_overload else function
    return _repeating_sizes(function, overload._schema) if isinstance(overload, OpOverload) else function


def _repeating_sizes(op: Callable[..., Any], schema: Any) -> Callable[..., Any]:
    """PyTorch's functions take one int for a `SymInt[2]`, but `torch.ops` does not. A recording has it in a list."""
    formals = enumerate(schema.arguments)
    lengths = {key: x.N for place, x in formals if x.N and f"SymInt[{x.N}]" in str(schema) for key in (place, x.name)}
    if not lengths:
        return op

    def repeated(key: int | str, value: object) -> object:
        sizes = [value] if type(value) is int else value
        if key in lengths and isinstance(sizes, list | tuple) and len(sizes) == 1:
            return [*sizes] * lengths[key]
        return value

    return lambda *args, **kwargs: op(
        *itertools.starmap(repeated, enumerate(args)), **{key: repeated(key, value) for key, value in kwargs.items()}
    )


def has_op(name: str) -> bool:
    """Whether it is in `torch.ops`. A file must not be able to name any other Python function."""
    return isinstance(find_op(name), OpOverload)


def _name_in(error: Exception, name: str, source: str) -> None:
    if isinstance(error, KeyError) or len(error.args) != 1 or not isinstance(error.args[0], str):
        error.add_note(f"in {name}, at {source}")
    else:
        error.args = (": ".join(filter(None, (source, name, error.args[0]))),)


def run_captured_op(name: str, source: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Autocast's conversions are already in the graph, and no gradient is needed."""
    try:
        if name.startswith(PART):
            return args[0](*args[1:])
        if kwargs and AUTOCAST in kwargs:
            with _AutoDispatchBelowAutograd(), autocasting(kwargs.pop(AUTOCAST)):
                return _resolve(name, False)(*args, **kwargs)
        # The two guards cost more than a small op, and on a GPU every product comes this way.
        if not (torch.is_grad_enabled() or _is_any_autocast_enabled()):
            return _resolve(name, False)(*args, **kwargs)
        with _AutoDispatchBelowAutograd(), _DisableAutocast():
            return _resolve(name, False)(*args, **kwargs)
    except Exception as error:
        _name_in(error, name, source)
        raise


def run_direct_op(name: str, source: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The parser chose an overload without knowing the arguments' types, so PyTorch chooses again."""
    try:
        with _DisableAutocast():
            if has_read_only_arrays() and ("out" in kwargs or not only_reads(name)):
                return sparing_read_only(_resolve(name, True), args, kwargs)
            return _resolve(name, True)(*args, **kwargs)
    except Exception as error:
        _name_in(error, name, source)
        raise
