"""Random programs around attention, convolution, products, norms and scatters, and deep chains of views.

Each is in the text form, which is also Python. A family writes its program once for each call, with the same choices
but for the free sizes and the data.
"""

import dataclasses
import math
import random

import torch
import torch.nn.functional as F

from fuzz_data import LAYOUTS, THEMES, Operand
from fuzz_programs import function_text

# The ops that a program names without a prefix.
FUNCTIONS = {name: getattr(F, name) for name in ("gelu", "linear", "pad", "scaled_dot_product_attention")}
DTYPES = [torch.float32] * 7 + [torch.bfloat16, torch.bfloat16, torch.float16, torch.float64]

FEW = [1, 2, 3]
NEAR_VECTORS = [4, 5, 7, 8, 9, 15, 16, 17]
EDGES = FEW * 2 + NEAR_VECTORS
WIDE = [31, 32, 33, 47, 48, 49, 63, 64, 65]
LONG = [127, 129, 255, 256, 257, 511, 512, 513, 600, 769, 1025]
VAST = [2049, 4095, 5000, 32769, 70001]
ANY = EDGES * 2 + WIDE


@dataclasses.dataclass(frozen=True)
class Call:
    seed: int
    layout_seed: int
    operands: tuple[Operand, ...]

    def __str__(self):
        return "; ".join(map(str, self.operands))

    def arguments(self):
        """Weights and state are the same in each call."""
        seeds = {"weight": self.layout_seed, "state": self.layout_seed}
        return [x.tensor(seeds.get(x.role, self.seed), self.layout_seed) for x in self.operands]


@dataclasses.dataclass(frozen=True)
class Layers:
    lines: tuple[str, ...]
    results: tuple[str, ...]
    calls: tuple[Call, ...]
    gradients: bool
    autocast: torch.dtype | None

    def text(self):
        body = [*self.lines, f"return ({''.join(f'{name}, ' for name in self.results)})"]
        return function_text("fuzzed", [x.name for x in self.calls[0].operands], body)


class Draft:
    def __init__(self, seed, size_seed, gradients, autocast):
        self.rng, self.size_rng = random.Random(seed), random.Random(size_seed)
        self.pick, self.gradients, self.autocast = self.rng.choice, gradients, autocast
        self.dtype = torch.float32 if autocast else self.pick(DTYPES)
        self.theme = self.pick(THEMES)
        self.operands, self.lines, self.results = [], [], ["y"]

    def chance(self, share):
        return self.rng.random() < share

    def fixed(self, most, *pools):
        """A size from each pool, with a product of about `most` or less. The program's text may name these."""
        return draw_sizes(self.rng, most, pools)

    def free(self, most, *pools):
        """Sizes that may change between calls."""
        return draw_sizes(self.size_rng, most, pools)

    def add(self, shape, kind, dtype=None, role="input", layout=None, bound=0):
        name, layout = f"a{len(self.operands)}", layout or self.pick(LAYOUTS)
        self.operands.append(Operand(name, dtype or self.dtype, tuple(shape), kind, layout, role, bound))
        return name

    def input(self, *shape, layout=None):
        return self.add(shape, self.theme if self.chance(0.75) else "normal", layout=layout)

    def weight(self, *shape, finite=False):
        overflows = self.autocast == torch.float16 and self.theme in ("huge", "spiked", "offset")
        is_themed = self.chance(0.3) and not (finite and (self.theme == "not finite" or overflows))
        layout = self.pick(["dense"] * 4 + ["turned", "channels last"])
        return self.add(shape, self.theme if is_themed else "normal", role="weight", layout=layout)

    def optional_weight(self, *shape):
        return self.weight(*shape) if self.chance(0.6) else None

    def indices(self, bound, *shape):
        return self.add(shape, "indices", torch.int64, "fixed", bound=bound)

    def mask(self, *shape):
        return self.add(shape, "mask", torch.bool, "fixed")

    def computed(self, name):
        """The operand, or something to fuse in front of the op that reads it."""
        return self.pick([name] * 9 + [f"{name}.relu()", f"({name} * 0.5)", f"({name} + 1)"])

    def let(self, value, name="y"):
        self.lines.append(f"{name} = {value}")


