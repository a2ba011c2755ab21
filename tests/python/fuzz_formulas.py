"""The textbook formula of each ATen op that the fuzzer's programs reach, in the arithmetic of fuzz_balls.

A formula takes the op's own arguments, with a ball for each floating-point tensor.
"""

import math

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from fuzz_balls import FUNCTION_UNITS, Ball, bilinear, choose, compared, drift, finite_size, linear

aten = torch.ops.aten
FORMULAS = {}

COPIES = """
    alias cat clone constant_pad_nd detach diagonal diagonal_backward embedding expand flip gather index index_select
    permute reflection_pad1d reflection_pad2d repeat replication_pad1d replication_pad2d reshape roll select
    select_backward select_scatter slice slice_backward slice_scatter squeeze stack t transpose tril unfold unsqueeze
    view _unsafe_view _to_copy
"""
SUMS = """
    cumsum embedding_dense_backward index_add index_put reflection_pad1d_backward reflection_pad2d_backward
    replication_pad1d_backward replication_pad2d_backward scatter_add sum unfold_backward
"""
COPIES, SUMS = set(COPIES.split()), set(SUMS.split())


def formula(*names):
    def register(function):
        FORMULAS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def of_floats(op, args, kwargs):
    """The op as a function of its floating-point tensors alone, and the balls that stand for them."""
    leaves, tree = tree_flatten((args, {name: x for name, x in kwargs.items() if name != "dtype"}))

    def function(*tensors):
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if isinstance(x, Ball) else x for x in leaves], tree)
        return op(*args, **kwargs)

    return function, [x for x in leaves if isinstance(x, Ball)]


def apply_formula(name, op, args, kwargs):
    if name not in COPIES and name not in SUMS:
        return FORMULAS[name](*args, **kwargs)
    function, operands = of_floats(aten.reshape.default if name.endswith("view") else op, args, kwargs)
    if name in SUMS:
        return linear(function, operands)
    return operands[0].like(function(*(x.value for x in operands)), function(*(x.spread() for x in operands)))


def as_ball(x, like):
    return like.like(x.double()) if torch.is_tensor(x) else like.lift(x)


def scaled(x, factor):
    return x if factor == 1 else x * factor


def plus(x, bias):
    return x if bias is None else x + bias


def reshaped(x, *shape):
    return x and x.moved(lambda t: t.reshape(shape))


def turned(x):
    return x.moved(lambda t: t.mT)


def reduced_dims(x, dims):
    return [dim % len(x.shape) for dim in dims] if dims else list(range(len(x.shape)))


def squeezed(x, dims, keepdim):
    return x if keepdim else x.moved(lambda t: t.squeeze(dims))


FORMULAS.update(
    add=lambda a, b, alpha=1: a + scaled(b, alpha),
    sub=lambda a, b, alpha=1: a - scaled(b, alpha),
    mul=lambda a, b: a * as_ball(b, a),
    div=lambda a, b: a / as_ball(b, a),
    copy=lambda x, source: source.moved(lambda t: t.expand(x.shape)),
    neg=Ball.__neg__,
    sqrt=Ball.sqrt,
    rsqrt=Ball.rsqrt,
    relu=lambda x: x.like(x.value.relu(), torch.where(x.value + x.radius < 0, 0, x.radius)),
    tanh=lambda x: x.through(torch.tanh, 1),
    sigmoid=lambda x: x.through(torch.sigmoid, 0.25),
    gelu=lambda x, approximate="none": x * (normal_share(x) * 0.5),
    threshold_backward=lambda g, x, threshold: choose(compared(torch.le, x, threshold), 0, g),
    tanh_backward=lambda g, y: g * (1 - y * y),
    sigmoid_backward=lambda g, y: g * (1 - y) * y,
    eq=lambda a, b: compared(torch.eq, a, b),
    logical_not=lambda x: x.like(1 - x.value, x.radius),
    any=lambda x, dim, keepdim=False: x.moved(lambda t: t.amax(dim, keepdim)),
    where=lambda condition, a, b: choose(condition if isinstance(condition, Ball) else as_ball(condition, a), a, b),
    masked_fill=lambda x, mask, value: choose(mask if isinstance(mask, Ball) else as_ball(mask, x), value, x),
    mm=Ball.__matmul__,
    bmm=Ball.__matmul__,
    mv=Ball.__matmul__,
    dot=Ball.__matmul__,
)


def normal_share(x):
    return (x * math.sqrt(0.5)).through(torch.erf, 2 / math.sqrt(math.pi)) + 1


