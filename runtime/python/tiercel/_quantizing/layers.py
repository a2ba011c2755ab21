"""Quantised layers. A module keeps its identity, and gets a subclass of its own class."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from tiercel._quantizing import codes as format
from tiercel._quantizing.op import quantized_linear


class PackedWeight(nn.Module):
    """Weights that are [expert, out, in]."""

    codes: torch.Tensor
    scales: torch.Tensor
    zero: torch.Tensor

    def __init__(self, weight: torch.Tensor, bits: int) -> None:
        super().__init__()
        self.bits, self.out_features, self.in_features = bits, weight.shape[1], weight.shape[2]
        codes, scales = format.encode(weight, bits)
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        self.register_buffer("zero", weight.new_zeros(1))  # Its dtype follows the model's.

    def extra_repr(self) -> str:
        return f"bits={self.bits}"

    def header(self) -> list[int]:
        return [format.VERSION, self.bits, self.out_features, self.in_features]

    def decoded(self) -> torch.Tensor:
        return format.decode(self.codes, self.scales, self.in_features, self.out_features).to(self.zero.dtype)

    def multiply(self, x: torch.Tensor, bias: Any = None, experts: torch.Tensor | None = None) -> Any:
        return quantized_linear(x, self.codes, self.scales, self.in_features, self.out_features, bias, experts)

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        zeros = F.embedding(ids, self.zero.expand(self.out_features, 1))  # It raises as the float layer would.
        panel, channel = ids.flatten() >> 5, ids.flatten() & 31
        words, fields = self.codes[0][panel, :, :, channel], self.scales[0][panel, :, channel]
        rows = format.decode_rows(words, fields, self.in_features).reshape(*ids.shape, self.in_features)
        return rows.to(zeros.dtype) + zeros


def _weight_named(name: str) -> property:
    def decoded(self: "Quantized") -> torch.Tensor:
        return self.as_given(getattr(self, f"packed_{name}").decoded())

    def refuse(self: "Quantized", value: Any) -> None:
        raise RuntimeError(f"the {name} of a {type(self).__name__} cannot be set; set it before tiercel.quantize")

    return property(decoded, refuse)


class Quantized(nn.Module):
    """Each of `packed_names` was a parameter. It is now a decoded copy, and `packed_<name>` holds it."""

    packed_names: tuple[str, ...]

    def as_given(self, weight: torch.Tensor) -> torch.Tensor:
        """From [expert, out, in] to the parameter's own form."""
        return weight[0]

    # A header takes the parameter's key. It carries the version, and its size stops a float model from loading.
    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self.packed_names:
            header = getattr(self, f"packed_{name}").header()
            destination[prefix + name] = torch.tensor(header, dtype=torch.int32, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        for name in self.packed_names:
            if prefix + name in state_dict:
                _require_header(prefix + name, state_dict.pop(prefix + name), getattr(self, f"packed_{name}").header())
        super()._load_from_state_dict(state_dict, prefix, *others)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new, vars(type(self))["made_from"], self.__getstate__()


def _require_header(key: str, given: torch.Tensor, expected: list[int]) -> None:
    if given.dtype != torch.int32 or given.ndim != 1 or not len(given):
        raise RuntimeError(f"{key} is not quantised in this checkpoint; load it before tiercel.quantize")
    version, *form = given.tolist()
    if version != format.VERSION:
        raise RuntimeError(
            f"{key} has version {version} of the quantised format, and this Tiercel reads {format.VERSION}"
        )
    if form != expected[1:]:
        raise RuntimeError(f"{key} has the bits and sizes {form} in this checkpoint, but {expected[1:]} in the model")


class Linear(Quantized):
    weight = _weight_named("weight")
    packed_weight: PackedWeight

    def forward(self, input: torch.Tensor) -> Any:
        return self.packed_weight.multiply(input, self.bias)


class Conv1D(Linear):
    """GPT-2's linear layer, whose weight is [in, out]."""

    def as_given(self, weight: torch.Tensor) -> torch.Tensor:
        return weight[0].T


class Embedding(Quantized):
    weight = _weight_named("weight")
    packed_weight: PackedWeight

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.packed_weight.look_up(input)


class Experts(Quantized):
    """Transformers' experts, whose weights are stacked."""

    gate_up_proj, up_proj, down_proj = map(_weight_named, ("gate_up_proj", "up_proj", "down_proj"))

    def as_given(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.mT if self.is_transposed else weight

    def _project(self, name: str, rows: torch.Tensor, experts: torch.Tensor) -> Any:
        result = getattr(self, f"packed_{name}").multiply(rows, None, experts)
        return result + getattr(self, f"{name}_bias")[experts] if self.has_bias else result

    def forward(self: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> Any:
        tokens, chosen = top_k_index.shape
        # Rows with one expert then find its weights in the cache.
        experts, order = top_k_index.flatten().long().sort(stable=True)
        inner = self._project(self.packed_names[0], hidden_states[order // chosen], experts)
        rows = self._project("down_proj", self._apply_gate(inner) if self.has_gate else self.act_fn(inner), experts)
        if getattr(self, "has_post_expert_norm", False):
            rows = self._apply_post_expert_norm(rows, experts)
        rows = rows[order.argsort(stable=True)].unflatten(0, (tokens, chosen))
        return (rows * top_k_weights.unsqueeze(-1)).sum(1).to(hidden_states.dtype)


@functools.cache
def class_for(original: type[nn.Module], kind: type[Quantized], base: type[nn.Module]) -> type[nn.Module]:
    """`kind` takes the place of `base`, so a subclass's own `forward` still runs, and reaches it through `super`."""
    names = {"made_from": (original, kind, base), "__module__": __name__}
    bases = (kind, base) if original is base else (original, class_for(base, kind, base))
    return type(f"Quantized{original.__name__}", bases, names)


def _new(*made_from: Any) -> nn.Module:
    return object.__new__(class_for(*made_from))
