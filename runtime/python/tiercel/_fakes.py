"""Fake tensors to trace a graph on."""

from typing import Any

import torch

from tiercel._private import FakeTensor, TracingContext


def fake_of(example: Any, fake_mode: Any) -> Any:
    """It has the symbolic sizes that Dynamo gave the example."""
    if not isinstance(example, torch.Tensor):
        return example
    if isinstance(example, FakeTensor):
        return example.detach()  # Two placeholders may have one example.
    context = TracingContext.try_get()
    symbolic = context.tensor_to_context.get(example) if context else None
    if symbolic is None:
        return fake_mode.from_tensor(example, static_shapes=True)
    return fake_mode.from_tensor(example, symbolic_context=symbolic, source=symbolic.tensor_source, trace=False)
