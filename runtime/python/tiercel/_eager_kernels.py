"""Kernels of Tiercel's that stand in for one eager op. They are compiled for their first call, and are not counted."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tiercel import _core


@functools.lru_cache(maxsize=1024)
def kernel_for(call: str, parameters: str, *_form: Any) -> Callable[..., Any]:
    """`call` is in the text form. Each form of layer has its own function, so that it has its own variants."""
    graph = _core.Graph.parse(f"def layer({parameters}):\n    return {call}")
    return _core.Function(graph, "auto", False, torch.float32, _core.Mode.Uncounted, serves_eager=True).entry()


def on_rows(call: str, others: str, dtype: torch.dtype, depth: int, *form: Any) -> Callable[..., Any]:
    """It takes `x`, with any number of rows, and then `others`."""
    return kernel_for(call, f"x: {str(dtype).removeprefix('torch.')}[rows, {depth}], {others}", *form)
