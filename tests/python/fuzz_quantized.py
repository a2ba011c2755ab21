"""Random products with quantised weights, held to a bound around float64 and to the same bits on the compiled tiers."""

import os
import random
from unittest import mock

import torch

import tiercel
from compare import counting
from fuzz_layers import ANY, EDGES, FEW, LONG, Call, Draft, Layers
from tiercel._quantizing import codes

aten = torch.ops.aten


def bits_of(d, dtype, bound, *shape, layout="dense"):
    return d.add(shape, "indices", dtype, "weight", layout, bound)


def own_format(d, rows):
    depth, width = d.fixed(40_000, ANY + LONG[:7], ANY + LONG[:3])
    experts, bits = d.pick([1, 1, 1, 2, 3]), d.pick([4, 8])
    batch = [rows] if experts > 1 else d.pick([[rows], [rows], [d.pick(FEW), rows], []])
    x, sizes = d.input(*batch, depth), (experts, -(-width // 32), -(-depth // 32))
    words = bits_of(d, torch.int32, 1 << 32, *sizes, bits, 32, layout=d.pick(["dense"] * 5 + ["gaps"]))
    scales = bits_of(d, torch.int16, 0x1000, *sizes, 32)
    bias, chosen = d.optional_weight(width), d.indices(experts, rows) if experts > 1 else None
    d.let(f"tiercel.quantized_linear.default({x}, {words}, {scales} + 26624, {depth}, {width}, {bias}, {chosen})")


def packed_by_pytorch(d, rows):
    group = d.pick([32, 64, 128])
    depth, width = group * d.pick([1, 2, 3, 9]), 16 * d.pick([1, 2, 3, 4, 5, 8, 13])
    x, packed = d.input(rows, depth, layout="dense"), bits_of(d, torch.uint8, 256, width, depth // 2)
    ranges = d.add([depth // group, width, 2], "normal", role="weight", layout="dense")
    d.let(f"aten._weight_int4pack_mm_for_cpu.default({x}, {packed}, {group}, {ranges})")


def decoded_by_ops(d, rows):
    group, kind = d.pick([1, 3, 8, 16, 32, 48]), str(d.dtype).removeprefix("torch.")
    groups, width = d.fixed(40_000 // group, ANY, ANY + LONG[:5])
    x = d.input(*d.pick([[], [d.pick(FEW)]]), rows, groups * group)
    layout = d.pick(["dense", "dense", "turned", "gaps"])
    weight = bits_of(d, d.pick([torch.int8, torch.uint8]), 256, width, groups * group, layout=layout)
    d.let(f"{weight}.to(torch.{kind})", "w")
    if d.chance(0.6):
        zero = bits_of(d, torch.int8, 8, width, groups, 1) if d.chance(0.5) else 0
        scale = d.add([width, groups, 1], "normal", role="weight", layout="dense")
        d.let(f"((w.reshape({width}, {groups}, {group}) - {zero}) * {scale}).reshape({width}, -1)", "w")
    d.let(f"aten.linear.default({x}, w)")


def random_program(seed):
    calls = []
    for number in range(1 + (random.Random(seed).random() < 0.3)):
        d = Draft(f"quantized {seed}", f"quantized {seed} {number}", False, None)
        d.dtype = torch.float32 if d.dtype == torch.float64 else d.dtype
        (rows,) = d.free(300, FEW + EDGES + ANY + LONG[:3])
        d.pick([own_format, own_format, packed_by_pytorch, decoded_by_ops])(d, rows)
        calls.append(Call(2 * seed + number, seed, tuple(d.operands)))
    return Layers(tuple(d.lines), ("y",), tuple(calls), False, None)


class Exact:
    """Stands for each op. It gives the float64 result, and the sum of its terms' sizes."""

    def __getattr__(self, name):
        return mock.Mock(default=getattr(Exact, f"of_{name}"))

    @staticmethod
    def of_linear(x, weight, bias=None):
        terms = x.double().unsqueeze(-2), weight.double().mT
        extra = 0 if bias is None else bias.double()
        return (terms[0] @ terms[1]).squeeze(-2) + extra, (terms[0].abs() @ terms[1].abs()).squeeze(-2) + abs(extra)

    @staticmethod
    def of_quantized_linear(x, words, scales, depth, width, bias, experts):
        return Exact.of_linear(
            codes.rounded(x, words.shape[3]),
            codes.decode(words, scales, depth, width)[0 if experts is None else experts],
            bias,
        )

    @staticmethod
    def of__weight_int4pack_mm_for_cpu(x, packed, group, ranges):
        return Exact.of_linear(
            x, aten._weight_int4pack_mm_for_cpu(torch.eye(x.shape[1]), packed, group, ranges.float()).T
        )


def fault_in(got, exact, sizes, x):
    limits = torch.finfo(got.dtype)
    # A tiny product may lose its low bits, and a huge one may overflow on the way.
    floor = limits.smallest_normal * limits.eps + 1e-36 * x.shape[-1]
    is_near = (got - exact).abs() <= 1e-5 * sizes + limits.eps * exact.abs() + floor
    is_right = is_near | (~got.isfinite() & ~(sizes < min(limits.max, 1e35)))
    is_right &= exact.isfinite() | ~got.isfinite() | (sizes > 1e35)
    return None if is_right.all() else f"{int((~is_right).sum())} of {got.numel()} elements are wrong"


def fault_of(program, targets, folder):
    (folder / "program.tir").write_text(program.text())
    scope = {"torch": torch, "aten": Exact(), "tiercel": Exact()}
    exec(program.text(), scope)
    bits = {}
    for isa, highest in targets:
        function = tiercel.load(folder / "program.tir", {"tier": highest, "fallback": False})
        for number, call in enumerate(program.calls):
            arguments = call.arguments()
            ((exact, sizes),) = scope["fuzzed"](*arguments)
            for repeat in range(2):
                with mock.patch.dict(os.environ, TIERCEL_ISA=isa), counting() as gained:
                    (got,) = function(*arguments)
                fault = fault_in(got, exact, sizes, arguments[0])
                if repeat and gained.calls != {highest: 1}:
                    fault = f"the calls were {gained.calls}"
                # Tiercel's own format has one result, which is also the interpreter's.
                key = number if "tiercel." in program.text() else (number, repeat, isa)
                if not torch.equal(bits.setdefault(key, got).nan_to_num(), got.nan_to_num()):
                    fault = fault or "the bits are not another tier's"
                if fault:
                    return f"call {number}, {[*gained.calls]} with {isa}: {fault}"
    return None
