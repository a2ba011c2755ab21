"""Keeps a copy of a module from running the original, after `Module.compile`.

PyTorch leaves the compiled call out of a copy in `Module.__getstate__`. Lightning's modules, recurrent layers and
parametrized ones do not go through that, so their copies would keep a call that is bound to the original's weights.
"""

import functools
from typing import Any

from torch.nn import Module

from tiercel import _private
from tiercel._dynamo_patches import is_tiercel


class CompiledCall(functools.partial[Any]):
    """It is copied as None, by a module that copies its `__dict__` itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _reduce_module(module: Module, protocol: Any) -> Any:
    parts = super(Module, module).__reduce_ex__(protocol)
    state = parts[2] if isinstance(parts, tuple) and len(parts) > 2 else None
    if not isinstance(state, dict) or not isinstance(state.get("_compiled_call_impl"), CompiledCall):
        return parts
    return (*parts[:2], {**state, "_compiled_call_impl": None}, *parts[3:])


def leave_compiled_calls_out_of_copies() -> None:
    if not _private.has(_private.MODULE_COPIES):
        return
    # The first `Module.compile` is already running when PyTorch imports the backend, and this is its next step.
    original = _private.OptimizeContext.__call__

    @functools.wraps(original)
    def wrap(context: Any, function: Any) -> Any:
        compiled = original(context, function)
        module = getattr(function, "__self__", None)
        if isinstance(module, Module) and function == module._call_impl and is_tiercel(context.callback):
            Module.__reduce_ex__ = _reduce_module  # type: ignore[assignment,method-assign]
            return functools.update_wrapper(CompiledCall(compiled), compiled)
        return compiled

    _private.OptimizeContext.__call__ = wrap
