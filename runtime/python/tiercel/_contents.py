"""Notices a write that changes no version, such as one through `.data` or NumPy, or a norm's to its statistics."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

Reader = Callable[[Sequence[Any]], list[torch.Tensor]]

# To copy every weight on every step would cost too much, so of a larger input only a checksum is kept.
_MOST_COPIED = 4096
_WORDS_IN_A_ROW = 1021  # Odd, since an even number of flipped signs would cancel.
_LOOKUPS = (F.embedding, torch.embedding, torch.index_select)


def lookups_in(module: GraphModule) -> dict[int, Reader]:
    """For each input that is only looked up in, by other inputs, the part that a call reads. A table may be huge."""
    places = {node: place for place, node in enumerate(module.graph.find_nodes(op="placeholder"))}

    def is_lookup(user: Node) -> bool:
        return user.target in _LOOKUPS and all(operand in places for operand in user.all_input_nodes)

    def reader(users: list[Any]) -> Reader:
        def read(args: Sequence[Any]) -> list[torch.Tensor]:
            bound: Any = map_arg([(user.args, user.kwargs) for user in users], lambda node: args[places[node]])
            with torch.no_grad():
                return [user.target(*given, **named) for user, (given, named) in zip(users, bound, strict=True)]

        return read

    return {place: reader(list(node.users)) for node, place in places.items() if all(map(is_lookup, node.users))}


def _bytes_of(x: torch.Tensor) -> torch.Tensor:
    if not x.is_contiguous():
        x = x[tuple(slice(None if stride else 1) for stride in x.stride())]
        x = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    return x.detach().resolve_conj().resolve_neg().reshape(-1).contiguous().view(torch.uint8)


def _checksums(x: torch.Tensor) -> list[torch.Tensor]:
    """Sums of its bits both ways, so that moving values about changes them too."""
    flat = _bytes_of(x)
    if flat.storage_offset() % 8:
        flat = flat.clone()
    whole = len(flat) - len(flat) % (8 * _WORDS_IN_A_ROW)
    words = flat[:whole].view(torch.int64).view(-1, _WORDS_IN_A_ROW)
    return [words.sum(1), words.sum(0), flat[whole:].clone()]


class Contents:
    """An input's values at the call. `read` gives the parts of it that matter."""

    def __init__(self, x: torch.Tensor, read: Callable[[], list[torch.Tensor]] | None, copies_all: bool) -> None:
        self._x, self._shape, self._version = x, x.shape, None if x.is_inference() else x._version
        self._read = read or (lambda: [x])
        self._copy = x.clone() if copies_all or x.numel() <= _MOST_COPIED else None
        self._sums = self._present_sums() if self._copy is None else []

    def _present_sums(self) -> list[torch.Tensor]:
        return [each for part in self._read() for each in _checksums(part)]

    def overwritten_values(self) -> torch.Tensor | None:
        now, then = self._x.detach(), self._copy
        return None if then is None or ((now == then) | (now.isnan() & then.isnan())).all() else then

    def are_lost(self) -> bool:
        if self._x.shape != self._shape or (self._version is not None and self._version != self._x._version):
            return True
        return self._copy is None and not all(map(torch.equal, self._sums, self._present_sums()))
