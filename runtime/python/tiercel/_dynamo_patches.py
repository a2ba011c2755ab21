"""Amends parts of Dynamo, for the frames that it traces for Tiercel alone."""

import functools
from collections.abc import Callable
from typing import Any

from torch._dynamo.symbolic_convert import InstructionTranslator


def _is_for_tiercel(tx: Any) -> bool:
    compiler = tx.output.compiler_fn
    while inner := getattr(compiler, "_torchdynamo_orig_backend", None) or getattr(compiler, "compiler_fn", None):
        compiler = inner
    return getattr(compiler, "__module__", None) == "tiercel._backend"


def amend(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original before its arguments. What this version of PyTorch lacks is left alone."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def amended(*args: Any, **kwargs: Any) -> Any:
        # A translator is not yet the current one while it is being made.
        tx = args[0] if owner is InstructionTranslator else InstructionTranslator.current_tx()
        return replacement(original, *args, **kwargs) if _is_for_tiercel(tx) else original(*args, **kwargs)

    setattr(owner, name, amended)
