"""``tiercel.region``, and how its options travel with the graph."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule, Node

from tiercel import _private
from tiercel._ops import overloads_named
from tiercel._options import Options
from tiercel._private import OpOverload

PARTITIONERS = ("min_cut", "default")
_KEY = "tiercel_region"


@dataclasses.dataclass(frozen=True)
class RegionOptions:
    tier: str | None = None
    backward_tier: str | None = None
    partitioner: str = PARTITIONERS[0]
    max_variants: int | None = None
    keep_whole: frozenset[str] = frozenset()  # As in "aten.gelu.default".

    def __post_init__(self) -> None:
        for tier in (self.tier, self.backward_tier):
            Options(tier="auto" if tier is None else tier)
        if self.partitioner not in PARTITIONERS:
            raise ValueError(f"partitioner must be one of {', '.join(PARTITIONERS)}, but is {self.partitioner!r}")
        if self.max_variants is not None and (type(self.max_variants) is not int or not 0 < self.max_variants <= 1024):
            raise ValueError(f"max_variants must be a whole number from 1 to 1024, but is {self.max_variants!r}")

    def __call__(self, *args: Any) -> NoReturn:
        """PyTorch carries these as the region's compiler, which only its regional Inductor backend calls."""
        raise RuntimeError("a tiercel.region needs backend='tiercel'")


def region(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    tier: str | None = None,
    backward_tier: str | None = None,
    partitioner: str = PARTITIONERS[0],
    max_variants: int | None = None,
    keep_whole: Iterable[Any] = (),
) -> Any:
    """Mark a function to be compiled once for all its calls, like ``torch.compiler.nested_compile_region``.

    ``tier`` defaults to the caller's, and ``backward_tier`` to ``tier``. ``partitioner`` is ``"min_cut"``, which
    recomputes cheap ops in the backward, or ``"default"``, which saves what eager saves. ``max_variants`` caps the
    region's variants. The ops in ``keep_whole`` are neither taken apart nor fused: they run in PyTorch.
    """
    whole = frozenset(str(op) for op in overloads_named(keep_whole))
    own = RegionOptions(tier, backward_tier, partitioner, max_variants, whole)
    options = _private.NestedCompileRegionOptions(fw_compiler=own) if _private.has(_private.REGION_OPTIONS) else None

    def mark(function: Callable[..., Any]) -> Any:
        if not callable(function):
            raise TypeError(f"a region must be a function, but is {function!r}")

        # PyTorch keeps the options on the function, which may be a method or be in several regions.
        def marked(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # Dynamo knows a region by its code object.
        marked.__code__ = marked.__code__.replace(co_name=getattr(function, "__name__", "region"))
        nested = torch.compiler.nested_compile_region(marked)
        # Its `options` argument is behind a global switch.
        marked.__marked_compile_region_config__ = options  # type: ignore[attr-defined]

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            return (nested if torch.compiler.is_compiling() else function)(*args, **kwargs)

        return call

    return mark if fn is None else mark(fn)


def _carried_by(meta: dict[str, Any]) -> RegionOptions | None:
    options = getattr(meta.get("nested_region_config"), "fw_compiler", None)
    return options if isinstance(options, RegionOptions) else None


def options_of_call(node: Node, body: GraphModule) -> RegionOptions:
    return _carried_by(node.meta.get("custom", {})) or _carried_by(body.meta) or RegionOptions()


def marked_bodies(module: GraphModule) -> list[tuple[GraphModule, RegionOptions]]:
    bodies = (body for body in module.modules() if isinstance(body, GraphModule))
    return [(body, options) for body in bodies if (options := _carried_by(body.meta))]


def tag_bodies(module: GraphModule, are_regions: bool) -> None:
    """A partitioner sees a body without its call, so each node of the body is given the region's choice."""
    for body, options in marked_bodies(module):
        for node in body.graph.nodes:
            node.meta["custom"] = node.meta.get("custom", {}) | {_KEY: options.partitioner if are_regions else None}


def partitioner_of(joint: GraphModule) -> str:
    nodes = [node for node in joint.graph.nodes if isinstance(node.target, OpOverload)]
    tags = (node.meta.get("custom", {}).get(_KEY) for node in nodes)
    return next(filter(None, tags), PARTITIONERS[0])
