"""Amends parts of Dynamo, for the frames that it traces for Tiercel alone."""

import functools
from collections.abc import Callable
from typing import Any

from tiercel._private import InstructionTranslator

# The attributes by which Dynamo, torch.compile and DistributedDataParallel hold a backend.
_WRAPPINGS = ("_torchdynamo_orig_backend", "compiler_fn", "backend_compile_fn")


def is_tiercel(compiler: Any) -> bool:
    if isinstance(compiler, functools.partial):
        return is_tiercel(compiler.func)
    held = getattr(getattr(compiler, "__self__", compiler), "__dict__", {})
    inner = [held[name] for name in _WRAPPINGS if name in held]
    return getattr(compiler, "__module__", None) == "tiercel._backend" or any(map(is_tiercel, inner))


def amend(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original before its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def amended(*args: Any, **kwargs: Any) -> Any:
        # A translator is not yet the current one while it is being made.
        tx = args[0] if owner is InstructionTranslator else InstructionTranslator.current_tx()
        if is_tiercel(tx.output.compiler_fn):
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, amended)
