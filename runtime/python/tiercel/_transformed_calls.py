"""Calls under vmap, jvp and the like, which Dynamo leaves to eager without calling a backend.

On its own it would say nothing, and leave the function's later plain calls to eager too.
"""

import warnings
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch._dynamo.exc import Unsupported
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.autograd import forward_ad

from tiercel._dynamo_history import describe
from tiercel._dynamo_patches import amend
from tiercel._eligibility import active_transform, has_tangent

_warned: weakref.WeakSet[CodeType] = weakref.WeakSet()


def _refuse_this_call_alone(original: Callable[..., None], tx: Any) -> None:
    try:
        original(tx)
        if forward_ad._current_level >= 0 and any(map(has_tangent, tx.f_locals.values())):
            raise Unsupported("an input has a forward-mode tangent")
    except Unsupported as refusal:
        refusal.frame_exec_strategy = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
        refusal.apply_to_code = False
        if tx.f_code not in _warned:
            _warned.add(tx.f_code)
            message = f"Tiercel: {describe(tx.f_code)}, runs in PyTorch when it is called under {active_transform()}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        raise


def report_transformed_calls() -> None:
    amend(InstructionTranslator, "_throw_if_in_functorch", _refuse_this_call_alone)
