"""Quantised layers. A module keeps its identity, and gets a subclass of its own class."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from tiercel._quantizing import codes as format
from tiercel._quantizing.decoded import DecodedWeight, Form, refuse_write
from tiercel._quantizing.op import decoded_weight, quantized_linear


class PackedWeight(nn.Module):
    """Weights that are [expert, out, in]."""

    codes: torch.Tensor
    scales: torch.Tensor

    def __init__(self, weight: torch.Tensor, bits: int) -> None:
        super().__init__()
        self.bits, self.out_features, self.in_features = bits, weight.shape[1], weight.shape[2]
        codes, scales = format.encode(weight, bits)
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        # Its dtype follows the model's. Transformers asks a parameter for that, and there may be no other.
        self.zero = nn.Parameter(weight.new_zeros(1), requires_grad=False)
        self.shown: dict[Form, DecodedWeight] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "shown": {}}

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        def keeping_integers(x: torch.Tensor) -> Any:  # `Module.type` would convert them too.
            changed = fn(x.new_empty(0))
            return fn(x) if x.is_floating_point() or changed.dtype == x.dtype else x.to(changed.device)

        return super()._apply(keeping_integers, recurse)

    def extra_repr(self) -> str:
        return f"bits={self.bits}"

    def header(self) -> list[int]:
        return [format.VERSION, self.bits, self.out_features, self.in_features]

    def decoded(self, is_stacked: bool, is_turned: bool) -> Any:
        form = self.in_features, self.out_features, self.zero.dtype, is_stacked, is_turned
        if torch.compiler.is_compiling():
            return decoded_weight(self.codes, self.scales, *form)
        if form not in self.shown or self.shown[form].device != self.codes.device:
            self.shown[form] = DecodedWeight(self._buffers, form)
        return self.shown[form]

    def multiply(self, x: torch.Tensor, bias: Any = None, experts: torch.Tensor | None = None) -> Any:
        return quantized_linear(x, self.codes, self.scales, self.in_features, self.out_features, bias, experts)

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        zeros = F.embedding(ids, self.zero.expand(self.out_features, 1))  # It raises as the float layer would.
        panel, channel = ids.flatten() // format.PANEL, ids.flatten() % format.PANEL
        words, fields = self.codes[0][panel, :, :, channel], self.scales[0][panel, :, channel]
        rows = format.decode_rows(words, fields, self.in_features).reshape(*ids.shape, self.in_features)
        return rows.to(zeros.dtype) + zeros


def _weight_named(name: str) -> property:
    return property(lambda self: getattr(self, f"packed_{name}").decoded(self.is_stacked, self.is_turned()))


class Quantized(nn.Module):
    """Each of `packed_names` was a parameter. Now `packed_<name>` holds it, and the name decodes it."""

    packed_names: tuple[str, ...]
    is_stacked = False

    def is_turned(self) -> bool:
        """Whether the parameter was [..., in, out]."""
        return False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.packed_names:
            refuse_write()
        super().__setattr__(name, value)

    def _headers(self, prefix: str) -> dict[str, list[int]]:
        """One that takes the key of a `weight` stops a float model from loading, by its size."""
        keys = {name: name if name == "weight" else f"packed_{name}_header" for name in self.packed_names}
        return {prefix + key: getattr(self, f"packed_{name}").header() for name, key in keys.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, header in self._headers(prefix).items():
            destination[key] = torch.tensor(header, dtype=torch.int32, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        for key, header in self._headers(prefix).items():
            if key in state_dict:
                _require_header(key, state_dict.pop(key), header)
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

    def is_turned(self) -> bool:
        return True


class Embedding(Quantized):
    weight = _weight_named("weight")
    packed_weight: PackedWeight

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.packed_weight.look_up(input)


class Experts(Quantized):
    """Transformers' experts, whose weights are stacked."""

    gate_up_proj, up_proj, down_proj = map(_weight_named, ("gate_up_proj", "up_proj", "down_proj"))
    is_stacked = True

    def is_turned(self) -> bool:
        return bool(self.is_transposed)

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


class DenseExperts(Quantized):
    """Llama 4's experts, which each take an equal run of the rows."""

    gate_up_proj, down_proj = map(_weight_named, ("gate_up_proj", "down_proj"))
    is_stacked = True

    def is_turned(self) -> bool:
        return True

    def forward(self: Any, hidden_states: torch.Tensor) -> Any:
        rows = hidden_states.reshape(-1, self.hidden_size)
        experts = torch.arange(rows.shape[0], device=rows.device) // (rows.shape[0] // self.num_experts)
        gate, up = self.packed_gate_up_proj.multiply(rows, None, experts).chunk(2, -1)
        return self.packed_down_proj.multiply(up * self.act_fn(gate), None, experts)


@functools.cache
def class_for(original: Any, kind: Any, base: Any) -> type[nn.Module]:
    """`kind` takes the place of `base`, so a subclass's own `forward` still runs, and reaches it through `super`."""
    names = {"made_from": (original, kind, base), "__module__": __name__}
    bases = (kind, base) if original is base else (original, class_for(base, kind, base))
    return type(f"Quantized{original.__name__}", bases, names)


def _new(*made_from: Any) -> nn.Module:
    return object.__new__(class_for(*made_from))
