"""Keeps Dynamo out of a function, without the seconds that importing it takes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from tiercel import _private

Function = TypeVar("Function", bound=Callable[..., Any])


def hidden_from_dynamo(function: Function) -> Function:
    """As `torch.compiler.disable`."""
    if not _private.has(_private.HIDING):
        return cast(Function, torch.compiler.disable(function))
    skip = _private._FrameAction.SKIP
    _private.set_code_exec_strategy(function.__code__, _private._FrameExecStrategy(skip, skip))
    vars(function)["_torchdynamo_disable"] = True  # So that it is not traced in line with its caller either.
    return function
