"""Version 1 of the format: weights to codes and back. `ir/trace/quantized.h` says the same to the kernels."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

VERSION = 1
GROUP = PANEL = 32

_SCALE_SHIFT = 15
_ZERO_BITS = {4: 5, 8: 0}
_ZERO_OF_BYTES = 128
_HIGHEST_LEVELS = {4: 127, 8: 2047}  # Of activations.
_CHUNK = 1 << 17  # Weights that are rounded together, so that they stay in the cache.
# A scale has three bits, so these give two neighbours. The smaller clips the ends, and rounds the rest better.
_SHRINKAGES = (0.91, 1.0)


def _scale_of(fields: torch.Tensor, bits: int) -> torch.Tensor:
    mask = 0x10000 - (1 << _ZERO_BITS[bits])
    return torch.view_copy((fields & mask) << _SCALE_SHIFT, torch.float32)


def _zero_of(fields: torch.Tensor, bits: int) -> torch.Tensor | int:
    return _ZERO_OF_BYTES if bits == 8 else (fields & ((1 << _ZERO_BITS[bits]) - 1)).float() / 2


def _codes_for(groups: torch.Tensor, fields: torch.Tensor, bits: int) -> torch.Tensor:
    return (
        (groups / _scale_of(fields, bits).clamp(min=2**-126))
        .add_(_zero_of(fields, bits))
        .round_()
        .clamp_(0, 2**bits - 1)
    )


def _field_near(scales: torch.Tensor, bits: int) -> torch.Tensor:
    unit = 1 << (_SCALE_SHIFT + _ZERO_BITS[bits])
    # A byte's scale is rounded up, so that nothing is clipped.
    return (scales.abs().view(torch.int32) + (unit - 1 if bits == 8 else unit // 2)) // unit << _ZERO_BITS[bits]


def _candidates(groups: torch.Tensor) -> Iterator[torch.Tensor]:
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    for shrinkage in _SHRINKAGES:
        scale = _field_near((high / 15 - low / 15) * shrinkage, 4)
        centred = (15 - (high + low) / _scale_of(scale, 4).clamp(min=2**-126)).floor()
        for halves in (centred, centred + 1):
            yield scale | halves.clamp(0, 31).int()


def _best_fields(groups: torch.Tensor, bits: int) -> torch.Tensor:
    peaks = groups.abs().amax(-1, keepdim=True)
    if bits == 8:
        return _field_near(peaks / (_ZERO_OF_BYTES - 1), bits)
    fields = torch.stack(list(_candidates(groups)))
    errors = _codes_for(groups, fields, bits).sub_(_zero_of(fields, bits)).mul_(_scale_of(fields, bits)).sub_(groups)
    choice = errors.div_(peaks.clamp(min=2**-126)).square_().sum(-1, keepdim=True).min(0, keepdim=True).indices
    return fields.gather(0, choice)[0]


def encode(weight: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and the scales of weights that are [expert, out, in]."""
    experts, width, depth = weight.shape
    panels, groups = -(-width // PANEL), -(-depth // GROUP)
    codes = weight.new_empty(experts, panels, groups, bits, PANEL, dtype=torch.int32)
    scales = weight.new_empty(experts, panels, groups, PANEL, dtype=torch.int16)
    step = max(_CHUNK // (groups * GROUP * PANEL), 1)
    for expert in range(0 if weight.is_meta else experts):
        for first in range(0, panels, step):
            rows = weight[expert, first * PANEL : (first + step) * PANEL].float()
            rows = F.pad(rows, (0, -depth % GROUP, 0, -len(rows) % PANEL)).reshape(-1, PANEL, groups, GROUP)
            fields = _best_fields(rows, bits)
            own = _codes_for(rows, fields, bits).to(torch.uint8 if bits == 4 else torch.int16)
            low, high = own.unflatten(-1, (bits, 2, -1)).unbind(-2)
            words = (low | high << bits).flatten(-2).contiguous().view(torch.int32)
            codes[expert, first : first + step] = words.permute(0, 2, 3, 1)
            scales[expert, first : first + step] = fields[..., 0].transpose(1, 2)
    return codes, scales


def decode_rows(words: torch.Tensor, fields: torch.Tensor, depth: int) -> torch.Tensor:
    """From words that are [..., group, word] and their [..., group] scales, to [..., depth] in float32."""
    bits = words.shape[-1]
    place = torch.arange(GROUP // bits, dtype=torch.int32, device=words.device)
    shifts = (place & 3) * 8 + (place & 4) if bits == 4 else (place & 1) * 16 + (place & 2) * 4
    codes = (words.unsqueeze(-1) >> shifts & (2**bits - 1)).flatten(-2)
    fields = fields.int().unsqueeze(-1)
    weights: torch.Tensor = (codes - _zero_of(fields, bits)) * _scale_of(fields, bits)
    return weights.flatten(-2)[..., :depth]


def decode(codes: torch.Tensor, scales: torch.Tensor, depth: int, width: int) -> torch.Tensor:
    """To [expert, out, in]."""
    return decode_rows(codes.permute(0, 1, 4, 2, 3), scales.transpose(2, 3), depth).flatten(1, 2)[:, :width]


def rounded(x: torch.Tensor, bits: int) -> torch.Tensor:
    """Activations as a quantised layer takes them: each group is whole multiples of one step."""
    depth = x.shape[-1]
    groups: torch.Tensor = F.pad(x.float(), (0, -depth % GROUP)).unflatten(-1, (-(-depth // GROUP), GROUP))
    steps = (groups.abs().amax(-1, keepdim=True) * (1 / _HIGHEST_LEVELS[bits])).clamp(min=2**-126)
    return ((groups * steps.reciprocal()).round() * steps).flatten(-2)[..., :depth]