def draw_sizes(rng, most, pools):
    sizes = [rng.choice(pool) for pool in pools]
    while math.prod(sizes) > most and (over := [k for k, pool in enumerate(pools) if sizes[k] > min(pool)]):
        k = rng.choice(over)
        sizes[k] = rng.choice([n for n in pools[k] if n < sizes[k]])
    return sizes


def epilogue(d, shape):
    """What a kernel may take in after its main op."""
    for _ in range(d.pick([0, 0, 0, 1, 1, 2])):
        dim = d.rng.randrange(max(len(shape), 1))
        along = [n if k == dim else 1 for k, n in enumerate(shape)]
        match d.pick(["activation", "activation", "shift", "scale", "residual", "mask", "copy"]):
            case "activation":
                d.let(d.pick(["y.relu()", "y.relu()", "y.tanh()", "y.sigmoid()", "gelu(y)"]))
            case "shift":
                d.let(f"y + {d.input(*along)}")
            case "scale":
                d.let(f"y * {d.input(*along)}")
            case "residual":
                d.let(f"y + {d.input(*shape)}")
            case "mask":
                d.let(f"y.masked_fill({d.mask(*along)}, 0.0)")
            case "copy" if "z" not in d.results:
                d.let("y * 2", "z")
                d.results.append("z")
    if shape and d.chance(0.15):
        dim = d.rng.randrange(len(shape))
        d.let(d.pick([f"y.transpose({dim}, -1).contiguous()", f"y.sum({dim})", f"y.mean({dim})", "y.float()"]))


