"""What AOTAutograd wraps effects in. A Tiercel graph runs in order and may mutate, so each is just unwrapped."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tiercel._devices import CPU
from tiercel._private import (
    auto_functionalized_dense,
    auto_functionalized_v2_dense,
    clone_preserve_strides,
    is_non_overlapping_and_dense_or_false,
)
from tiercel._program import Program

_RNG_STATE_BYTES = torch.get_rng_state().numel()


def _with_effects(program: Program, token: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    result = op(*args, **kwargs)
    return (token, *result) if isinstance(result, tuple) else (token, result)


def _auto_functionalized(program: Program, op: Any, /, **kwargs: Any) -> Any:
    return auto_functionalized_dense(op, **kwargs)


def _auto_functionalized_v2(program: Program, op: Any, /, *, _all_bases: Any = (), **kwargs: Any) -> Any:
    def copy(base: torch.Tensor) -> torch.Tensor:
        is_plain = statically_known_true(base.storage_offset() == 0) and is_non_overlapping_and_dense_or_false(base)
        return base.clone() if is_plain else clone_preserve_strides(base)

    copies = [None if base is None else copy(base) for base in _all_bases]
    return auto_functionalized_v2_dense(op, (), _all_bases=copies, **kwargs)


def _device_of(args: Any, kwargs: dict[str, Any]) -> torch.device:
    devices = [kwargs.get("device"), *(x.device for x in args if isinstance(x, torch.Tensor))]
    return next((device for device in devices if device is not None), CPU)


def _run_and_save_rng_state(program: Program, op: Any, *args: Any, **kwargs: Any) -> Any:
    example = torch.empty(_RNG_STATE_BYTES, dtype=torch.uint8, device=CPU)
    program.bind(example, program.emit("random.get_rng_state", _device_of(args, kwargs)))
    return example, op(*args, **kwargs)


def _run_with_rng_state(program: Program, state: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    device = _device_of(args, kwargs)
    present = program.emit("random.get_rng_state", device)
    program.emit("random.set_rng_state", program.operand(state), device)
    result = op(*args, **kwargs)
    program.emit("random.set_rng_state", present, device)
    return result


TRACERS: dict[str, Callable[..., Any]] = {
    "with_effects": _with_effects,
    "auto_functionalized": _auto_functionalized,
    "auto_functionalized_v2": _auto_functionalized_v2,
    "run_and_save_rng_state": _run_and_save_rng_state,
    "run_with_rng_state": _run_with_rng_state,
}


def dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """`native_dropout`, drawn and rounded as eager's dropout, which it stands for, is on the CPU."""
    if train is False or p == 1:
        return x * (train is False), torch.full_like(x, train is False, dtype=torch.bool)
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return x * (mask.to(x.dtype) / (1 - p)), mask
