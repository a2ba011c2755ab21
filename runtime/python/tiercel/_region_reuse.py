"""Keeps Dynamo from reusing a region's body for a call that it does not fit.

Dynamo files each body under its code object, and takes any two things that were one tensor then to be one for good.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

import torch

from tiercel import _private
from tiercel._dynamo_patches import amend
from tiercel._private import LazyVariableTracker, LocalCellSource, is_from_source


@dataclasses.dataclass
class _Call:
    """The call of a region that Dynamo is at."""

    key: Hashable  # What a body must have been traced for to fit it.
    read: set[Any] = dataclasses.field(default_factory=set)  # The sources that its body asked for.


_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("call")


def _identity(variable: Any) -> Hashable:
    if variable.is_tensor():
        return id(variable.as_proxy().node.meta["example_value"])
    return variable.as_proxy().node if hasattr(variable, "sym_num") else id(getattr(variable, "value", variable))


def _repeats(variables: Iterable[Any]) -> tuple[int, ...]:
    """For each argument, the place of the first that is the same. Constants are compared by Dynamo."""
    firsts: dict[Hashable, int] = {}
    return tuple(
        place if each.is_python_constant() and not each.source else firsts.setdefault(_identity(each), place)
        for place, each in enumerate(variables)
    )


def _value(tx: Any, source: Any) -> Any:
    if isinstance(getattr(source, "base", None), LocalCellSource):
        return tx.output.root_tx.f_locals.get(source.base.local_name)
    with contextlib.suppress(Exception):  # Some sources name nothing that exists before the graph runs.
        return tx.output.resolve_source_value(source)


def _tensors_in(value: Any, known: dict[int, list[int]]) -> list[int]:
    """The id of each tensor, once for each way to reach it."""
    if isinstance(value, torch.Tensor):
        return [id(value)]
    if isinstance(value, type | ModuleType | FunctionType):
        return []
    if id(value) not in known:
        known[id(value)] = []
        items = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", ())
        items = items.values() if isinstance(items, dict) else items
        known[id(value)] = [each for item in items for each in _tensors_in(item, known)]
    return known[id(value)]


def _has_two_names_for_a_tensor(tx: Any, given: set[Any], read: set[Any]) -> bool:
    """As with tied weights, or a weight that the body both reaches for and is given."""
    others = [each for each in read if not any(each != own and is_from_source(each, own) for own in given)]
    arguments = {id(value): value for value in (_value(tx, source) for source in given)}
    reached, known = [_value(tx, source) for source in others], dict[int, list[int]]()
    tensors = [each for value in arguments.values() for each in _tensors_in(value, known)]
    distinct = set(tensors)
    return len(distinct) < len(tensors) or any(not distinct.isdisjoint(_tensors_in(x, known)) for x in reached)


@contextlib.contextmanager
def _noting_reads(read: set[Any]) -> Iterator[None]:
    """Dynamo's own list lacks whatever was read before the region too."""
    create = LazyVariableTracker.create

    def noting(value: Any, source: Any, **options: Any) -> Any:
        read.add(source)
        return create(value, source, **options)

    with mock.patch.object(LazyVariableTracker, "create", staticmethod(noting)):
        yield


def restrict_region_reuse() -> bool:
    """Return whether regions can now be trusted."""
    if torch.__version__ < "2.16" and not _private.exists("torch._dynamo.variables:invoke_subgraph"):
        return True  # This version traces every call.
    if not _private.has(_private.REGION_REUSE):
        return False
    dynamo = _private.invoke_subgraph

    def call_region(original: Callable[..., Any], variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        # Closures share a code object, and so do the layers of one class.
        function = id(getattr(args[0], "fn", None)), id(getattr(args[0], "value", None))
        leaves = [leaf for _, leaf in dynamo.build_input_fingerprint(tx, args[1:], kwargs).flat_vts]
        call = _Call((function, _repeats(leaves)))
        token = _call.set(call)
        try:
            with _noting_reads(call.read):
                return original(variable, tx, args, kwargs)
        finally:
            _call.reset(token)

    def key_of(original: Callable[..., Any], function: Any) -> Any:
        code = original(function)
        return code and (code, _call.get().key)

    def is_eligible(
        original: Callable[..., Any], tx: Any, result: Any, given: Any, traced: Any, *a: Any, **k: Any
    ) -> Any:
        if not original(tx, result, given, traced, *a, **k):
            return False
        # With a hash function of its own, the program has said which calls are alike.
        sources, read = set(given.arg_sources) - {None}, {*traced.traced_sources, *_call.get().read} - {None}
        return k.get("has_reuse_hash_fn") or not _has_two_names_for_a_tensor(tx, sources, read)

    amend(dynamo.InvokeSubgraphHigherOrderVariable, "_call_function", call_region)
    amend(dynamo, "get_fn_code", key_of)
    # Bodies with equal ops are merged within each such state.
    amend(dynamo, "_autocast_state", lambda original: (original(), torch.is_grad_enabled()))
    amend(dynamo, "is_reuse_eligible", is_eligible)
    return True
