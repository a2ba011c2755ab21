"""Kernels of Tiercel's that stand in for one eager op. They are compiled for their first call, and are not counted."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tiercel import _core


@functools.lru_cache(maxsize=1024)
def on_rows(call: str, others: str, dtype: torch.dtype, depth: int, *_form: Any) -> Callable[..., Any]:
    """`call` is in the text form, and takes `x` with any number of rows, and `others`.

    Each form of layer gets a function of its own, so that they do not use up each other's variants.
    """
    kind = str(dtype).removeprefix("torch.")
    graph = _core.Graph.parse(f"def layer(x: {kind}[rows, {depth}], {others}):\n    return {call}")
    return _core.Function(graph, "auto", False, torch.float32, _core.Mode.Uncounted, serves_eager=True).entry()