@formula()
def gelu_backward(g, x, approximate="none"):
    return g * (normal_share(x) * 0.5 + x * (x * x * -0.5).exp() * (2 * math.pi) ** -0.5)


@formula("pow")
def whole_power(x, exponent):
    return {1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}[exponent]()


@formula()
def mean(x, dims=None, keepdim=False, dtype=None):
    dims = reduced_dims(x, dims)
    return squeezed(x.mean(dims), dims, keepdim)


@formula()
def scatter_reduce(x, dim, index, source, reduce, include_self=True):
    def total(a, b):
        return a.scatter_reduce(dim, index, b, "sum", include_self=include_self)

    if reduce in ("amax", "amin"):
        value = x.value.scatter_reduce(dim, index, source.value, reduce, include_self=include_self)
        return x.like(value, x.spread().scatter_reduce(dim, index, source.spread(), "amax"))
    sums = linear(total, [x, source])
    return sums if reduce == "sum" else sums / x.like(total(torch.ones_like(x.value), torch.ones_like(source.value)))


# Products


def with_start(product, start, terms):
    """A bias may be where the sum starts, and then each addition rounds it."""
    if start is None:
        return product
    return product + start.like(start.value, start.radius + finite_size(start.value) * drift(terms, start.precision))


@formula("addmm", "baddbmm", "addmv")
def added_product(start, a, b, beta=1, alpha=1):
    return with_start(scaled(a @ b, alpha), scaled(start, beta) if beta else None, a.shape[-1])


