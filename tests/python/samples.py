"""Compares Tiercel with eager on PyTorch's own inputs for each op (OpInfo), in these ways:

ops       each native op that a reference input comes to, alone; and the same for the op's in-place form
backward  the same, for the ops of a sample's gradient
graph     a reference input's whole call, handed to the backend as a graph
compile   a sample's whole call through torch.compile, with its gradients
jit       a reference input's whole call through tiercel.jit, and that of its method and its in-place form
errors    each error input, op by op and as a graph; and op by op, a sample in each dtype that the op rejects
special   only if it is asked for: op by op, with NaN, infinities and zeros planted in a reference input
"""

import math
import sys
from functools import cache, partial

import torch
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils._pytree import tree_map_only

from calls import compare_compiled, compare_graph, compare_marked, describe
from compare import tensors
from single_ops import compare_ops
from suite import Case, draw, draw_dtypes, parser_for, run_suite, seed_inputs

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
INEXACT = (*FLOATS, torch.complex64, torch.complex128)
DTYPES = (*INEXACT, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
# How many inputs each way draws, in float32 and in each of the other dtypes that it draws, and how many those are.
DRAWS = {
    "ops": (6, 2, 3),
    "special": (3, 1, 1),
    "backward": (2, 1, 1),
    "graph": (3, 1, 2),
    "compile": (1, 1, 0),
    "jit": (5, 2, 2),
}
DEFAULT_WAYS = ("ops", "backward", "graph", "compile", "jit", "errors")
FLOAT_WAYS = ("special", "backward")
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0)
FOREACH = [
    info
    for kind in ("unary", "binary", "pointwise", "reduce", "other")
    for info in getattr(opinfo, f"foreach_{kind}_op_db")
]

# It seeds the generator inside the call, which no graph holds. Every call here is seeded from outside.
opinfo.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def function_of(info, op):
    is_unwritten = "empty" in info.name or info.name.startswith("resize")

    def call(args, kwargs):
        result = op(*args, **kwargs)
        return result.zero_() if is_unwritten else result

    return call


def arguments_of(sample):
    return (sample.input, *sample.args), sample.kwargs


def is_extreme(sample):
    """Few of an op's reference inputs hold the values at the ends of a dtype's range, so those are drawn apart."""
    plain = (x for x in tensors(arguments_of(sample)) if x.layout == torch.strided and x.dtype != torch.bool)
    return any(not (x.abs() < 100).all() for x in plain)


def with_special_values(args, seed):
    generator = torch.Generator().manual_seed(seed)

    def planted(x):
        if x.is_complex() and x.layout == torch.strided:
            return torch.empty_like(x).copy_(torch.complex(planted(x.real), planted(x.imag)))
        if not x.is_floating_point() or x.layout != torch.strided:
            return x
        values = torch.tensor(SPECIAL, dtype=x.dtype)[torch.randint(len(SPECIAL), x.shape, generator=generator)]
        return torch.empty_like(x).copy_(values.where(torch.rand(x.shape, generator=generator) < 0.15, x.cpu()))

    return tree_map_only(torch.Tensor, planted, args)


def error_cases(info, options):
    seed_inputs(options, info.full_name)
    inputs = list(info.error_inputs(options.device, set_seed=False)) if info.error_inputs_func else []
    function = function_of(info, info.op)
    for place, error, tier in draw(options, inputs, len(inputs), info.full_name):
        args = arguments_of(error.sample_input)
        for how, compare in {"op by op": compare_ops, "as a graph": compare_graph}.items():
            yield Case("errors", f"input {place} {how}, {describe(args)}", partial(compare, function, args, tier))
    for dtype in (dtype for dtype in DTYPES if dtype not in info.supported_dtypes(options.device)):
        try:
            args = arguments_of(next(iter(info.sample_inputs(options.device, dtype, set_seed=False))))
        except Exception:
            continue  # PyTorch cannot make such a sample.
        yield Case("errors", f"{dtype} sample, {describe(args)}", partial(compare_ops, function, args, "baseline"))


def drawn_cases(info, options, way, inputs_of):
    dtypes = [
        dtype for dtype in (INEXACT if way in FLOAT_WAYS else DTYPES) if dtype in info.supported_dtypes(options.device)
    ]
    for rank, dtype in enumerate(draw_dtypes(options, dtypes, DRAWS[way][2], info.full_name, way)):
        backward = way in ("backward", "compile") and info.supports_autograd and dtype in INEXACT
        if way == "backward" and not backward:
            return
        compare = partial(compare_compiled if way == "compile" else compare_ops, backward=backward)
        compare = {"graph": compare_graph, "jit": compare_marked}.get(way, compare)
        is_thorough = way == "ops" and not options.quick
        forms = {"": info.op, " in place": info.inplace_variant if is_thorough else None}
        if way == "jit":
            forms |= {" as a method": info.method_variant, " in place": info.inplace_variant}
        inputs, count = inputs_of(dtype, backward), DRAWS[way][rank > 0]
        favoured = is_extreme if is_thorough else None
        for place, sample, tier in draw(options, inputs, count, info.full_name, way, dtype, favoured=favoured):
            args = with_special_values(arguments_of(sample), place) if way == "special" else arguments_of(sample)
            for form, op in forms.items():
                if op:
                    run = partial(compare, function_of(info, op), args, tier)
                    yield Case(way, f"{dtype} input {place}{form}, {describe(args)}", run)


def cases_of(info, options):
    @cache
    def inputs_of(dtype, backward):
        seed_inputs(options, info.full_name, dtype)
        make = info.sample_inputs if backward or options.quick else info.reference_inputs
        return list(make(options.device, dtype, requires_grad=backward, set_seed=False))

    if options.quick and info.name.startswith("_foreach"):
        return
    for way in options.way or DEFAULT_WAYS:
        yield from error_cases(info, options) if way == "errors" else drawn_cases(info, options, way, inputs_of)


def entries():
    return [(":".join(filter(None, (info.name, info.variant_test_name))), info) for info in opinfo.op_db + FOREACH]


def main(arguments):
    parser = parser_for(__doc__, [*DRAWS, "errors"])
    parser.add_argument("--quick", action="store_true", help="no reference inputs, in-place forms or ops on lists")
    return run_suite(parser, arguments, entries, cases_of)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
