"""What a quantised layer shows as its weight. Models ask for a weight's dtype far more often than for its values."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from tiercel import _core, _private
from tiercel._hiding import hidden_from_dynamo
from tiercel._quantizing.op import decoded_weight

Form = tuple[int, int, torch.dtype, bool, bool]  # The arguments of `decoded_weight` after its tensors.


def refuse_write() -> NoReturn:
    raise RuntimeError("a quantised weight cannot be changed; change, resize or tie it before tiercel.quantize")


def _plain(values: Any) -> Any:
    return _private.tree_map_only(ReadOnly, lambda x: x.decoded(), values)


def _view_of(base: "ReadOnly", take: Callable[[torch.Tensor], Any]) -> Any:
    def guarded(view: torch.Tensor) -> torch.Tensor:  # `to` and `contiguous` count as views, but may copy.
        return ViewOfWeight(view) if view.untyped_storage() is values.untyped_storage() else view

    with torch.inference_mode(base.is_inference()):  # A view shares its base's version, or its lack of one.
        values = base.decoded()
        views = take(values)
        # The recorder follows plain tensors only, and a call that writes has raised before it comes to be recorded.
        return views if _core.is_recording() else _private.tree_map_only(torch.Tensor, guarded, views)


class ReadOnly(torch.Tensor):
    """It has no memory of its own, and a write to it or to a view of it would be lost."""

    __torch_function__ = _private._disabled_torch_function_impl

    def decoded(self) -> Any:
        raise NotImplementedError

    @classmethod
    @hidden_from_dynamo
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        names = (formal.name for formal in op._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        written = [given.get(x.name) for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        if any(isinstance(x, ReadOnly) for x in _private.tree_leaves(written)):
            refuse_write()
        if op is torch.ops.aten.detach.default and isinstance(args[0], DecodedWeight):
            return DecodedWeight(args[0].buffers, args[0].form)
        if op.is_view and isinstance(args[0], ReadOnly):
            return _view_of(args[0], lambda values: op(values, *_plain(args[1:]), **_plain(kwargs or {})))
        return op(*_plain(args), **_plain(kwargs or {}))

    def __setitem__(self, *_: Any) -> None:
        refuse_write()

    data = property(lambda self: self, lambda self, _: refuse_write())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self.decoded()!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.decoded().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.decoded().clone()

    def tolist(self) -> Any:
        return self.decoded().tolist()

    def numpy(self, **options: Any) -> Any:
        return self.decoded().numpy(**options)


class DecodedWeight(ReadOnly):
    """It has no memory. Each op that reads it gets a decoded copy. `tiercel.jit` reads `buffers` and `form`."""

    buffers: dict[str, Any]
    form: Form

    @staticmethod
    def __new__(cls: Any, buffers: dict[str, Any], form: Form) -> Any:
        depth, width, dtype, is_stacked, is_turned = form
        codes = buffers["codes"]
        sizes = [len(codes)] * is_stacked + ([depth, width] if is_turned else [width, depth])
        self: Any = torch.Tensor._make_wrapper_subclass(cls, sizes, dtype=dtype, device=codes.device)
        self.buffers, self.form = buffers, form
        return self

    def decoded(self) -> Any:
        return decoded_weight(self.buffers["codes"], self.buffers["scales"], *self.form)


class ViewOfWeight(ReadOnly):
    values_seen: torch.Tensor

    @staticmethod
    def __new__(cls: Any, view: torch.Tensor) -> Any:
        self: Any = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device=view.device
        )
        self.values_seen = view
        return self

    def decoded(self) -> Any:
        return self.values_seen
