"""Guards that Dynamo leaves out, though what they check changes a result."""

import torch

from tiercel._private import GlobalStateSource, GuardBuilder, TracingContext

# A hook that takes keywords is in these tables too. Each guard costs time on every call.
_FORWARD = ("_forward_hooks", "_forward_pre_hooks")
_BACKWARD = ("_backward_hooks", "_backward_pre_hooks")


def guard_empty_hooks() -> None:
    """Dynamo notes each empty table of hooks that it relied on, but by default checks none of them.

    Its switch is global, and would slow other backends' calls. This asks for the checks on the present graph alone.
    """
    context = TracingContext.try_get()
    if context is None:
        return
    guards = context.guards_context.dynamo_guards
    tables = _FORWARD + _BACKWARD if torch.is_grad_enabled() else _FORWARD
    for guard in list(guards):
        is_skipped = guard.inner_create_fn() is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT or "._global_" in guard.name
        if is_skipped and guard.name.endswith(tables):
            guards.add(guard.originating_source.make_guard(GuardBuilder.SEQUENCE_LENGTH), collect_debug_stack=False)


def guard_dual_level() -> None:
    """A graph from inside a dual level runs in PyTorch, so calls outside one need a graph of their own.

    The reverse is checked on each call: Dynamo gives a function up for good if it has to trace a dual input.
    """
    context = TracingContext.try_get()
    if context is not None and torch.autograd.forward_ad._current_level >= 0:
        guard = GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL)
        context.guards_context.dynamo_guards.add(guard, collect_debug_stack=False)