@formula()
def convolution(x, weight, bias, *settings):
    transposed, groups = settings[3], settings[5]
    terms = math.prod(weight.shape[2:]) * (weight.shape[0] // groups if transposed else weight.shape[1])
    product = bilinear(lambda a, b: aten.convolution(a, b, None, *settings), x, weight, terms)
    return with_start(product, reshaped(bias, -1, *[1] * (len(x.shape) - 2)), terms)


@formula()
def convolution_backward(g, x, weight, _bias_sizes, *rest):
    *settings, wanted = rest

    def of_image(g, weight):
        return aten.convolution_backward(g, x.value, weight, None, *settings, [True, False, False])[0]

    def of_filter(g, x):
        operands = (t.contiguous() for t in (g, x, weight.value))  # float64's kernel rejects some layouts.
        return aten.convolution_backward(*operands, None, *settings, [False, True, False])[1]

    def with_either_padding(ball):
        """Some of eager's kernels multiply a NaN or an infinity by the padding's zeros, and others skip them."""
        wild = [~(each.value + each.radius).isfinite() for each in (g, x)]
        if not any(each.any() for each in wild):
            return ball
        ones, marks = [each.new_ones(each.shape).double() for each in wild], [each.double() for each in wild]
        is_reached = of_filter(marks[0], ones[1]) + of_filter(ones[0], marks[1]) > 0
        infinite = [each.masked_fill(each > 0, math.inf) for each in marks]
        meets_padding = (of_filter(infinite[0], ones[1]) + of_filter(ones[0], infinite[1])).isnan()
        skipped = of_filter(g.value.masked_fill(wild[0], 0), x.value.masked_fill(wild[1], 0))
        value = torch.where(meets_padding & ~is_reached, skipped, ball.value)
        return ball.like(value, ball.spread().masked_fill(meets_padding, math.inf))

    pixels = max(math.prod(g.shape[2:]), math.prod(x.shape[2:]))
    return (
        bilinear(of_image, g, weight, math.prod(weight.shape[2:]) * g.shape[1] // settings[5]) if wanted[0] else None,
        with_either_padding(bilinear(of_filter, g, x, g.shape[0] * pixels)) if wanted[1] else None,
        reshaped(g.sum([0, *range(2, len(g.shape))]), -1) if wanted[2] else None,
    )


# Softmax and attention


def exponentials(x, dim):
    """The peak cancels, so its own error does not count. A row with nothing but -inf has zeros, and a total of 1."""
    peak = x.value.amax(dim, keepdim=True)
    is_empty = peak == -math.inf
    peak = x.like(peak.masked_fill(is_empty, 0))
    powers = (x - peak).exp()
    return powers, powers.sum([dim]) + x.like(is_empty.double()), peak


@formula()
def _safe_softmax(x, dim, dtype=None):
    powers, total, _ = exponentials(x, dim)
    return powers / total


@formula()
def _softmax(x, dim, half_to_float):
    shares = _safe_softmax(x, dim)
    return x.like(x.value.softmax(dim), shares.radius)


@formula()
def _log_softmax(x, dim, half_to_float):
    _, total, peak = exponentials(x, dim)
    return x.like(x.value.log_softmax(dim), (x - peak - total.log()).radius)


@formula()
def _softmax_backward_data(g, y, dim, dtype):
    return y * (g - (g * y).sum([dim]))


@formula()
def _log_softmax_backward_data(g, y, dim, dtype):
    return g - y.exp() * g.sum([dim])


class Attention:
    """A causal query does not read later keys and values at all, so it is no matter if they are not finite."""

    def __init__(self, query, key, value, is_causal, mask, scale):
        self.sharers = query.shape[1] // key.shape[1]
        self.key, self.value = (x.moved(lambda t: t.repeat_interleave(self.sharers, 1)) for x in (key, value))
        self.scale = query.shape[-1] ** -0.5 if scale is None else scale
        self.seen = torch.ones(query.shape[2], key.shape[2], dtype=torch.float64).tril() if is_causal else None
        self.scores = self.where_seen(plus(query @ turned(self.key) * self.scale, mask), -math.inf)

    def where_seen(self, x, otherwise):
        return x if self.seen is None else choose(x.like(self.seen), x, otherwise)

    def mix(self, weights, rows, by_key=False):
        weights = turned(weights) if by_key else weights
        if self.seen is None:
            return weights @ rows
        is_wild = ~(rows.value + rows.radius).isfinite()
        result = weights @ rows.moved(lambda t: t.masked_fill(is_wild, 0))
        is_spoilt = (self.seen.T if by_key else self.seen) @ is_wild.double() > 0
        if not is_spoilt.any():
            return result
        value = torch.where(is_spoilt, weights.value @ rows.value, result.value)
        return result.like(value, result.radius.masked_fill(is_spoilt, math.inf))

    def of_shared_heads(self, x):
        batch, _, *rest = x.shape
        return squeezed(reshaped(x, batch, -1, self.sharers, *rest).sum([2]), 2, False)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def attention(query, key, value, dropout=0.0, is_causal=False, attn_mask=None, scale=None):
    parts = Attention(query, key, value, is_causal, attn_mask, scale)
    powers, total, peak = exponentials(parts.scores, -1)
    return parts.mix(parts.where_seen(powers / total, 0), parts.value), squeezed(peak + total.log(), -1, False)


@formula("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(g, query, key, value, out, log_total, dropout, is_causal, attn_mask=None, scale=None):
    parts = Attention(query, key, value, is_causal, attn_mask, scale)
    weights = parts.where_seen((parts.scores - log_total.moved(lambda t: t[..., None])).exp(), 0)
    means = (g * out).sum([-1])
    of_scores = parts.where_seen(weights * (g @ turned(parts.value) - means) * parts.scale, 0)
    of_key, of_value = parts.mix(of_scores, query, by_key=True), parts.mix(weights, g, by_key=True)
    # A row that may be NaN reaches hidden keys too, as 0 * NaN. On some CPUs eager turns such a row into zeros.
    is_spoilt = ~(out.value + out.radius).isfinite().all((-2, -1), keepdim=True)
    of_key, of_value = (x.like(x.value, x.spread().masked_fill(is_spoilt, math.inf)) for x in (of_key, of_value))
    return parts.mix(of_scores, parts.key), parts.of_shared_heads(of_key), parts.of_shared_heads(of_value)


# Variance and the norms


def centre_of(x, dims):
    """The mean, with only the error that the elements' own radii and their distances from it can cause."""
    centre = x.value.mean(dims, keepdim=True)
    centre = centre + (x.value - centre).mean(dims, keepdim=True).nan_to_num(0, 0, 0)
    distances = (x.value - centre).abs() + x.radius
    count = math.prod(x.shape[dim] for dim in dims)
    radius = (distances * drift(count, x.precision) + x.radius).mean(dims, keepdim=True)
    return x.like(centre, radius), distances.amax(dims, keepdim=True), count


@formula()
def var_mean(x, dims=None, correction=None, keepdim=False):
    """Eager works in float64, so neither an offset nor the range of the squares costs it anything."""
    dims, wide = reduced_dims(x, dims), x.precision._replace(least=1e-300, most=math.inf)
    x = x.held_in(wide)
    centre, _, count = centre_of(x, dims)
    deviations = x - centre
    variance = (deviations * deviations).sum(dims) / max(count - (1 if correction is None else correction), 0)
    return squeezed(variance, dims, keepdim), squeezed(centre.rounded(FUNCTION_UNITS), dims, keepdim)


FORMULAS.update(
    var=lambda *args, **kwargs: var_mean(*args, **kwargs)[0],
    std=lambda *args, **kwargs: var_mean(*args, **kwargs)[0].sqrt(),
)


@formula()
def linalg_vector_norm(x, order=2, dims=None, keepdim=False, dtype=None):
    dims = reduced_dims(x, dims)
    return squeezed((x * x).sum(dims).sqrt(), dims, keepdim)


def moments(x, dims, eps):
    """As with Welford's method, the mean is off by a few units, but is never outside its row: a constant is its own."""
    centre, farthest, _ = centre_of(x, dims)
    slack = torch.minimum(centre.value.abs() * (FUNCTION_UNITS * x.precision.unit), farthest)
    centre = x.like(centre.value, centre.radius + slack)
    deviations = x - centre
    variance = (deviations * deviations).mean(dims)
    return centre, variance, (variance + eps).rsqrt()


def scaled_and_shifted(x, centre, inverse, weight, bias):
    """Eager's form for batches and groups."""
    scale = inverse if weight is None else inverse * weight
    return x * scale + plus(-(centre * scale), bias)


def norm_gradients(g, x, centre, inverse, weight, dims, shared, training=True):
    """Statistics are taken over `dims`, and the weight is the same along `shared`."""
    normal, weighted = (x - centre) * inverse, g if weight is None else g * weight
    if training:
        weighted = weighted - weighted.mean(dims) - normal * (weighted * normal).mean(dims)
    return weighted * inverse, reshaped((g * normal).sum(shared), -1), reshaped(g.sum(shared), -1)


@formula()
def native_layer_norm(x, shape, weight, bias, eps):
    centre, _, inverse = moments(x, list(range(-len(shape), 0)), eps)
    normal = (x - centre) * inverse
    return plus(normal if weight is None else normal * weight, bias), centre, inverse


@formula()
def native_layer_norm_backward(g, x, shape, centre, inverse, weight, bias, wanted):
    rows = [reshaped(each, -1, math.prod(shape)) for each in (g, x)]
    return norm_gradients(*rows, reshaped(centre, -1, 1), reshaped(inverse, -1, 1), reshaped(weight, -1), [1], [0])


@formula()
def native_group_norm(x, weight, bias, batch, channels, pixels, groups, eps):
    x = reshaped(x, batch, groups, -1, pixels)
    centre, _, inverse = moments(x, [2, 3], eps)
    weight, bias = (reshaped(each, groups, -1, 1) for each in (weight, bias))
    return scaled_and_shifted(x, centre, inverse, weight, bias), centre, inverse


@formula()
def native_group_norm_backward(g, x, centre, inverse, weight, batch, channels, pixels, groups, wanted):
    g, x, centre, inverse = (
        reshaped(each, batch, groups, -1, n)
        for each, n in zip((g, x, centre, inverse), (pixels, pixels, 1, 1), strict=True)
    )
    return norm_gradients(g, x, centre, inverse, reshaped(weight, groups, -1, 1), [2, 3], [0, 3])


def by_channel(x, *vectors):
    return reshaped(x, *x.shape[:2], -1), *(reshaped(each, -1, 1) for each in vectors)


@formula("native_batch_norm", "_native_batch_norm_legit_functional")
def batch_norm(x, weight, bias, old_mean, old_variance, training, momentum, eps):
    """The new running statistics follow the op's own results."""
    x, weight, bias, old_mean, old_variance = by_channel(x, weight, bias, old_mean, old_variance)
    if not training:
        return scaled_and_shifted(x, old_mean, (old_variance + eps).rsqrt(), weight, bias), None, None
    centre, variance, inverse = moments(x, [0, 2], eps)
    results, count = (scaled_and_shifted(x, centre, inverse, weight, bias), centre, inverse), x.shape[0] * x.shape[2]
    if old_mean is None:
        return results
    pairs = (old_mean, centre), (old_variance, variance * count / (count - 1))
    return *results, *(old * (1 - momentum) + new * momentum for old, new in pairs)


@formula()
def _native_batch_norm_legit(x, weight, bias, training, momentum, eps):
    return batch_norm(x, weight, bias, None, None, training, momentum, eps)


@formula()
def _native_batch_norm_legit_no_training(x, weight, bias, old_mean, old_variance, momentum, eps):
    return batch_norm(x, weight, bias, old_mean, old_variance, False, momentum, eps)


@formula()
def native_batch_norm_backward(g, x, weight, old_mean, old_variance, centre, inverse, training, eps, wanted):
    if not training:
        centre, inverse = old_mean, (old_variance + eps).rsqrt()
    return norm_gradients(*by_channel(g), *by_channel(x, centre, inverse, weight), [0, 2], [0, 2], training)
