"""Looks at what a call of something that `tiercel.jit` has marked really does."""

import os
import sys

import torch

import tiercel
from compare import counting

_MODULE_CALL = torch.nn.Module.__call__.__code__


def traced_call(fn, *args, **kwargs):
    """The result, what `stats()` gained, and the code of the Python functions that ran."""
    entered = []
    with counting() as gained:
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        try:
            result = fn(*args, **kwargs)
        finally:
            sys.setprofile(None)
    return result, gained, [code for code in entered if code is not _MODULE_CALL]


def _is_ours(code):
    return code.co_filename.startswith(os.path.dirname(tiercel.__file__))


def replays_whole(gained, entered):
    return sum(gained.calls.values()) == 1 and not gained.host_ops and all(map(_is_ours, entered))


def incidents_of(fn, *args, **kwargs):
    """Why recordings stop, and which guards fail."""
    lines = tiercel.explain(fn, *args, **kwargs).splitlines()
    return [line.strip() for line in lines if line.startswith(("  last stop", "  last failed guard"))]


def settled(fn, *args, **options):
    """Marks it, and calls it until it replays."""
    marked = tiercel.jit(fn, **options)
    for _ in range(3):
        marked(*args)
    assert_replays(marked, *args, hosted=None)
    return marked


def assert_replays(marked, *args, hosted=(), **kwargs):
    """Returns the result. Only `hosted` ops may run in PyTorch, or any if that is None."""
    result, gained, entered = traced_call(marked, *args, **kwargs)
    assert [code.co_name for code in entered if not _is_ours(code)] == [] or hosted is None
    assert sum(gained.calls.values()) == 1
    assert hosted is None or set(gained.host_ops) == set(hosted)
    return result


def assert_as_plain(marked, *args, **kwargs):
    with tiercel.disabled():
        want = marked(*args, **kwargs)
    torch.testing.assert_close(marked(*args, **kwargs), want, equal_nan=True, check_stride=True)
