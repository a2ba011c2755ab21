"""The variables that a function names, so that it can be run again with the values that they had."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch

from tiercel._places import is_pytorchs

_UNSET = object()


class Variable(NamedTuple):
    """An item of a dict or a list, or an attribute."""

    owner: Any
    key: Any

    def get(self) -> Any:
        try:
            return self.owner[self.key] if self._is_item() else getattr(self.owner, self.key)
        except (LookupError, AttributeError, ValueError):
            return _UNSET

    def set(self, value: Any) -> None:
        store: Callable[..., None] = operator.setitem if self._is_item() else setattr
        store(self.owner, self.key, value)

    def _is_item(self) -> bool:
        return isinstance(self.owner, dict | list)


def _names_in(code: CodeType) -> set[Any]:
    inner = (_names_in(each) if isinstance(each, CodeType) else {each} for each in code.co_consts)
    return set(code.co_names).union(*inner)


def _variables_in(value: Any, names: set[Any]) -> list[Variable]:
    if isinstance(value, FunctionType):
        cells = [Variable(cell, "cell_contents") for cell in value.__closure__ or ()]
        return cells + _variables_in(value.__globals__, names)
    if isinstance(value, dict):
        return [Variable(value, key) for key in names if key in value]
    if isinstance(value, list):
        return [Variable(value, key) for key in names if type(key) is int and -len(value) <= key < len(value)]
    if isinstance(value, type):
        own = ((each, key) for each in value.__mro__ for key in names & vars(each).keys())
        return [Variable(each, key) for each, key in own if not hasattr(vars(each)[key], "__get__")]
    return _variables_in(getattr(value, "__dict__", {}), names)


def variables_named_by(functions: Iterable[Any]) -> list[Variable]:
    """Globals and closures, what they hold under a name in the code, and the same for each function among those."""
    found: dict[tuple[int, Any], Variable] = {}
    waiting: list[tuple[Any, set[Any]]] = [(function, set()) for function in functions]
    while waiting:
        value, names = waiting.pop()
        if isinstance(value, FunctionType):
            if is_pytorchs(value.__code__.co_filename):
                continue
            names = _names_in(value.__code__)
        for variable in () if value is torch else _variables_in(value, names):
            if found.setdefault((id(variable.owner), variable.key), variable) is variable:
                waiting.append((variable.get(), names))
    return list(found.values())


@contextlib.contextmanager
def as_they_were(variables: Iterable[Variable], values: Iterable[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for variable, then in zip(variables, values, strict=True):
            now = variable.get()
            if now is not then and now is not _UNSET and then is not _UNSET:
                variable.set(then)
                stack.callback(variable.set, now)
        yield
