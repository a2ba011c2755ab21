"""Random programs in the text form, which is also Python, and random arguments for them.

A value that later lines use must come out the same whatever the order of additions, and whichever zero a tie picks.
"""

import dataclasses
import math
import random
import warnings

import torch

DTYPES = ["float32"] * 4 + [
    "float64",
    "float16",
    "bfloat16",
    "int64",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 70]
LAYOUTS = ["dense", "dense", "permuted", "gaps", "expanded"]

# {x} and {y} are tensors, {d} and {e} dimensions of x, {n} a small int, {k} a number and {t} a dtype.
WHOLE = "({x}.float().nan_to_num(0.0, 0.0, 0.0).clamp(-3, 3) * 2).round()"
INDEX = "{y}.float().nan_to_num(0.0, 0.0, 0.0).clamp(0, 99).long().reshape(-1)[:5] % {x}.shape[{d}]"
# Rows of small whole numbers; as many indices of those rows as y has elements, up to 40; and where runs of them begin.
ROWS = WHOLE + ".reshape({x}.shape[0], -1)"
IDS = "({y}.float().nan_to_num(0.0, 0.0, 0.0).clamp(0, 99).long().reshape(-1)[:40] % {x}.shape[0])"
STARTS = "(torch.arange({n} + {d} + 1, device={x}.device) ** ({e} + 1) * {n}).clamp(max=" + IDS + ".numel())"
# An image with 1, 2, 3 or 18 channels, and places in it and around it that lie on the lines between pixels.
IMAGE = ROWS + ".double()[None, None].repeat(1, {n} * (1 + {n} // 3 * {d} % 2 * 5), 1, 1)"
GRID = "({y}.double().nan_to_num(0.0, 0.0, 0.0).clamp(-9, 9) * 4).round().reshape(1, 1, -1, 1).repeat(1, 2, 1, 2) / 8"
# It is far from singular, and its rows need swapping.
SQUARE = "(" + ROWS + "[:{n}, :{n}].double() + torch.eye({n}, device={x}.device).flip(0) * 20)"
VIEWS = [
    *("{x}.transpose({d}, {e})", "{x}.unsqueeze({d})", "{x}.squeeze({d})", "{x}.select({d}, -1)", "{x}.detach()"),
    *("{x}[{n}:]", "{x}[..., :-{n}]", "{x}[::{n}]", "{x}[..., 1::2]", "{x}[None, ..., 0]", "{x}.chunk(2, {d})[-1]"),
    *("{x}.reshape(-1)", "{x}.flatten({d})", "{x}.reshape({n}, -1)", "{x}.contiguous()", "{x}.diagonal({n} - 2)"),
    *("{x}[None].expand(({n},) + {x}.shape)", "{x}.unfold({d}, {n}, {n})", "{x}.to({x}.dtype)"),
]
PURE = [
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} * {k}", "{k} - {x}", "{x} / ({y}.abs() + 2)", "-{x}", "{x}.abs()"),
    *("{x} < {y}", "{x} == {y}", "{x} >= {k}", "{x} & {y}", "~{x}", "{x}.isnan()", "{x}.relu()", "{x}.floor()"),
    *("{x}.long() // {n}", "{x}.int() % -{n}", "{x}.maximum({y})", "{x}.clamp(0, {n})", "{x}.clone()", "{x}.bool()"),
    *("torch.where({x} > 0, {x}, {y})", "{x}.masked_fill({y} > 0, {n})", WHOLE + ".abs().to(torch.{t})"),
    *("{x}.amax({d})", "{x}.amin({d}, True)", "{x}.argmax({d})", "{x}.min({d})[1]", "{x}.any({d})", "{x}.max()"),
    *(WHOLE + ".sum({d})", WHOLE + ".sum({d}, True) + {x}", WHOLE + ".sum()", WHOLE + ".cumsum({d})"),
    *(WHOLE + " @ " + WHOLE + ".mT", "{x}.cummax({d})[1]", "{x}.sort(dim={d}, stable=True)[1]"),
    *("torch.cat([{x}, {y}], {d})", "torch.stack([{x}, {x} * 2, {x}], {d})", "{x}.flip({d})", "{x}.roll({n}, {d})"),
    *("torch.constant_pad_nd({x}, [{n}, -1], 1)", "{x}.tril()", "{x}.repeat([2] + [1] * {x}.ndim)"),
    *("{x}.index_select({d}, " + INDEX + ")", "{x}[{x} > 0]", "{x}.nonzero()", "{x} + {y}.count_nonzero().item()"),
    *("torch.max_pool1d({x}.float(), {n}, 1, {n} // 2)", "torch.max_pool2d({x}.double(), [2, {n}])"),
    *("torch.arange({x}.shape[{d}], device={x}.device)", "torch.full_like({x}, {n})"),
    "torch.zeros({x}.shape, dtype=torch.{t}, device={x}.device)",
    *(
        "torch.stack([{x}, {x} * 2], -1)",
        "torch.stack([{x}, {x} * 2, {x}.flip({d}), {x}], -1)",
        "{x}[..., ::2] + {x}[..., 1::2]",
    ),
    "{x} * 2 if {y}.any() else {x}",
    "torch.embedding_bag(" + ROWS + ", " + IDS + ", " + STARTS + ", False, {n} - 1)[0]",
    "torch.embedding_bag(" + ROWS + ", " + IDS + ", " + STARTS + ", False, {n} - 1, False, None, True, 0)[0]",
    *(WHOLE + ".histc({n} + {d})", IDS + ".bincount()", WHOLE + ".mode({d})[1]", "{x}.nextafter({y})"),
    *("torch.cdist(" + ROWS + ", " + ROWS + ".flip(0), 1)", "torch.pdist(" + ROWS + ", 1)"),
    "torch.grid_sampler(" + IMAGE + ", " + GRID + ", 1, {n} - 1, {e} == 0)",
]
# A source is always a new tensor: where it overlaps the destination, eager's result depends on its loop order.
WRITES = [
    *("{x}.add_({y} * 1)", "{x}.mul_({n})", "{x}.neg_()", "{x}.copy_({x}.flip({d}))", "{x}.zero_()", "{x} -= {k}"),
    *("{x}[{n}:] = {x}[:-{n}].clone()", "{x}[..., 0] = {n}", "{x}[::2] *= 2", "{x}.masked_fill_({y} > 0, {n})"),
    *("{x}[{x} < 0] = {n}", "{x}.index_fill_({d}, " + INDEX + ", {n})", "{x}.add_({x}.amax({d}, True))"),
    *("{x}.clamp_(max={n})", "{x}.unsqueeze_({d})", "{x}.transpose_({d}, {e})"),
]
# Only returned, and compared with a tolerance.
ROUNDED = [
    *("{x}.double().softmax({d})", "{x}.double().tanh()", "({x}.double() * 0.1).exp()", WHOLE + ".double().var({d})"),
    *(WHOLE + ".mean({d})", WHOLE + ".log_softmax({d})", "torch.layer_norm(" + WHOLE + ".double(), {x}.shape[-1:])"),
    "torch.grid_sampler(" + IMAGE + ", " + GRID + ", {e} % 2 * 2, {n} - 1, {d} == 0)",
    *("torch.inverse(" + SQUARE + ")", "torch.det(" + SQUARE + ")", "torch.cdist(" + ROWS + ", " + ROWS + ")"),
    *("({x}.double() + 0).digamma()", "({x}.double() / 3).erfinv()", "{x}.double().i0()"),
    "torch.where({x} > 0, ({x}.double().abs() ** 1.3).erf(), {y}.double())",
]


