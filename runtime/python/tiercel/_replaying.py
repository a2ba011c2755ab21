"""What a replay asks of PyTorch when it is more than a plain run of its graph."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tiercel._devices import Autocast, autocasting
from tiercel._private import _DisableAutocast


def default_generators() -> tuple[torch.Generator, ...]:
    return (torch.default_generator, *torch.cuda.default_generators)


def restore(tensor: torch.Tensor, copy: torch.Tensor) -> None:
    """An op's other operands are kept too, and one of those may be expanded, and so refuse a write."""
    if not torch.equal(tensor, copy):
        tensor.data.copy_(copy)


def call_under_autocast(state: Autocast, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    with autocasting(state):
        return function(*args, **kwargs)


@contextlib.contextmanager
def _modes(hides_gradients: bool, has_autocast: bool, inference: bool | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if inference is not None:
            stack.enter_context(torch.inference_mode(inference))
        if hides_gradients:
            stack.enter_context(torch.no_grad())
        if has_autocast:  # The graph has its conversions.
            stack.enter_context(_DisableAutocast())
        yield


def modes_for(hides_gradients: bool, has_autocast: bool, inference: bool | None) -> Callable[[], Any] | None:
    is_plain = not hides_gradients and not has_autocast and inference is None
    return None if is_plain else functools.partial(_modes, hides_gradients, has_autocast, inference)
