"""Runs a training call again in eager, for a backward that its compiled graph cannot do."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel._devices import Generators, autocast_state, autocasting
from tiercel._private import (
    _vmapmode_decrement_nesting,
    _vmapmode_increment_nesting,
    temporarily_clear_interpreter_stack,
)


class Replay:
    def __init__(
        self, module: GraphModule, metadata: Any, args: Sequence[Any], written: set[int], drawn_on: set[torch.device]
    ) -> None:
        self._module, self._metadata, self._written = module, metadata, written
        self._generators, self._autocast = Generators(drawn_on), autocast_state()
        self._args = [_held(x, place in written) for place, x in enumerate(args)]
        # An alias that shares the version counter, and cannot come to point back at this node.
        self._versions = [
            (held if x.is_leaf else x.detach(), x._version)
            for place, (x, held) in enumerate(zip(args, self._args, strict=True))
            if isinstance(x, torch.Tensor) and place not in written and not x.is_inference()
        ]

    def has_its_inputs(self) -> bool:
        return all(x._version == version for x, version in self._versions)

    def gradients(self, tangents: Sequence[Any]) -> tuple[Any, ...]:
        if not self.has_its_inputs():
            raise RuntimeError("create_graph needs the compiled call's inputs, and one has been modified in place")
        with _outside_transforms(), self._generators.rewound(), autocasting(self._autocast), torch.enable_grad():
            # Each input gets a node of its own, since one may have been computed from another.
            inputs = [
                x.clone() if place in self._written else x.view_as(x) if isinstance(x, torch.Tensor) else x
                for place, x in enumerate(self._args)
            ]
            outputs = self._module.forward(*inputs)
        kinds = (info.output_type.name for info in self._metadata.output_info)
        bases = [
            y._base for y, kind in zip(outputs, kinds, strict=True) if kind == "alias_of_intermediate_save_as_output"
        ]
        results = [*(inputs[place] for place in self._metadata.mutated_inp_runtime_indices), *outputs, *bases]
        roots = [(y, g) for y, g in zip(results, tangents, strict=True) if g is not None and y.requires_grad]
        wanted = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        found = torch.autograd.grad(
            [y for y, _ in roots],
            wanted,
            [g for _, g in roots],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        by_input = dict(zip(map(id, wanted), found, strict=True))
        return tuple(by_input.get(id(x)) for x in inputs)


def _held(x: Any, is_written: bool) -> Any:
    if not isinstance(x, torch.Tensor) or (x.requires_grad and x.is_leaf):
        return x
    if not x.requires_grad:
        return x.clone() if is_written else x.detach()
    with torch.enable_grad():
        return torch.ops.aten._unsafe_view(x, x.shape)  # It keeps x's place in the graph, whatever is done to x.


@contextlib.contextmanager
def _outside_transforms() -> Iterator[None]:
    """The forward ran under neither kind of vmap, and both refuse random draws."""
    depth = _vmapmode_increment_nesting()
    for _ in range(depth):
        _vmapmode_decrement_nesting()
    try:
        with temporarily_clear_interpreter_stack():
            yield
    finally:
        for _ in range(depth - 1):
            _vmapmode_increment_nesting()
