"""Finds where a tensor notes that it is lazily negated. `is_neg` lets go of the GIL, and a call may ask of hundreds."""

import ctypes

import torch

from tiercel import _private

_MOST_WORDS = 26  # PyTorch asserts that its TensorImpl is no larger, and the keys lie near its end.


def _offset_of(word: int, address: int, count: int) -> int | None:
    offsets = range(0, 8 * count, 8)
    return next((offset for offset in offsets if ctypes.c_uint64.from_address(address + offset).value == word), None)


def _place_of_keys(x: torch.Tensor) -> tuple[int | None, int | None]:
    keys = _private._dispatch_keys(x).raw_repr()
    return _offset_of(x._cdata, id(x), type(x).__basicsize__ // 8), _offset_of(keys, x._cdata, _MOST_WORDS)


def find_negation_bit() -> tuple[int, int, int] | None:
    """The offsets from the object to its implementation and from that to its dispatch keys, and the bit among those."""
    if not _private.has(_private.QUICK_CALLS):
        return None
    with _private.DisableTorchFunction(), _private._DisableTorchDispatch():
        plain = torch.zeros(1, device="cpu")
        negated = _private._neg_view(plain)
    implementation, keys = place = _place_of_keys(plain)
    bit = _private._dispatch_keys(plain).raw_repr() ^ _private._dispatch_keys(negated).raw_repr()
    if implementation is None or keys is None or place != _place_of_keys(negated) or bit.bit_count() != 1:
        return None
    return implementation, keys, bit