@dataclasses.dataclass(frozen=True)
class Menu:
    """What a family's programs are made of. Each list of forms comes with its share of the lines."""

    sizes: list[int]
    most_elements: int  # Of an input.
    most_made: int
    most_lines: int
    exact: tuple[tuple[list[str], int], ...]
    writes: tuple[list[str], int]
    rounded: tuple[list[str], int]


MIXED = Menu(SIZES, 20000, 50000, 24, ((VIEWS, 5), (PURE, 10)), (WRITES, 5), (ROUNDED, 1))


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: str
    dims: tuple[int, ...]  # Which of the call's sizes.
    layout: str
    shares: bool = False  # Whether it is a view of the input before it.


@dataclasses.dataclass(frozen=True)
class Call:
    seed: int
    sizes: tuple[int, ...]
    inputs: tuple[Input, ...]
    number: int | float

    def arguments(self):
        rng, made = random.Random(self.seed), []
        for spec in self.inputs:
            if spec.shares and made and made[-1].ndim:
                made.append(rng.choice([made[-1], made[-1][1:], made[-1].transpose(0, -1), made[-1][..., ::2]]))
            else:
                made.append(random_tensor(rng, [self.sizes[dim] for dim in spec.dims], spec))
        return [*made, self.number]


@dataclasses.dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]
    results: tuple[str, ...]
    calls: tuple[Call, ...]

    def text(self):
        parameters = [f"a{i}" for i in range(len(self.calls[0].inputs))]
        body = [*self.lines, f"return ({''.join(f'{name}, ' for name in self.results)})"]
        return function_text("fuzzed", [*parameters, "k"], body)


