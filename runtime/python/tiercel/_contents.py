"""Notices a write that changes no version, such as one through `.data` or NumPy, or a norm's to its statistics."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tiercel import _core

Reader = Callable[[Sequence[Any]], list[torch.Tensor]]

# To copy every weight on every step would cost too much, so of a larger input only a checksum is kept.
_MOST_COPIED = 4096
_WORDS_IN_A_ROW = 1021
_LOOKUPS = (F.embedding, torch.embedding, torch.index_select, operator.getitem)
_STORES = (operator.setitem, "index_copy_", "index_put_", "index_fill_", "index_add_", "scatter_", "scatter_add_")


def lookups_in(module: GraphModule, written: set[int]) -> dict[int, Reader]:
    """For each input that is only looked up in, by other inputs, the part that a call reads. A table may be huge."""
    places = {node: place for place, node in enumerate(module.graph.find_nodes(op="placeholder"))}

    steady = {node for node, place in places.items() if place not in written}

    def readers_of(node: Node) -> list[Node]:
        return [user for user in node.users if user.users or user.target not in _STORES or user.args[0] is not node]

    def is_only_looked_up(node: Node) -> bool:
        return all(
            user.target in _LOOKUPS and set(user.all_input_nodes) - {node} <= steady for user in readers_of(node)
        )

    def reader(users: list[Any]) -> Reader:
        def read(args: Sequence[Any]) -> list[torch.Tensor]:
            bound: Any = map_arg([(user.args, user.kwargs) for user in users], lambda node: args[places[node]])
            with torch.no_grad():
                return [user.target(*given, **named) for user, (given, named) in zip(users, bound, strict=True)]

        return read

    return {place: reader(readers_of(node)) for node, place in places.items() if is_only_looked_up(node)}


def _bytes_of(x: torch.Tensor) -> torch.Tensor:
    if not x.is_contiguous():
        x = x[tuple(slice(None if stride else 1) for stride in x.stride())]
        x = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    x = x.detach().resolve_conj().resolve_neg().contiguous()
    return x.as_strided([x.numel()], [1]).view(torch.uint8)


def _sums_of(flat: torch.Tensor) -> torch.Tensor:
    """A checksum that stays on its device. It adds both ways, so that moving values about changes it too."""
    words = F.pad(flat, (0, -len(flat) % (8 * _WORDS_IN_A_ROW))).view(torch.int64).view(-1, _WORDS_IN_A_ROW)
    return torch.cat([words.sum(1), (words >> 16).sum(0)])  # Without the shift, two flipped signs would cancel.


def _checksum(x: torch.Tensor) -> Any:
    return _core.hash_bytes(_bytes_of(x)) if x.is_cpu else _sums_of(_bytes_of(x))


class Checksums:
    def __init__(self, parts: Sequence[torch.Tensor]) -> None:
        self._sums = list(map(_checksum, parts))

    def match(self, parts: Sequence[torch.Tensor]) -> bool:
        pairs = zip(self._sums, parts, strict=True)
        return all((operator.eq if x.is_cpu else torch.equal)(then, _checksum(x)) for then, x in pairs)


class Contents:
    """An input's values at the call. `read` gives the parts of it that matter."""

    def __init__(self, x: torch.Tensor, read: Callable[[], list[torch.Tensor]] | None, copies_all: bool) -> None:
        self._x, self._version = x, None if x.is_inference() else x._version
        self._shape, self._strides = x.shape, x.stride()
        self._read = read or (lambda: [x])
        self._copy = x.clone() if copies_all or x.numel() <= _MOST_COPIED else None
        self._checksums = Checksums(self._read() if self._copy is None else [])

    def overwritten_values(self) -> torch.Tensor | None:
        if self._copy is None:
            return None
        now, then = (_bytes_of(x.contiguous()) for x in (self._x, self._copy))
        return None if torch.equal(now, then) else self._copy

    def are_lost(self) -> bool:
        if self._x.shape != self._shape or (self._version is not None and self._version != self._x._version):
            return True
        if self._copy is not None:
            return False
        return self._x.stride() != self._strides or not self._checksums.match(self._read())
