"""What a quantised layer shows as its weight. Models ask for a weight's dtype far more often than for its values."""

from typing import Any, NoReturn

import torch

from tiercel import _private
from tiercel._quantizing.op import decoded_weight

Form = tuple[int, int, torch.dtype, bool, bool]  # The arguments of `decoded_weight` after its tensors.


def refuse_write() -> NoReturn:
    raise RuntimeError("a quantised weight cannot be changed; change it before tiercel.quantize")


class DecodedWeight(torch.Tensor):
    """It has no memory. Each op that reads it gets a decoded copy. `tiercel.jit` reads `buffers` and `form`."""

    buffers: dict[str, Any]
    form: Form
    __torch_function__ = _private._disabled_torch_function_impl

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

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        names = (formal.name for formal in op._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        written = [given.get(x.name) for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        if any(isinstance(x, cls) for x in _private.tree_leaves(written)):
            refuse_write()
        if op is torch.ops.aten.detach.default:
            return cls(args[0].buffers, args[0].form)
        args, kwargs = _private.tree_map_only(cls, cls.decoded, (args, kwargs or {}))
        return op(*args, **kwargs)

    def __setitem__(self, *_: Any) -> None:
        refuse_write()

    data = property(lambda self: self, lambda self, _: refuse_write())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"DecodedWeight({self.decoded()!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.decoded().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.decoded()

    def tolist(self) -> Any:
        return self.decoded().tolist()

    def numpy(self, **options: Any) -> Any:
        return self.decoded().numpy(**options)
