"""Inputs that go through the hooks for saved tensors, so that a checkpoint frees them and an offload moves them."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from tiercel._contents import Checksums
from tiercel._private import _top_saved_tensors_default_hooks


def are_hooks_set() -> bool:
    return _top_saved_tensors_default_hooks(True) is not None


class _Save(torch.autograd.Function):
    """Nothing differentiates it. Autograd gives each saved tensor back in its place in the graph."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.clone()


def _counter_of(x: torch.Tensor) -> torch.Tensor:
    """It shares the version counter, and not the memory."""
    alias = x.detach()
    alias.data = x.new_empty(0)
    return alias


class Packed:
    def __init__(self, tensors: Mapping[int, torch.Tensor]) -> None:
        self.places = list(tensors)
        self._versions = [(_counter_of(x), x._version) for x in tensors.values()]
        self._contents = [(weakref.ref(x), Checksums([x])) for x in tensors.values()]
        with torch.enable_grad():
            self._saved = _Save.apply(torch.empty(0, device="cpu", requires_grad=True), *tensors.values())

    def are_lost(self) -> bool:
        if any(counter._version != version for counter, version in self._versions):
            return True
        return any((x := reference()) is not None and not sums.match([x]) for reference, sums in self._contents)

    def unpack(self) -> dict[int, torch.Tensor]:
        """A checkpoint allows this once in each backward."""
        return dict(zip(self.places, self._saved.grad_fn.saved_tensors, strict=True))