def function_text(name, parameters, lines):
    return f"def {name}({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)


def random_tensor(rng, sizes, spec):
    order = rng.sample(range(len(sizes)), len(sizes)) if spec.layout != "dense" else list(range(len(sizes)))
    stored = [sizes[dim] * 2 + 1 if spec.layout == "gaps" else sizes[dim] for dim in order]
    generator, dtype = torch.Generator().manual_seed(rng.getrandbits(32)), getattr(torch, spec.dtype)
    values = torch.randint(-12, 13, stored, generator=generator)
    if dtype.is_floating_point:
        values = values / 4
        for special in rng.choice([[], [math.nan], [math.inf, -math.inf, -0.0]]):
            values[torch.rand(stored, generator=generator) < 0.04] = special
    tensor = values > 0 if dtype == torch.bool else values.to(dtype)
    if spec.layout == "gaps":
        tensor = tensor[tuple(slice(1, None, 2) for _ in stored)]
    if spec.layout == "expanded" and stored:
        tensor = tensor[:1].expand(stored)
    return tensor.permute([order.index(dim) for dim in range(len(sizes))]).detach()


def random_input(rng, dims):
    return Input(rng.choice(DTYPES), dims, rng.choice(LAYOUTS), rng.random() < 0.1)


def random_calls(rng, menu):
    """The calls after the first fail its guards: each changes the sizes, the number, or something about one input."""

    def sizes():
        while math.prod(drawn := [rng.choice(menu.sizes) for _ in range(4)]) > menu.most_elements:
            pass
        return tuple(drawn)

    dims = tuple(rng.sample(range(4), rng.choice([0, 1, 2, 2, 3, 3, 4])))
    inputs = [random_input(rng, dims[rng.choice([0, 0, 0, 1, 4]) :]) for _ in range(rng.randint(1, 3))]
    calls = [Call(rng.getrandbits(32), sizes(), tuple(inputs), rng.choice([2, 0.5, -3, 1]))]
    for _ in range(4):
        place = rng.randrange(len(inputs))
        changed = [*inputs[:place], random_input(rng, inputs[place].dims), *inputs[place + 1 :]]
        number = rng.choice([3, -1.5, 0, 0.25])
        change = rng.choice([{"sizes": sizes()}, {"sizes": sizes()}, {"number": number}, {"inputs": tuple(changed)}])
        calls.append(dataclasses.replace(calls[-1], seed=rng.getrandbits(32), **change))
    return tuple(calls)


def random_program(seed, menu=MIXED):
    rng = random.Random(seed)
    calls = random_calls(rng, menu)
    *tensors, number = calls[0].arguments()
    usable, rounded, lines = [f"a{i}" for i in range(len(tensors))], [], []
    scope = {"torch": torch, "aten": torch.ops.aten, "k": number, **dict(zip(usable, tensors, strict=True))}
    for attempt in range(rng.randint(3, menu.most_lines)):
        (family,) = rng.choices(*zip(*menu.exact, menu.writes, menu.rounded, strict=True))
        is_write, is_rounded = family is menu.writes[0], family is menu.rounded[0]
        x, y = rng.choice(usable[-3:] + usable), rng.choice(usable)
        d, e = (rng.randrange(max(scope[x].ndim, 1)) for _ in "de")
        form = rng.choice(family)
        # A float that an integer cannot hold converts to whatever the CPU likes.
        if scope[x].is_floating_point() and form.startswith(("{x}.long()", "{x}.int()")):
            continue
        line = form.format(x=x, y=y, d=d, e=e, n=rng.randint(1, 3), k=rng.choice(["k", 2, 1.5]), t=rng.choice(DTYPES))
        name = f"{'r' if is_rounded else 'v'}{attempt}"
        line = line if is_write else f"{name} = {line}"
        try:
            with warnings.catch_warnings(action="error"):
                exec(line, scope)
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError, UserWarning):
            continue
        if is_write or scope[name].numel() <= menu.most_made:
            lines.append(line)
            if not is_write:
                (rounded if is_rounded else usable).append(name)
    results = {usable[-1], *rng.sample(usable, min(len(usable), rng.randint(0, 3))), *rounded}
    return Program(tuple(lines), tuple(sorted(results)), calls)
