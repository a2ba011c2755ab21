"""What fuzz_programs draws from for the loops that have kernels of their own, at sizes that reach their blocks."""

from fuzz_programs import INDEX, WHOLE, Menu

SIZES = [1, 2, 3] * 3 + [4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130, 257, 1025, 5000, 70001]
# Few of these are equal, and they fill the low bytes of an integer.
SPREAD = "((" + WHOLE + ".long() + torch.arange({x}.numel()).reshape({x}.shape) * 104729) % 100003 - 50000)"
AS_ANY = WHOLE + ".abs().to(torch.{t})"
# No sum of these loses a bit, even in bfloat16. Bools become integers, since eager multiplies only empty ones.
FACTOR = WHOLE + ".clamp(0, 1).reshape({x}.shape[{d}], -1)[:130, :257].to(torch.{t}).mul(1)"
IMAGE = FACTOR + "[:{n} * 3, :63].repeat(1, 2).reshape({n}, -1, 2, {x}.shape[0] % 2 + 1)"
FEW = "min({x}.shape[{d}], {n} ** 4)"

VIEWS = ["{x}.transpose({d}, {e})", "{x}.movedim({d}, -1)", "{x}.reshape(-1)", "{x}[..., {n}:]", "{x}[::{n}]"]
KEYS = [SPREAD, SPREAD + ".to(torch.{t})", SPREAD + " * 2 ** 40", SPREAD + ".float() / 7", AS_ANY]
TURNS = [
    *("{x}.transpose({d}, {e}).contiguous()", "{x}.movedim({d}, -1).contiguous()", "{x}.mT + {x}.mT.contiguous()"),
    *(AS_ANY + ".mT.contiguous()", "({x} > 0).transpose({d}, {e}).contiguous()", "{x}.contiguous().maximum({y})"),
]
SCANS = [
    *(WHOLE + ".cumsum({d})", AS_ANY + ".cumsum({d}, dtype=torch.int64)", WHOLE + ".sign().cumprod({d})"),
    *("{x}.cummax({d})[0]", "{x}.cummin({d})[1]", "({x} > 0).cumsum({d})", WHOLE + ".double().cumsum({d}) + 1"),
]
ORDERS = [
    *("{x}.sort({d})[0]", "{x}.sort(dim={d}, stable=True, descending={n} == 1)[1]", "{x}.argsort(stable=True)"),
    *("{x}.topk(" + FEW + ", {d}, {e} == 0)[0]", "{x}.kthvalue(" + FEW + ", {d})[0]"),
    # Along a broadcast dimension, eager reads past the memory.
    *("{x}.clone().median({d})[0]", "{x}.clone().nanmedian({d})[0]"),
    *("{x}.median()", "({x} > {k}).nonzero()", "{x}[{x} > {k}]"),
]
PRODUCTS = [
    *(FACTOR + " @ " + FACTOR + "[:{n} ** 3].mT", FACTOR + ".mT @ " + FACTOR),
    "torch._int_mm(" + SPREAD + ".reshape({x}.shape[{d}], -1)[:65, :65].to(torch.int8), "
    "torch.full([min({x}.numel() // {x}.shape[{d}], 65), {n} ** 3], -127, dtype=torch.int8))",
    "torch.conv2d(" + IMAGE + ", " + IMAGE + "[:, :, :{n}], None, 1, {n} - 1)",
]
OTHERS = [
    *("-{x}.bfloat16().contiguous()", "{x}.bfloat16() * {y}.bfloat16()"),
    *("torch.constant_pad_nd({x}, [{n}, {n} ** 2], 1)", "torch.cat([{x}[..., :{n}], {x} * 2], -1).roll({n}, -1)"),
    *(SPREAD + " // ({y}.abs().clamp(1, 9) > 2).long().add(2)", SPREAD + ".int().fmod({n} + 4)", "{x}.fmod(0.75)"),
    *("torch.rand_like({x}.float())", "torch.dropout({x}.float(), 0.5, True)", "torch.randint_like({x}, 2)"),
    "aten.special_airy_ai.default(" + WHOLE + ")",  # This runs in PyTorch.
]
WRITES = [
    *("{x}[:{n}] = {x}[-1].clone()", "{x}.index_fill_({d}, " + INDEX + ", {n})", "{x}.copy_({x}.flip({d}))"),
    *("{x}[{n}:-{n}] = {x}[2 * {n} :].maximum({x}[: -2 * {n}])", "{x}[..., 1:] = {x}[..., :-1].minimum({x}[..., 1:])"),
]
ROUNDED = [
    *(f"{{x}}.{name}()" for name in ("tan", "asin", "acos", "atan", "asinh", "acosh", "atanh")),
    *(f"{{x}}.{name}()" for name in ("erf", "erfc", "exp2", "log2", "log10")),
    # Eager's vector loops overflow on these two a little before its scalar ones do.
    *("{x}.float().clamp(-88, 88).sinh()", "{x}.double().clamp(-709, 709).cosh()"),
    *("{x}.atan2({y})", "{x}.hypot({y})", "{x}.double() ** 1.7", WHOLE + ".double().logcumsumexp({d})"),
    "torch.randn_like({x}.float())",
]

LOOPS = Menu(
    SIZES,
    most_elements=150_000,
    most_made=300_000,
    most_lines=9,
    exact=((VIEWS, 3), (KEYS, 3), (TURNS, 4), (SCANS, 4), (ORDERS, 6), (PRODUCTS, 4), (OTHERS, 2)),
    writes=(WRITES, 1),
    rounded=(ROUNDED, 3),
)
