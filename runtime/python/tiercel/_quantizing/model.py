"""Which of a model's weights are quantised, and to how many bits."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import torch
from torch import nn

from tiercel import _core, _private
from tiercel._quantizing import layers
from tiercel._quantizing.codes import GROUP

Model = TypeVar("Model", bound=nn.Module)

# By the parent's class. These rescale the weight in place when the model first runs.
_REWRITTEN = {("RwkvSelfAttention", "output"), ("RwkvFeedForward", "value")}
_MOST_NAMES_SHOWN = 12


@dataclasses.dataclass
class _Layer:
    module: nn.Module
    kind: type[layers.Quantized]
    base: type[nn.Module]
    names: tuple[str, ...] = ("weight",)

    def matrices(self, name: str) -> torch.Tensor:
        """As [expert, out, in]."""
        weight: torch.Tensor = getattr(self.module, name).detach()
        weight = weight.mT if self.is_turned() else weight
        return weight if self.kind.is_stacked else weight.unsqueeze(0)

    def is_turned(self) -> bool:
        return self.kind.is_turned(cast(layers.Quantized, self.module))


def _layer_of(module: nn.Module) -> _Layer | None:
    if type(module).__name__ == "FalconLinear":  # Its own `forward` spells out the same product.
        return _Layer(module, layers.Linear, type(module))
    if type(module).__name__ == "Llama4TextExperts" and not hasattr(module, "has_gate"):
        return _Layer(module, layers.DenseExperts, type(module), ("gate_up_proj", "down_proj"))
    if isinstance(module, nn.Linear):
        return _Layer(module, layers.Linear, nn.Linear)
    if isinstance(module, nn.Embedding):
        return _Layer(module, layers.Embedding, nn.Embedding)
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf"):
        return _Layer(module, layers.Conv1D, type(module))
    if all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed", "_apply_gate")):
        return _Layer(
            module, layers.Experts, type(module), ("gate_up_proj" if module.has_gate else "up_proj", "down_proj")
        )
    return None


def _obstacle(layer: _Layer, name: str) -> str | None:
    weight = layer.module._parameters.get(name)
    if type(weight) is not nn.Parameter or not weight.is_floating_point() or "forward" in vars(layer.module):
        return "another library manages it"
    if weight.ndim != (3 if layer.kind.is_stacked else 2) or min(weight.shape[-2:]) < GROUP:
        return "too small to gain"
    if getattr(layer.module, "max_norm", None) is not None:
        return "the model rewrites it"
    if not weight.is_meta and not all(end.float().isfinite() for end in torch.aminmax(weight.detach())):
        return "not finite"
    return None


class _Plan:
    """Layers that share a weight are quantised together, or not at all."""

    def __init__(self, model: nn.Module) -> None:
        found = (_layer_of(module) for module in model.modules() if not isinstance(module, layers.Quantized))
        self.layers = [layer for layer in found if layer]
        self.reasons: dict[int, str] = {}  # By the id of a weight that is left alone.
        packable = {(layer.module, name): layer for layer in self.layers for name in layer.names}
        turned = collections.defaultdict(set)
        for module in model.modules():
            for name, weight in module._parameters.items():
                layer = packable.get((module, name))
                turned[id(weight)].add(layer and layer.is_turned())
                reason = _obstacle(layer, name) if layer else "not that of a linear layer, an embedding or experts"
                if reason or len(turned[id(weight)]) > 1:
                    self.reasons[id(weight)] = reason or "shared with another kind of layer"
            for name, child in module.named_children():
                if (type(module).__name__, name) in _REWRITTEN:
                    self.reasons[id(child._parameters.get("weight"))] = "the model rewrites it"
        self.reasons[id(None)] = "another library manages it"
        for layer in self.layers:
            if reason := next(filter(None, map(self.reasons.get, self.ids_of(layer))), None):
                self.reasons |= dict.fromkeys(self.ids_of(layer), reason)
        self.layers = [layer for layer in self.layers if self.ids_of(layer)[0] not in self.reasons]

    @staticmethod
    def ids_of(layer: _Layer) -> list[int]:
        return [id(layer.module._parameters.get(name)) for name in layer.names]


def _heads_of(model: Any) -> Iterator[nn.Module | None]:
    return (module.get_output_embeddings() for module in model.modules() if hasattr(module, "get_output_embeddings"))


def _report(model: nn.Module, reasons: dict[int, str]) -> None:
    names = collections.defaultdict[str, dict[str, None]](dict)
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and id(weight) in reasons:
            names[reasons[id(weight)]][re.sub(r"\b\d+\b", "*", name)] = None
    for reason, own in names.items():
        shown = ", ".join([*own][:_MOST_NAMES_SHOWN]) + (", ..." if len(own) > _MOST_NAMES_SHOWN else "")
        logging.getLogger("tiercel").warning("tiercel.quantize left alone (%s): %s", reason, shown)


def quantize(model: Model, bits: int = 4) -> Model:
    """Round the weights of a model's linear layers and experts to 4 or 8 bits, in place, and return the model.

    Embeddings and the output layer get 8 bits at either width. A quantised layer also rounds its input, with
    or without ``tiercel.jit``. The weights that are left as floats are logged.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"tiercel.quantize takes a module, but got a value of type {type(model).__name__}")
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, but is {bits!r}")
    from tqdm.auto import tqdm  # No other part of Tiercel needs to wait for it.

    _private.require(_private.ENGINE)
    heads = set(_heads_of(model))
    plan = _Plan(model)
    least = min((module.bits for module in model.modules() if isinstance(module, layers.PackedWeight)), default=bits)
    if least != bits and not plan.layers:
        raise ValueError(f"the model is already quantised to {least} bits; load it again to choose {bits}")
    _report(model, plan.reasons)
    ids = [plan.ids_of(layer) for layer in plan.layers]
    wide = {
        own[0]
        for layer, own in zip(plan.layers, ids, strict=True)
        if layer.kind is layers.Embedding or layer.module in heads
    }
    counts = {id(x): x.numel() for layer in plan.layers for x in map(layer.module.get_parameter, layer.names)}
    packed: dict[int, layers.PackedWeight] = {}
    with tqdm(
        total=sum(counts.values()), desc="Quantising", unit=" weights", unit_scale=True, delay=2, leave=False
    ) as progress:
        for layer, own in zip(plan.layers, ids, strict=True):
            _convert(layer, own, 8 if own[0] in wide else bits, packed)
            progress.update(sum(counts.pop(key, 0) for key in own))
    _core.release_freed_memory()
    return model


def _convert(layer: _Layer, ids: list[int], bits: int, packed: dict[int, layers.PackedWeight]) -> None:
    module = layer.module
    names = dict(zip(layer.names, ids, strict=True))
    new = {key: layers.PackedWeight(layer.matrices(name), bits) for name, key in names.items() if key not in packed}
    packed |= new
    for name, key in names.items():
        del module._parameters[name]
        # A tied weight is a child of its first layer alone, so that it is saved once.
        (module._modules if key in new else vars(module))[f"packed_{name}"] = packed[key]
    vars(module)["packed_names"] = layer.names
    module.__class__ = layers.class_for(*cast(Any, (type(module), layer.kind, layer.base)))
