"""Looks at what a call of something that `tiercel.jit` has marked really does."""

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


def replays_whole(gained, entered):
    return sum(gained.calls.values()) == 1 and not gained.host_ops and all("tiercel" in c.co_filename for c in entered)


def incidents_of(fn, *args, **kwargs):
    """Why recordings stop, and which guards fail."""
    lines = tiercel.explain(fn, *args, **kwargs).splitlines()
    return [line.strip() for line in lines if line.startswith(("  recording stopped", "  last failed guard"))]
