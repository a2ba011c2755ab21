"""Calls under vmap, jvp and the like, which Dynamo leaves to eager without calling a backend.

On its own it would say nothing, and leave the function's later plain calls to eager too.
"""

import warnings
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch.autograd import forward_ad

from tiercel import _core, _private
from tiercel._dynamo_history import describe
from tiercel._dynamo_patches import amend
from tiercel._eligibility import active_transform
from tiercel._private import InstructionTranslator, Unsupported, _FrameAction, _FrameExecStrategy

_warned: weakref.WeakSet[CodeType] = weakref.WeakSet()


def _for_this_call_alone(refusal: Unsupported, code: CodeType) -> Unsupported:
    refusal.frame_exec_strategy = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
    refusal.apply_to_code = False
    _core.count_hosted_graph(code.co_name, {"transformed_call": 1}, f"it is called under {active_transform()}")
    if code not in _warned:
        _warned.add(code)
        message = f"Tiercel: {describe(code)}, runs in PyTorch when it is called under {active_transform()}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return refusal


def _check_transforms(original: Callable[..., None], tx: Any) -> None:
    try:
        original(tx)
    except Unsupported as refusal:
        _for_this_call_alone(refusal, tx.f_code)
        raise


def _run(original: Callable[..., None], tx: Any) -> None:
    if forward_ad._current_level >= 0 and not tx.one_graph:
        raise _for_this_call_alone(Unsupported("any tensor may have a forward-mode tangent"), tx.f_code)
    original(tx)


def report_transformed_calls() -> None:
    if not _private.has(_private.TRANSFORMED_CALLS):
        return
    amend(InstructionTranslator, "_throw_if_in_functorch", _check_transforms)
    amend(InstructionTranslator, "run", _run)
