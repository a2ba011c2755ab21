"""What a quantised layer shows as its weight. Models ask for a weight's dtype far more often than for its values."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule

from tiercel import _private
from tiercel._hiding import hidden_from_dynamo
from tiercel._quantizing.op import decoded_weight

Form = tuple[int, int, torch.dtype, bool, bool]  # The arguments of `decoded_weight` after its tensors.


def refuse_write(*_: Any) -> NoReturn:
    raise RuntimeError("a quantised weight cannot be changed; change, resize or tie it before tiercel.quantize")


def _weights_in(module: GraphModule) -> list[torch.Tensor]:
    """In Dynamo's graph a weight is an op's plain result."""
    nodes = module.graph.find_nodes(op="call_function", target=decoded_weight)
    return [node.meta["example_value"] for node in nodes if "example_value" in node.meta]


def refuse_writes_in(module: GraphModule) -> None:
    """A weight's version has counted the writes to it and its views."""
    if any(not weight.is_inference() and weight._version for weight in _weights_in(module)):
        refuse_write()


def returned_weights(module: GraphModule) -> set[int]:
    """The places of the graph's results that are quantised weights, or views of them."""
    storages = {weight.untyped_storage() for weight in _weights_in(module)}
    if not storages:
        return set()
    results = [getattr(node, "meta", {}).get("example_value") for node in module.graph.output_node().args[0]]  # type: ignore[union-attr]
    return {
        place
        for place, y in enumerate(results)
        if isinstance(y, torch.Tensor) and y.layout == torch.strided and y.untyped_storage() in storages
    }


def guarding_weights(function: Callable[..., Any], places: set[int]) -> Callable[..., Any]:
    """The results at these places refuse writes, as they do in eager."""
    if not places:
        return function
    return lambda *args: tuple(
        DecodedWeight.guarded(y, y) if place in places else y for place, y in enumerate(function(*args))
    )


class DecodedWeight(torch.Tensor):
    """A weight, or a view of one. Each op reads a decoded copy, so a write would be lost, and is refused.

    A weight has no memory, and `tiercel.jit` reads its `buffers` and `form`. A view has only its `viewed` values.
    """

    buffers: dict[str, Any]
    form: Form
    viewed: torch.Tensor | None = None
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
        if self.viewed is not None:
            return self.viewed
        return decoded_weight(self.buffers["codes"], self.buffers["scales"], *self.form)

    @classmethod
    @hidden_from_dynamo
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        names = (formal.name for formal in op._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        written = [given.get(x.name) for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        if any(isinstance(x, cls) for x in _private.tree_leaves(written)):
            refuse_write()
        first = next(iter(given.values()))
        # A view shares its base's version, or its lack of one.
        is_inference = first.is_inference() if op.is_view else torch.is_inference_mode_enabled()
        with torch.inference_mode(is_inference), torch.no_grad():
            if op is torch.ops.aten.detach.default and first.viewed is None:
                return cls(first.buffers, first.form)
            args, kwargs = _private.tree_map_only(cls, cls.decoded, (args, kwargs or {}))
            result = op(*args, **kwargs)
            if not isinstance(first, cls) or not args:
                return result
            return _private.tree_map_only(torch.Tensor, lambda x: cls.guarded(x, args[0]), result)

    @classmethod
    def guarded(cls, result: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """PyTorch resolves a complex view's conjugation before a subclass sees it, so that one stays plain."""
        if result.layout != torch.strided or result.is_complex():
            return result
        if result.untyped_storage() is not values.untyped_storage():
            return result
        view: Any = torch.Tensor._make_subclass(cls, result)
        view.viewed = result
        return view  # type: ignore[no-any-return]

    __setitem__ = apply_ = map_ = map2_ = refuse_write  # type: ignore[assignment]
    data = property(lambda self: self, refuse_write)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"DecodedWeight({self.decoded()!r})"

    def __format__(self, specification: str) -> str:
        return format(self.decoded(), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.decoded().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __dlpack__(self, **options: Any) -> Any:
        return self.decoded().__dlpack__(**options)

    def tolist(self) -> Any:
        return self.decoded().tolist()

    def numpy(self, **options: Any) -> Any:
        array = self.decoded().numpy(**options)
        array.flags.writeable = False
        return array
