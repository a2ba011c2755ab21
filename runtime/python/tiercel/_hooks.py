"""Makes module hooks that are added after a graph's first call take effect."""

from torch._dynamo.guards import GuardBuilder
from torch._guards import TracingContext

_GLOBAL_TABLES = ("._global_forward_hooks", "._global_forward_pre_hooks")


def guard_empty_hooks() -> None:
    """Dynamo notes each empty table of hooks that it relied on, but by default checks none of them.

    Its switch is global, and would slow other backends' calls. This asks for the checks on the present graph alone.
    """
    context = TracingContext.try_get()
    if context is None:
        return
    guards = context.guards_context.dynamo_guards
    for guard in list(guards):
        if guard.inner_create_fn() is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT or guard.name.endswith(_GLOBAL_TABLES):
            guards.add(guard.originating_source.make_guard(GuardBuilder.SEQUENCE_LENGTH), collect_debug_stack=False)
