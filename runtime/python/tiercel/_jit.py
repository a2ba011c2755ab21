"""``tiercel.jit`` and ``tiercel.disabled``."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

import torch

from tiercel import _core, _private
from tiercel._options import Options, parse_own_options
from tiercel._slow_products import quickening as quickening  # The engine looks it up here.

Target = TypeVar("Target", bound=Callable[..., Any])

# The engine reads these. If an observer answers yes, something has to see each op, so the call stays in Python.
OBSERVERS = (
    _private._len_torch_function_stack,
    _private._len_torch_dispatch_stack,
    _private._are_functorch_transforms_active,
    _private._is_tracing,
)
DYNAMO_CALLBACK = _private.get_eval_frame_callback
FORWARD_MODE = vars(torch.autograd.forward_ad)
MODULE_CALL = torch.nn.Module.__call__.__code__

_MARK = "_compiled_call_impl"


def _has_known_frames(probe: object) -> bool:
    return _core.can_watch(probe)


@functools.cache
def _can_record() -> bool:
    if not _has_known_frames(object()):
        build = f"{sys.implementation.name} {sys.version.partition(' (')[0]}"
        message = f"Tiercel: jit runs plain Python on {build}. It needs a standard build of CPython 3.11 to 3.14"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return False
    return _private.has(_private.ENGINE) and _private.has(_private.RECORDING)


def _mark_modules(root: torch.nn.Module, settings: Options, is_guest: bool) -> None:
    for module in root.modules():
        mark = vars(module).get(_MARK)
        # Any other is from the module's own `compile`.
        if mark is None or (not is_guest and (module is root or isinstance(mark, _core.ModuleMark))):
            vars(module)[_MARK] = _core.mark_module(settings, is_guest)


def mark_as_guest(module: torch.nn.Module, settings: Options) -> None:
    """Its mark acts only inside a marked function that could not be recorded."""
    if _MARK not in vars(module):
        _mark_modules(module, settings, is_guest=True)


def mark_of(target: Any) -> _core.FunctionMark | _core.ModuleMark | None:
    mark = target.__func__ if inspect.ismethod(target) else target
    mark = vars(target).get(_MARK) if isinstance(target, torch.nn.Module) else mark
    return mark if isinstance(mark, _core.FunctionMark | _core.ModuleMark) and not mark.is_guest else None


def names_of(target: Any, is_module: bool) -> tuple[str, list[str]]:
    """Its own name, and for messages, what to call it and its positional arguments."""
    name = type(target).__name__ if is_module else getattr(target, "__name__", type(target).__name__)
    try:
        parameters = list(inspect.signature(target.forward if is_module else target).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return str(name), ["self" if is_module else str(name), *positional]


def reduce_mark(mark: Any, settings: Options) -> Any:
    """A copy of a module has no mark. A function is found by its name if it can be, as any other is."""
    if isinstance(mark, _core.ModuleMark):
        return type(None), ()
    found: Any = sys.modules.get(getattr(mark, "__module__", ""))
    for name in getattr(mark, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    if found is mark:
        return mark.__qualname__
    return functools.partial(jit, **dataclasses.asdict(settings)), (mark._function,)


@overload
def jit(target: Target, /, **options: Any) -> Target: ...
@overload
def jit(**options: Any) -> Callable[[Target], Target]: ...
def jit(target: Any = None, /, **options: Any) -> Any:
    """Mark a module and all under it, in place, or wrap a function or a method.

    Its first call is plain Python, and its second is recorded. Later calls run compiled code for as long as all that
    the recording read is unchanged. The options are ``tier``, ``freeze``, ``fallback`` and ``check``.
    """
    settings = parse_own_options(options)
    if target is None:
        return functools.partial(jit, **options)
    if isinstance(target, type) or (not callable(target) and not isinstance(target, classmethod)):
        kind = (
            f"the class {target.__name__}" if isinstance(target, type) else f"a value of type {type(target).__name__}"
        )
        raise TypeError(f"tiercel.jit takes a module, a function or a method, but got {kind}")
    if os.environ.get("TIERCEL_DISABLE", "0") not in ("", "0") or not _can_record():
        return target
    if isinstance(target, torch.nn.Module):
        _mark_modules(target, settings, is_guest=False)
        return target
    if isinstance(target, staticmethod | classmethod):
        return type(target)(jit(target.__func__, **options))
    function = target._function if isinstance(target, _core.FunctionMark) else target
    return functools.update_wrapper(_core.mark_function(function, settings), function, updated=())


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Inside it, what ``tiercel.jit`` has marked runs as plain Python on this thread."""
    _core.count_disabling(1)
    try:
        yield
    finally:
        _core.count_disabling(-1)
