"""An exported program's arguments and results, between Python's containers and the engine's."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tiercel._private import SERIALIZED_TYPE_TO_PYTHON_TYPE

# Takes its leaves from the outputs.
Builder = Callable[[Iterator[Any]], Any]


def plain(value: Any) -> Any:
    """Any mapping as a dict, and any sequence as a tuple. The engine reads the fields of other objects itself."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def _container(kind: str, keys: list[Any], items: list[Any]) -> Any:
    """A class that is registered with PyTorch is used, but none is imported for a file's sake."""
    if kind == "collections.namedtuple" and keys:
        return _named_tuple(tuple(keys))(*items)
    known = SERIALIZED_TYPE_TO_PYTHON_TYPE.get(kind)
    if known and issubclass(known, list | tuple | collections.deque):
        return known(items)
    if known and keys and not kind.startswith(("builtins.", "collections.")):
        with contextlib.suppress(TypeError):
            return known(**dict(zip(keys, items, strict=True)))
    if keys or kind.lower().endswith("dict"):
        return (collections.OrderedDict if known is collections.OrderedDict else dict)(zip(keys, items, strict=True))
    return tuple(items)


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Callable[..., Any]:
    return collections.namedtuple("Result", fields, rename=True)


def builder_of(tree: Any) -> Builder:
    """`tree` is None for a leaf, a list of one constant, or a container's type, keys and children."""
    if tree is None:
        return next
    if isinstance(tree, list):
        return lambda _: tree[0]
    kind, keys, children = tree
    builders = [builder_of(child) for child in children]
    return lambda outputs: _container(kind, keys, [build(outputs) for build in builders])
