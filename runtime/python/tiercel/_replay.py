"""Runs a training call again in eager, for a backward that its compiled graph cannot do."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel._contents import Checksums, Contents, lookups_in
from tiercel._custom_functions import variables_of_forwards
from tiercel._devices import Generators, autocast_state, autocasting
from tiercel._overwritten import Overwritten
from tiercel._packed import Packed, are_hooks_set
from tiercel._private import (
    _vmapmode_decrement_nesting,
    _vmapmode_increment_nesting,
    temporarily_clear_interpreter_stack,
)
from tiercel._python_state import as_they_were


class Forward:
    """What is the same for each call of a graph. It is made as the graph is compiled, under the call's autocast."""

    def __init__(
        self,
        module: GraphModule,
        metadata: Any,
        written: set[int],
        drawn_on: set[torch.device],
        logged: dict[int, bool],
    ) -> None:
        self.module, self.metadata, self.written, self.drawn_on = module, metadata, written, drawn_on
        self.autocast, self.variables = autocast_state(), variables_of_forwards(module)
        self.lookups = lookups_in(module, written)
        self.logged = logged
        self.unpacked = {*written, *metadata.static_input_indices}
        self.has_run_again = False


class Replay:
    def __init__(self, forward: Forward, args: Sequence[Any]) -> None:
        self._forward, self._generators = forward, Generators(forward.drawn_on)
        self._values = [variable.get() for variable in forward.variables]
        self._logged = {} if forward.has_run_again else forward.logged
        activations = _activations(args, forward.unpacked) if are_hooks_set() else {}
        self._packed = Packed(activations) if activations else None
        self._args: list[Any] = [
            None if place in activations or place in self._logged else _held(x, place in forward.written)
            for place, x in enumerate(args)
        ]
        self._contents: dict[int, Contents] = {}
        self._overwritten: dict[int, Overwritten] = {}
        with contextlib.suppress(IndexError, RuntimeError):  # The forward is the one to raise for a bad index.
            self._read_of_logged = {place: Checksums(self._parts_read(place, args)) for place in self._logged}

    def _parts_read(self, place: int, args: Sequence[Any]) -> list[torch.Tensor]:
        read = self._forward.lookups.get(place)
        return read(args) if read else [args[place]]

    def _is_restored(self, place: int) -> bool:
        """Whether undoing the writes that were heard of gives what the call read."""
        args = [self._overwritten[k].undone() if k == place else x for k, x in enumerate(self._args)]
        return self._read_of_logged[place].match(self._parts_read(place, args))

    def note_contents(self, args: Sequence[Any], writes: Sequence[Any]) -> None:
        """After the forward, which is the one to raise for a bad index."""
        forward = self._forward
        for place, is_counted in forward.logged.items():
            # Earlier calls need to hear of the writes, even if this one has a copy.
            log = Overwritten(args[place], [write[1:] for write in writes if write[0] == place], is_counted)
            if place in self._logged:
                self._overwritten[place] = log
        reads = {
            place: functools.partial(read, self._args)
            for place, read in forward.lookups.items()
            if self._packed is None or _is_inexact(args[place])  # What an index reaches into may be packed.
        }
        # Each has an alias that shares the version counter, and cannot come to point back at this node.
        self._contents = {
            place: Contents(held if x.is_leaf else x.detach(), reads.get(place), forward.has_run_again)
            for place, (x, held) in enumerate(zip(args, self._args, strict=True))
            if isinstance(held, torch.Tensor) and place not in forward.written
        }

    def has_its_inputs(self) -> bool:
        self._forward.has_run_again = True
        kept = [*self._contents.values(), *self._overwritten.values(), self._packed]
        return not any(each.are_lost() for each in kept if each is not None) and all(
            map(self._is_restored, self._overwritten)
        )

    def _run_forward(self) -> tuple[list[Any], Any]:
        forward = self._forward
        changed = {
            place: then for place, each in self._contents.items() if (then := each.overwritten_values()) is not None
        }
        copied = forward.written | changed.keys()
        restored = {place: each.undone() for place, each in self._overwritten.items()}
        restored |= self._packed.unpack() if self._packed else {}
        args: list[Any] = [restored.get(place, x) for place, x in enumerate(self._args)]
        # Each input gets a node of its own, since one may have been computed from another.
        inputs = [
            x.clone() if place in copied else x.view_as(x) if isinstance(x, torch.Tensor) else x
            for place, x in enumerate(args)
        ]
        for place, values in changed.items():
            inputs[place].data.copy_(values)
        with self._generators.rewound(), autocasting(forward.autocast), as_they_were(forward.variables, self._values):
            outputs = forward.module.forward(*inputs)
        for place in changed:  # Wherever eager saved the input itself, its backward sees the change.
            inputs[place].data.copy_(self._args[place].detach())
        return inputs, outputs

    def gradients(self, tangents: Sequence[Any]) -> tuple[Any, ...]:
        if not self.has_its_inputs():
            raise RuntimeError("create_graph needs the compiled call's inputs, and one has been modified in place")
        with _outside_transforms(), torch.enable_grad():
            inputs, outputs = self._run_forward()
        metadata = self._forward.metadata
        kinds = (info.output_type.name for info in metadata.output_info)
        bases = [
            y._base for y, kind in zip(outputs, kinds, strict=True) if kind == "alias_of_intermediate_save_as_output"
        ]
        results = [*(inputs[place] for place in metadata.mutated_inp_runtime_indices), *outputs, *bases]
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


def _is_inexact(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _activations(args: Sequence[Any], others: set[int]) -> dict[int, torch.Tensor]:
    """The inputs that only a backward would keep alive, by place."""
    return {
        place: x
        for place, x in enumerate(args)
        if _is_inexact(x) and place not in others and not (x.is_leaf and x.requires_grad) and not x.is_inference()
    }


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
