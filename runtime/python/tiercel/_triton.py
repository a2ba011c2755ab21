"""A user's Triton kernel, as one op that PyTorch runs between Tiercel's own kernels."""

from typing import Any

import torch

from tiercel._private import (
    tree_flatten,
    tree_unflatten,
    triton_kernel_wrapper_functional_dense,
    triton_kernel_wrapper_mutation_dense,
)
from tiercel._program import Program
from tiercel._symbols import SYMBOLIC


def _launch(program: Program, **arguments: Any) -> None:
    leaves, nesting = tree_flatten(arguments)
    varying = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, (torch.Tensor, *SYMBOLIC))}
    fixed = [None if place in varying else leaf for place, leaf in enumerate(leaves)]
    places = list(varying)

    def launch(*values: Any) -> None:
        given = list(fixed)
        for place, value in zip(places, values, strict=True):
            given[place] = value
        triton_kernel_wrapper_mutation_dense(**tree_unflatten(given, nesting))

    program.emit("triton.launch", launch, *program.operand(list(varying.values())))


def _launch_on_copies(program: Program, **arguments: Any) -> Any:
    return triton_kernel_wrapper_functional_dense(**arguments)


TRACERS = {"triton_kernel_wrapper_mutation": _launch, "triton_kernel_wrapper_functional": _launch_on_copies}
