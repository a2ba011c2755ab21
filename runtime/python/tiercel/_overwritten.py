"""What a training call overwrote in a large input. It stands in for a copy of the input, should the call run again."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from tiercel._exported_nodes import find_op

# A smaller input is copied whole.
LEAST_LOGGED = 1 << 16
# A call whose backward never runs must not collect the writes of every later call.
_MOST_WRITES = 1024

_lock = threading.Lock()
_open_logs: "weakref.WeakSet[Overwritten]" = weakref.WeakSet()


class Overwritten:
    """Each write is an op that undoes it, the view that it wrote to, and that op's other arguments."""

    def __init__(self, x: torch.Tensor, writes: Sequence[Any], is_counted: bool) -> None:
        self._x, self._version, self._geometry = x, x._version, _geometry_of(x)
        self._writes: list[Any] | None = list(writes)
        with _lock:
            for earlier in _open_logs:
                if earlier._x is x:
                    earlier._go_on(writes, is_counted)
            _open_logs.add(self)

    def _go_on(self, writes: Sequence[Any], is_counted: bool) -> None:
        self._version += is_counted
        if self._writes is not None:
            self._writes = [*self._writes, *writes] if len(self._writes) < _MOST_WRITES else None

    def are_lost(self) -> bool:
        x = self._x
        if self._writes is None or (x._version, _geometry_of(x)) != (self._version, self._geometry):
            return True
        return any(view.untyped_storage() is not x.untyped_storage() for _, view, *_ in self._writes)

    def undone(self) -> torch.Tensor:
        """A copy of the input as the call found it."""
        x = self._x
        with torch.no_grad():
            copy = x.new_empty_strided(x.shape, x.stride()).copy_(x)
            for op, view, *rest in reversed(self._writes or ()):
                part = copy.as_strided(view.shape, view.stride(), view.storage_offset() - x.storage_offset())
                find_op(op)(part, *rest)
        return copy


def _geometry_of(x: torch.Tensor) -> Any:
    return x.shape, x.stride(), x.storage_offset()
