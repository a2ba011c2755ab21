"""Compares Tiercel with eager on PyTorch's own inputs for each module (module_db), in these ways:

ops        each native op of a forward and a backward pass, alone
inference  the module through torch.compile, in eval mode and with no gradients
training   the module through torch.compile, with its gradients and buffers, in train mode and in eval mode
errors     each input that the forward pass rejects, op by op and through torch.compile
"""

import functools
import sys

import torch
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

from calls import compare_compiled, describe
from single_ops import compare_ops
from suite import Case, draw, draw_dtypes, parser_for, run_suite, seed_inputs

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# How many inputs each way draws, in float32 and in each of the other dtypes that it draws, and how many those are.
DRAWS = {"ops": (6, 2, 1), "inference": (2, 1, 1), "training": (2, 1, 1)}
COMPARISONS = {
    "ops": functools.partial(compare_ops, backward=True),
    "inference": functools.partial(compare_compiled, backward=False),
    "training": functools.partial(compare_compiled, backward=True),
}

torch._dynamo.config.allow_rnn = True  # Otherwise no backend would see the recurrent layers.


def forward(module, args, kwargs):
    return module(*args, **kwargs)


def case_of(way, label, compare, info, given, device, dtype, training, tier):
    made, called = given.constructor_input, given.forward_input

    def run():
        torch.default_generator.manual_seed(0)
        module = info.module_cls(*made.args, **made.kwargs).to(device, dtype).train(training)
        if info.is_lazy:
            module(*called.args, **called.kwargs)
        return compare(forward, (module, called.args, called.kwargs), tier)

    shown = describe((made.args, made.kwargs, called.args, called.kwargs))
    return Case(way, f"{dtype} {'train' if training else 'eval'} {label}, {shown}", run)


def error_cases(info, options):
    seed_inputs(options, info.name)
    make = info.module_error_inputs_func
    inputs = make(info, device=options.device, dtype=torch.float32, requires_grad=False, training=True) if make else []
    inputs = [error.module_error_input for error in inputs if error.error_on is ModuleErrorEnum.FORWARD_ERROR]
    for place, given, tier in draw(options, inputs, len(inputs), info.name):
        for compare in (compare_ops, COMPARISONS["inference"]):
            yield case_of("errors", f"input {place}", compare, info, given, options.device, torch.float32, True, tier)


def cases_of(info, options):
    for way in options.way or [*DRAWS, "errors"]:
        if way == "errors":
            yield from error_cases(info, options)
            continue
        modes = [False] if way == "inference" else [True, False] if info.train_and_eval_differ else [True]
        for dtype in draw_dtypes(options, DTYPES, DRAWS[way][2], info.name, way):
            for training in modes:
                key = info.name, way, dtype, training
                seed_inputs(options, *key)
                inputs = info.module_inputs_func(
                    info, device=options.device, dtype=dtype, requires_grad=way != "inference", training=training
                )
                inputs = [given for given in inputs if given.forward_input]
                count = max(1, DRAWS[way][dtype != torch.float32] // len(modes))
                for place, given, tier in draw(options, inputs, count, *key):
                    yield case_of(
                        way, f"input {place}", COMPARISONS[way], info, given, options.device, dtype, training, tier
                    )


def entries():
    return [(info.name.removeprefix("nn."), info) for info in module_db]


def main(arguments):
    return run_suite(parser_for(__doc__, [*DRAWS, "errors"]), arguments, entries, cases_of)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
