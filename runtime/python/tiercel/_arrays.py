"""NumPy arrays as tensors, for the length of one call."""

import dataclasses
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from tiercel._private import tree_map_only

_MOST_OVERLAP_WORK = 10_000
_READ_ONLY = "the call writes to an array that is read-only"


class _Current(threading.local):
    arrays: "SharedArrays | None" = None


_current = _Current()


@dataclasses.dataclass(eq=False)
class _Pair:
    array: Any
    tensor: torch.Tensor
    copy: Any = None  # What the tensor lies over, if PyTorch cannot share the array's memory.
    version: int = 0
    original: Any = None  # Its first contents, if it is shared and overlaps an array that is not.

    def is_written(self) -> bool:
        if self.tensor.is_inference():
            return bool(self.array.tobytes() != self.original.tobytes())
        return self.tensor._version != self.version


def _writable_view(array: Any) -> Any:
    """PyTorch has no read-only tensors, and warns of that."""
    interface = array.__array_interface__
    holder = types.SimpleNamespace(__array_interface__=interface | {"data": (interface["data"][0], False)}, array=array)
    return sys.modules["numpy"].asarray(holder)


def _pair_of(array: Any, shares_read_only: bool) -> _Pair:
    is_plain = (array.flags.writeable or shares_read_only) and array.flags.aligned and array.dtype.isnative
    # An inference tensor would not count its writes.
    with torch.inference_mode(False):
        if is_plain and all(step >= 0 and step % array.itemsize == 0 for step in array.strides):
            return _Pair(array, torch.from_numpy(array if array.flags.writeable else _writable_view(array)))
        with warnings.catch_warnings(action="ignore"):
            copy = array.astype(array.dtype.newbyteorder("="), order="C")
        return _Pair(array, torch.from_numpy(copy), copy)


def _overlap(first: Any, second: Any) -> bool:
    return bool(sys.modules["numpy"].may_share_memory(first, second, _MOST_OVERLAP_WORK))


class SharedArrays:
    """Inside it, the engine takes NumPy arrays as tensors. One that had to be copied is written back at the end.

    A read-only one is shared only if no tensor over it can outlast the call, other than through `in_kind`.
    """

    def __init__(self, arguments: Callable[[], Iterable[Any]] = tuple, shares_read_only: bool = False) -> None:
        self._arguments, self._shares_read_only = arguments, shares_read_only
        self.read_only: list[torch.Tensor] = []  # Over arrays that are shared.
        self._met: dict[int, _Pair] = {}  # by the array's id
        self._entangled: list[_Pair] = []  # These overlap, and a copy hides that from the engine.

    def __enter__(self) -> "SharedArrays":
        self._outer, _current.arrays = _current.arrays, self
        return self

    def __exit__(self, *exception: object) -> None:
        _current.arrays = self._outer
        if self._met:
            self._write_back()

    def tensor_for(self, array: Any) -> torch.Tensor:
        if id(array) not in self._met:
            new = _pair_of(array, self._shares_read_only and all(map(_holds_nothing, self._arguments())))
            if new.copy is None and not array.flags.writeable:
                self.read_only.append(new.tensor)
            others = [pair for pair in self._met.values() if pair.copy is not None or new.copy is not None]
            for other in others if new.copy is None else [*others, *self._storages()]:
                if _overlap(array, other.array):
                    self._entangle(new)
                    self._entangle(other)
            self._met[id(array)] = new
        return self._met[id(array)].tensor

    def in_kind(self, result: Any) -> Any:
        """Return the result with arrays for its tensors, if the call had arrays and no tensor."""
        if not self._met:
            return result
        if next(self._tensors(), None) is not None:
            return tree_map_only(self.is_read_only, torch.clone, result) if self.read_only else result
        known = {id(pair.tensor): pair.array for pair in self._met.values()}

        def convert(tensor: torch.Tensor) -> Any:
            if id(tensor) not in known:
                known[id(tensor)] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
                if self.is_read_only(tensor):
                    known[id(tensor)].flags.writeable = False
            return known[id(tensor)]

        return tree_map_only(torch.Tensor, convert, result)

    def is_read_only(self, value: Any) -> bool:
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
        return is_dense and any(value.untyped_storage() is each.untyped_storage() for each in self.read_only)

    def _tensors(self) -> Iterator[torch.Tensor]:
        return (leaf for leaf in self._arguments() if isinstance(leaf, torch.Tensor))

    def _storages(self) -> Iterator[_Pair]:
        for tensor in self._tensors():
            if tensor.is_cpu and tensor.layout == torch.strided and tensor.numel():
                memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
                # Unlike `numpy`, this leaves the storage resizable.
                array = sys.modules["numpy"].from_dlpack(memory)
                yield _Pair(array, tensor, version=0 if tensor.is_inference() else tensor._version)

    def _entangle(self, pair: _Pair) -> None:
        if pair not in self._entangled:
            pair.original = pair.array.copy() if pair.copy is None else None
            self._entangled.append(pair)

    def _write_back(self) -> None:
        if any(pair.is_written() for pair in self._entangled):
            for pair in reversed(self._entangled):
                if pair.copy is None:
                    pair.array[...] = pair.original
            raise ValueError(
                "the call writes to memory that two of its arguments share, and one is an array that had to be copied, "
                "being reversed, read-only, unaligned or byte-swapped; that memory was left as it was"
            )
        written = [pair for pair in self._met.values() if pair.copy is not None and pair.is_written()]
        for pair in written:
            if pair.array.flags.writeable:
                pair.array[...] = pair.copy
        if not all(pair.array.flags.writeable for pair in written):
            raise ValueError(_READ_ONLY)


def _holds_nothing(argument: Any) -> bool:
    """Whether a call cannot store a tensor in it."""
    if isinstance(argument, tuple):
        return all(map(_holds_nothing, argument))
    return (
        argument is None or isinstance(argument, torch.Tensor | int | float | str | torch.dtype) or is_numpy(argument)
    )


def has_read_only_arrays() -> bool:
    return _current.arrays is not None and bool(_current.arrays.read_only)


def require_writable(tensor: torch.Tensor) -> None:
    if _current.arrays is not None and _current.arrays.is_read_only(tensor):
        raise ValueError(_READ_ONLY)


def sparing_read_only(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call what may write to its arguments. It gets copies of those that are read-only, and must not write to them."""
    assert _current.arrays is not None
    copies: list[torch.Tensor] = []

    def copy_of(tensor: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode(False):
            copies.append(tensor.clone())
        return copies[-1]

    args, kwargs = tree_map_only(_current.arrays.is_read_only, copy_of, (args, kwargs))
    result = function(*args, **kwargs)
    if any(copy._version for copy in copies):
        raise ValueError(_READ_ONLY)
    # A later write to a view of a copy must be refused too.
    _current.arrays.read_only += copies
    return result


def is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def from_numpy(value: Any) -> Any:
    """Return a NumPy array as a tensor, a NumPy scalar as a number, and None for anything else."""
    if not is_numpy(value):
        return None
    if not isinstance(value, sys.modules["numpy"].ndarray):
        return value.item() if value.dtype.kind in "biuf" and value.itemsize <= 8 else None
    if "numpy.ma" in sys.modules and isinstance(value, sys.modules["numpy.ma"].MaskedArray):
        raise TypeError(
            "a masked array would lose its mask as a tensor; pass its filled() values, or its data and mask"
        )
    return _current.arrays.tensor_for(value) if _current.arrays else None
