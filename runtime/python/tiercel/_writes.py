"""Which writes eager counts in a tensor's version. It counts none through ``.data``, nor a norm's to its statistics."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from tiercel._private import _unsafe_set_version_counter, tree_leaves


def _tensors(given: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(given) if isinstance(x, torch.Tensor)]


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Access(NamedTuple):
    """What a graph does to one of its arguments."""

    is_written: bool = False
    is_counted: bool = False
    through_data: bool = False


class Writes:
    """Those of one graph, as it is traced."""

    def __init__(self) -> None:
        self._accesses: dict[int, Access] = {}  # By storage.
        self._data_aliases: dict[int, torch.Tensor] = {}  # Holds each tensor, so that its id stays its own.

    def note_data_alias(self, tensor: torch.Tensor) -> None:
        self._data_aliases[id(tensor)] = tensor

    def is_data_alias(self, value: Any) -> bool:
        return id(value) in self._data_aliases

    def note_op(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if args and self.is_data_alias(args[0]):
            for view in _tensors(result):
                if _storage(view) == _storage(args[0]):
                    self.note_data_alias(view)
        if not func._schema.is_mutable and "_norm" not in func._opname:
            return
        for place, formal in enumerate(func._schema.arguments):
            # The schemas of the norms do not own up to their statistics.
            if formal.is_write or formal.name.startswith("running_"):
                self.note(args[place] if place < len(args) else kwargs.get(formal.name), Access(True, formal.is_write))

    def note(self, given: Any, access: Access) -> None:
        for tensor in _tensors(given) if access.is_written else ():
            own = Access(True, False, True) if self.is_data_alias(tensor) else access
            self._accesses[_storage(tensor)] = Access(*map(max, self.access_to(tensor), own))

    def access_to(self, value: Any) -> Access:
        return self._accesses.get(_storage(value), Access()) if isinstance(value, torch.Tensor) else Access()


def keeping_versions(function: Callable[..., Any], kept: Sequence[int], counted: Sequence[int]) -> Callable[..., Any]:
    """The arguments at the places `kept` leave with the versions that they came with."""
    if not kept:
        return function

    def run(*args: Any) -> Any:
        tensors = tuple(args[place] for place in kept)
        versions = tuple(tensor._version for tensor in tensors)
        try:
            return function(*args)
        finally:
            _unsafe_set_version_counter(tensors, versions)
            if counted:  # One of them may share its counter with one that was kept.
                torch.autograd.graph.increment_version([args[place] for place in counted])

    return run


def returning_data_aliases(function: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
    """The results at these places get version counters of their own."""
    if not places:
        return function
    return lambda *args: tuple(y.data if place in places else y for place, y in enumerate(function(*args)))


@contextlib.contextmanager
def watching_versions(module: GraphModule) -> Iterator[set[int]]:
    """Yields the places of the inputs whose versions go up when AOTAutograd runs the graph on tensors of its own."""
    counted: set[int] = set()

    def note_versions(*inputs: Any) -> None:
        counted.update(place for place, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x._version)

    graph = module.graph
    with graph.inserting_before(graph.output_node()):
        watcher = graph.call_function(note_versions, tuple(graph.find_nodes(op="placeholder")))
    module.recompile()
    try:
        yield counted
    finally:
        graph.erase_node(watcher)
        module.recompile()
