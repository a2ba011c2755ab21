"""NumPy arrays as tensors, for the length of one call."""

import dataclasses
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from tiercel._private import tree_map_only

_MOST_OVERLAP_WORK = 10_000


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


def _pair_of(array: Any) -> _Pair:
    is_plain = array.flags.writeable and array.flags.aligned and array.dtype.isnative
    # An inference tensor would not count its writes.
    with torch.inference_mode(False):
        if is_plain and all(step >= 0 and step % array.itemsize == 0 for step in array.strides):
            return _Pair(array, torch.from_numpy(array))
        with warnings.catch_warnings(action="ignore"):
            copy = array.astype(array.dtype.newbyteorder("="), order="C")
        return _Pair(array, torch.from_numpy(copy), copy)


def _overlap(first: Any, second: Any) -> bool:
    return bool(sys.modules["numpy"].may_share_memory(first, second, _MOST_OVERLAP_WORK))


class SharedArrays:
    """Inside it, the engine takes NumPy arrays as tensors. One that had to be copied is written back at the end."""

    def __init__(self, arguments: Callable[[], Iterable[Any]] = tuple) -> None:
        self._arguments = arguments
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
            new = _pair_of(array)
            others = [pair for pair in self._met.values() if pair.copy is not None or new.copy is not None]
            for other in others if new.copy is None else [*others, *self._storages()]:
                if _overlap(array, other.array):
                    self._entangle(new)
                    self._entangle(other)
            self._met[id(array)] = new
        return self._met[id(array)].tensor

    def in_kind(self, result: Any) -> Any:
        """Return the result with arrays for its tensors, if the call had arrays and no tensor."""
        if not self._met or next(self._tensors(), None) is not None:
            return result
        known = {id(pair.tensor): pair.array for pair in self._met.values()}

        def convert(tensor: torch.Tensor) -> Any:
            if id(tensor) not in known:
                known[id(tensor)] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
            return known[id(tensor)]

        return tree_map_only(torch.Tensor, convert, result)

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
            raise ValueError("the call writes to an array that is read-only")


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