def attention(d):
    sharers = d.pick([1] * 6 + [2, 3])
    has_blocks = d.chance(0.02)  # Eager takes 512 queries or keys at a time.
    key_heads, width = d.fixed(4 if has_blocks else 130 // sharers, FEW * 6 + EDGES, ANY)
    heads, is_long, is_square = key_heads * sharers, d.chance(0.2), d.chance(0.3)
    batch, queries, keys = d.free(8000 // heads, FEW, ANY + NEAR_VECTORS * 2, LONG if is_long else ANY)
    if has_blocks:
        batch, queries, keys = 1, *d.free(620_000 // heads, LONG[-5:], LONG[-4:])
    elif is_square and not is_long:
        keys = queries
    value_width = d.pick(EDGES) if d.chance(0.1) else width
    layout = d.pick(["dense", "dense", "by place", "by place", None])

    def operand(heads, places, width):
        if layout == "by place":
            return f"{d.input(batch, places, heads, width, layout='dense')}.transpose(1, 2)"
        return d.input(batch, heads, places, width, layout=layout)

    q, k, v = operand(heads, queries, width), operand(key_heads, keys, width), operand(key_heads, keys, value_width)
    masking = d.pick(["none", "causal", "causal", "mask", "bias"])
    mask = None
    if masking in ("mask", "bias"):
        shape = d.pick([(queries, keys), (batch, 1, 1, keys), (batch, 1, queries, keys), (1, heads, queries, keys)])
        mask = d.mask(*shape) if masking == "mask" else d.add(shape, "bias", role="fixed")
    if sharers == 1 and d.chance(0.2):
        d.let(f"{q} @ {k}.mT * {width**-0.5:.3}")
        if masking == "causal":
            d.let("y.masked_fill(~torch.ones(y.shape[2:], dtype=torch.bool).tril(), -1e4)")
        elif mask:
            d.let(f"y.masked_fill(~{mask}, -1e4)" if masking == "mask" else f"y + {mask}")
        d.let(f"y.softmax(-1) @ {v}")
    else:
        options = f"is_causal={masking == 'causal'}, scale={d.pick([None, None, 0.3, 1.0])}, enable_gqa={sharers > 1}"
        d.let(f"scaled_dot_product_attention({q}, {k}, {v}, {mask}, {options})")
    epilogue(d, [batch, heads, queries, value_width])


def convolution(d):
    form = d.pick(["any", "any", "any", "grouped", "depthwise", "transposed", "wide", "wide"])
    d.theme = d.pick([d.theme, d.theme, "sparse", "spiked"])  # These show what leaks from one window to the next.
    dims = 2 if form == "wide" else d.pick([1, 2, 2, 2, 3])
    if form == "wide":  # A layer from the middle of an image model.
        taps, stride, dilation = [d.pick([3] * 5 + [1])] * 2, [d.pick([1] * 5 + [2])] * 2, [1, 1]
        groups, (inputs, outputs) = 1, d.fixed(3200, *[[47, 48, 48, 49, 49, 63, 64, 65]] * 2)
    else:
        taps = d.fixed(49, *[[1, 2, 3, 3, 3, 4, 5, 7]] * dims)
        stride, dilation = ([d.pick(pool) for _ in range(dims)] for pool in ([1, 1, 1, 2, 2, 3], [1, 1, 1, 1, 2, 3]))
        groups = d.pick({"grouped": [2, 3, 4], "depthwise": ANY, "transposed": [1, 1, 2, 3]}.get(form, [1]))
        inputs, outputs = (1, d.pick([1, 1, 2])) if form == "depthwise" else d.fixed(300 // groups, ANY, ANY)
    padding = [d.pick([0, n // 2, n // 2, n - 1]) for n in taps]
    most = min(1_000_000 // (groups * inputs * outputs * math.prod(taps)), 10_000 // (groups * max(inputs, outputs)))
    pool = [15, 16, 17] if form == "wide" else ANY
    batch, *places = d.free(480 if form == "wide" else most // math.prod(stride), FEW, *[pool] * dims)
    spans = [step * (n - 1) + 1 - 2 * side for step, n, side in zip(dilation, taps, padding, strict=True)]
    places = [max(n, span, 2 - span) for n, span in zip(places, spans, strict=True)]
    x, bias = d.computed(d.input(batch, groups * inputs, *places)), d.optional_weight(groups * outputs)
    # Whether the padding's zeros are multiplied by the weights depends on which of its kernels eager picks.
    if form == "transposed":
        weight, extra = d.weight(groups * inputs, outputs, *taps, finite=True), [d.rng.randrange(n) for n in stride]
        d.let(f"torch.conv_transpose{dims}d({x}, {weight}, {bias}, {stride}, {padding}, {extra}, {groups}, {dilation})")
        places = [
            (n - 1) * step + span + more for n, step, span, more in zip(places, stride, spans, extra, strict=True)
        ]
    else:
        weight = d.weight(groups * outputs, inputs, *taps, finite=True)
        d.let(f"torch.conv{dims}d({x}, {weight}, {bias}, {stride}, {padding}, {dilation}, {groups})")
        places = [(n - span) // step + 1 for n, step, span in zip(places, stride, spans, strict=True)]
    if d.chance(0.15):
        batch_norm(d, "y", groups * outputs, training=False)
    epilogue(d, [batch, groups * outputs, *places])


def block(d):
    """An inverted residual: a convolution that widens, a depthwise one, perhaps a gate, and one that narrows."""
    d.theme = d.pick([d.theme, d.theme, "sparse", "spiked"])
    has_bands = d.chance(0.06)
    narrow, wide = d.fixed(60 if has_bands else 4000, EDGES + WIDE[:3], [*ANY[1:], 96, 128])
    batch, *places = d.free(12_000 // max(narrow, wide), [1] * 4 + FEW, ANY, ANY)
    if has_bands:
        batch, places = 1, [d.pick(WIDE[3:] + LONG[:1]), d.pick(LONG[:3])]
    x = d.computed(d.input(batch, narrow, *places))

    def convolve(source, inputs, outputs, taps, groups=1):
        stride, dilation = d.pick([1, 1, 2]) if taps > 1 else 1, d.pick([1] * 5 + [2])
        padding = dilation * (taps // 2) + d.pick([0, 0, 0, 1]) * (taps > 1)
        weight, bias = d.weight(outputs, inputs // groups, taps, taps, finite=True), d.optional_weight(outputs)
        d.let(f"torch.conv2d({source}, {weight}, {bias}, {stride}, {padding}, {dilation}, {groups})")
        places[:] = [(n + 2 * padding - dilation * (taps - 1) - 1) // stride + 1 for n in places]

    for source, inputs, taps, groups in ((x, narrow, d.pick([1, 1, 1, 3]), 1), ("y", wide, d.pick([2, 3, 3, 5]), wide)):
        convolve(source, inputs, wide, taps, groups)
        if d.chance(0.5):
            batch_norm(d, "y", wide, training=False)
        d.let(d.pick(["y", "y.relu()", "y.relu()", "y * y.sigmoid()"]))
    if d.chance(0.4):
        d.let("y * y.mean([2, 3], True).sigmoid()")
    convolve("y", wide, narrow, 1)
    epilogue(d, [batch, narrow, *places])


def product(d):
    form = d.pick(["mm", "linear", "linear", "layers", "batched", "einsum", "addmm", "vector", "dot"])
    if form == "dot":
        (depth,) = d.free(math.inf, EDGES + LONG + VAST)
        d.let(f"{d.computed(d.input(depth))} @ {d.input(depth)}")
        return epilogue(d, [])
    if form == "mm" and d.chance(0.1):  # So deep that threads share the depth.
        depth, (rows, columns) = d.pick([24_000, 32_768, 40_001]), d.fixed(300, *[[1, 2, 3, 9, 12, 17]] * 2)
        d.let(f"{d.weight(depth, rows)}.mT @ {d.weight(depth, columns)} + {d.input(columns)}")
        return epilogue(d, [rows, columns])
    if form == "linear" and d.chance(0.02):  # Large on each side, which has other blocks.
        rows, depth, columns = d.fixed(70_000_000, LONG[4:6], LONG + VAST[:1], LONG[4:6])
        d.let(f"linear({d.input(rows, depth)}, {d.weight(columns, depth)})")
        return epilogue(d, [rows, columns])
    depths = VAST[3:] if d.chance(0.03) else ANY + LONG + VAST[:2]
    depth, columns = d.fixed(max(30_000, 3 * depths[0]), depths, ANY + LONG[:4])
    batch, rows = d.free(
        min(400_000 // (depth * columns), max(20_000 // max(depth, columns), 2)), FEW + EDGES, ANY + LONG[:3]
    )
    shape = [batch, rows, columns] if form in ("linear", "layers", "batched", "einsum") else [rows, columns]
    x = d.computed(d.input(*shape[:-1], depth))
    match form:
        case "mm":
            d.let(f"{x} @ {d.weight(depth, columns)}")
        case "linear" | "layers":
            d.let(f"linear({x}, {d.weight(columns, depth)}, {d.optional_weight(columns)})")
        case "batched":
            d.let(f"{x} @ {d.input(*d.pick([[batch], [1], []]), depth, columns)}")
        case "einsum":
            d.let(f"torch.einsum('bik,bjk->bij', [{x}, {d.input(batch, columns, depth)}])")
        case "addmm":
            start = d.input(*d.pick([shape, [columns], [rows, 1]]))
            scales = f"beta={d.pick([1, 0, 0.5])}, alpha={d.pick([1, -2])}"
            d.let(f"torch.addmm({start}, {x}, {d.weight(depth, columns)}, {scales})")
        case "vector":
            d.let(f"{x} @ {d.weight(depth)}")
            shape = [rows]
    if form == "layers":
        shape[-1] = d.pick(EDGES)
        d.let(f"linear({d.pick(['y.relu()', 'gelu(y)', 'y.softmax(-1)'])}, {d.weight(shape[-1], columns)})")
    return epilogue(d, shape)


def batch_norm(d, x, channels, training):
    affine = f"{d.optional_weight(channels)}, {d.optional_weight(channels)}"
    running = "None, None"
    if not training or d.chance(0.5):
        running = ", ".join(d.add([channels], kind, role="state", layout="dense") for kind in ("normal", "positive"))
    d.let(f"torch.batch_norm({x}, {affine}, {running}, {training}, 0.1, 1e-05, False)")


def norm(d):
    form = d.pick(["layer", "layer", "rms", "group", "batch", "variance", "variance", "softmax", "sum"])
    eps = d.pick([1e-5, 1e-5, 1e-12])
    if form in ("layer", "rms"):
        row = d.fixed(2100, *d.pick([[ANY + LONG + VAST[:1]]] * 3 + [[EDGES, EDGES]]))
        shape = d.free(12_000 // math.prod(row), *[ANY] * d.pick([1, 1, 2])) + row
        affine = ", ".join(str(d.optional_weight(*row)) for _ in range(2 if form == "layer" else 1))
        d.let(f"torch.{form}_norm({d.computed(d.input(*shape))}, {row}, {affine}, {eps})")
    elif form in ("group", "batch"):
        groups, width = d.fixed(70, EDGES, EDGES)
        channels = groups * width
        batch, *places = d.free(12_000 // channels, EDGES[4:], *[ANY + LONG[:2]] * d.pick([0, 1, 2, 2]))
        shape = [batch, channels, *places]
        x = d.computed(d.input(*shape))
        if form == "batch":
            batch_norm(d, x, channels, training=d.chance(0.75))
        else:
            affine = f"{d.weight(channels)}, {d.weight(channels)}" if d.chance(0.6) else "None, None"
            d.let(f"torch.group_norm({x}, {groups}, {affine}, {eps})")
    else:
        rank = d.pick([1, 2, 2, 3])
        dim = d.rng.randrange(rank)
        shape = d.free(20_000, *(ANY + LONG + VAST[:3] if k == dim else ANY for k in range(rank)))
        x = d.computed(d.input(*shape))
        if form == "softmax":
            d.let(f"{x}.{d.pick(['softmax', 'log_softmax'])}({dim})")
            return epilogue(d, shape)
        dims = sorted({dim, d.pick([dim, dim, 0, rank - 1])})
        if form == "sum":
            d.let(f"{x}.{d.pick(['sum', 'mean'])}({dims}, True)")
        elif d.chance(0.2):
            d.let(f"torch.var_mean({x}, {dims}, correction=0, keepdim=True)", "y, centre")
            d.results.append("centre")
        else:
            d.let(f"{x}.{d.pick(['var', 'std'])}({dims}, correction={d.pick([0, 1])}, keepdim=True)")
        shape = [1 if k in dims else n for k, n in enumerate(shape)]
    return epilogue(d, shape)


def scatter(d):
    if d.dtype == torch.float32 and not d.autocast and d.chance(0.3):
        d.dtype = d.pick([torch.bfloat16, torch.float16])
    rows, width = d.fixed(600, ANY, ANY)
    (updates,) = d.free(30_000 // width, ANY + LONG + VAST[:3])
    dim, form = d.pick([0, 0, 1]), d.pick(["index_add", "scatter_add", "scatter_reduce", "index_put", "lookup"])

    def oriented(length):
        return [length, width] if dim == 0 or form in ("index_put", "lookup") else [width, length]

    shape = oriented(rows)
    if form == "lookup":  # Its gradient is the scatter.
        table, index = d.weight(*shape), d.indices(rows, updates)
        d.let(d.pick([f"torch.embedding({table}, {index})", f"{table}.index_select(0, {index})", f"{table}[{index}]"]))
        return epilogue(d, oriented(updates))
    source = d.computed(d.input(*oriented(updates)))
    target = d.pick([d.input(*shape), f"{source}.new_zeros({shape})"])
    if form == "index_add":
        d.let(f"{target}.index_add({dim}, {d.indices(rows, updates)}, {source})")
    elif form == "index_put":
        d.let(f"{target}.index_put([{d.indices(rows, updates)}], {source}, True)")
    else:
        if d.chance(0.5):
            index = d.indices(rows, *oriented(updates))
        else:
            index = f"{d.indices(rows, updates)}.unsqueeze({1 - dim}).expand({source}.shape)"
        how = "sum" if d.gradients else d.pick(["sum", "mean", "amax", "amin"])
        rest = f", '{how}', include_self={d.gradients or d.chance(0.5)}" if form == "scatter_reduce" else ""
        d.let(f"{target}.{form}({dim}, {index}, {source}{rest})")
    return epilogue(d, shape)


# Each keeps three dimensions, whatever their sizes. {d} and {e} are dimensions, and {n} and {m} are 1, 2 or 3.
MOVES = [
    *("y.transpose({d}, {e})", "y.permute(2, 0, 1)", "y.flip({d})", "y.roll({n}, {d})", "y.roll({n} + {m})"),
    *("y.transpose({d}, {e}).reshape(y.shape)", "y.reshape(y.shape[{d}], -1).t().reshape(y.shape)"),
    *("y.reshape(y.shape[2], y.shape[0], -1)", "y.flatten(1).flip(1).reshape(y.shape)", "y[:, y.shape[1] // 5 :]"),
    *("pad(y, [{n}, {m}])", "pad(y, [{n}, 0, 0, {m}], 'replicate')", "pad(y, [1, 0], 'replicate')[..., :-1]"),
    "pad(y, [min({n}, y.shape[2] - 1), 0, 0, min({m}, y.shape[1] - 1)], 'reflect')",
    *("torch.cat([y[..., 1::2], y[..., ::2]], 2)", "torch.cat([y[:, -1:], y], 1)", "y.repeat(1, 1, 2)[..., 1::2]"),
    *("torch.stack([y, y.flip({d})], 3).flatten(2)[..., : y.shape[2] + 1]", "y.tril({n})", "y * 1.01", "y + 1"),
    "y[..., None].expand(y.shape + (y.shape[2],)).diagonal(0, 2, 3)",
]


def views(d):
    """A few moves, over and over: that is what makes an index expression grow."""
    d.let(d.input(*d.free(400, EDGES, ANY, ANY)))
    moves = d.rng.sample(MOVES, d.pick([1, 2, 2, 3, 8]))
    for _ in range(d.pick([2, 3, 5, 8] if d.gradients else [3, 5, 8, 12, 16, 32])):
        first, second = d.rng.sample(range(3), 2)
        d.let(d.pick(moves).format(d=first, e=second, n=d.pick(FEW), m=d.pick(FEW)))
    d.let(d.pick(["y * 2", "y.clone()", "y.sum(1)"]))


FAMILIES = {family.__name__: family for family in (attention, convolution, block, product, norm, scatter, views)}


def random_layers(family, seed, gradients=False, autocast=None, resized=False):
    """With `resized`, a second call has other sizes."""
    calls = []
    for number in range(1 + resized):
        draft = Draft(f"{family} {seed}", f"{family} {seed} {number}", gradients, autocast)
        FAMILIES[family](draft)
        calls.append(Call(2 * seed + number, seed, tuple(draft.operands)))
    return Layers(tuple(draft.lines), tuple(draft.results), tuple(calls), gradients, autocast)
