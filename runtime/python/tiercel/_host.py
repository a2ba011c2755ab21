"""What the engine asks of PyTorch while a graph runs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # Defines the allocator below.

# Skips the dispatcher, as Inductor's generated code does.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu

_KEYWORDS: dict[str, object] = {
    "contiguous_format": torch.contiguous_format,
    "preserve_format": torch.preserve_format,
    "channels_last": torch.channels_last,
    "channels_last_3d": torch.channels_last_3d,
    "strided": torch.strided,
    "cpu": torch.device("cpu"),
}


def keyword_of(value: object) -> str | None:
    return next((name for name, known in _KEYWORDS.items() if type(value) is type(known) and value == known), None)


def from_keyword(name: str) -> object:
    return _KEYWORDS[name]


def view(
    base: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int, detached: bool
) -> torch.Tensor:
    return (base.detach() if detached else base).as_strided(sizes, strides, base.storage_offset() + offset)


@functools.cache
def _resolve(name: str) -> Callable[..., Any]:
    namespace, *path = name.split(".")
    root = getattr(torch.ops, namespace) if len(path) == 2 else importlib.import_module(namespace)
    function: Callable[..., Any] = functools.reduce(getattr, path, root)
    return function


def run_op(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run one op. Autocast's conversions are already in the graph, and no gradient is needed."""
    try:
        with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableAutocast():
            return _resolve(name)(*args, **kwargs)
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{name}: {error.args[0]}",)
        raise
