"""The blocks in which a replay lengthens Transformers' cache. A cache is [batch, head, place, feature]."""

import os
import types

import torch

from tiercel import _private

_CACHE_FILE = os.path.join("transformers", "cache_utils.py")


def is_update_of_cache(code: types.CodeType) -> bool:
    """Nothing there needs the cache to be contiguous, which a program's own joins might."""
    is_update = code.co_qualname == "DynamicLayer.update" and code.co_filename.endswith(_CACHE_FILE)
    return is_update and _private.has(_private.GROWTH)


def with_room(cache: torch.Tensor, room: int) -> torch.Tensor:
    batch, heads, length, features = cache.shape
    block = cache.new_empty(batch, heads, room, features)
    block[:, :, length:].zero_()  # Whatever lay there would be saved with the cache.
    start = block[:, :, :length].copy_(cache.detach())
    vars(block.untyped_storage())["tiercel_block"] = room, (batch, heads, features), block.stride(), block.dtype
    return start


def room_in(cache: torch.Tensor) -> int:
    """The places in the block that it starts, or 0 if it starts none or something else can see that."""
    storage = cache.untyped_storage()
    room, sizes, strides, dtype = vars(storage).get("tiercel_block", (0, None, None, None))
    batch, heads, _, features = cache.shape
    # The storage's own object, the cache, and outside inference mode the block that it is a view of.
    users = 2 if cache._base is None else 3
    is_alone = _private._storage_Use_Count(storage._cdata) == users and cache._use_count() == 1
    fits = ((batch, heads, features), cache.stride(), cache.dtype, cache.storage_offset()) == (sizes, strides, dtype, 0)
    return room if is_alone and fits and cache.is_inference() == torch.is_inference_mode_enabled() else 0
