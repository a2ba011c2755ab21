"""A user's Triton kernel, between two ops."""

import triton
import triton.language as tl


@triton.jit
def add_in_place(x, y, count, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(x + places, tl.load(x + places, places < count) + tl.load(y + places, places < count), places < count)


def double_and_add(x, y):
    doubled = x.detach() * 2
    add_in_place[(triton.cdiv(x.numel(), 8),)](doubled, y, x.numel(), block=8)
    return doubled * x
