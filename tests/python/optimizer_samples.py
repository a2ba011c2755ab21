"""Compares Tiercel with eager on PyTorch's own settings for each optimizer (optim_db), in these ways:

ops      each native op of two steps, alone
compile  several steps through torch.compile, with the weights, gradients and state after each
"""

import functools
import sys

import torch
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_map_only

from calls import describe, tier_fault
from compare import counting
from reference import Reference, unchanged
from single_ops import compare_ops
from suite import DYNAMOS, HOSTED, NATIVE, WRONG, Case, Outcome, draw, draw_dtypes, parser_for, run_suite, seed_inputs

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# How many settings each way draws, in float32 and in each of the other dtypes that it draws, and how many those are.
DRAWS = {"ops": (8, 2, 1), "compile": (6, 2, 1)}
# RAdam changes its rule at the sixth.
STEPS = 7
# LBFGS would take twenty in each step.
CLOSURE_ITERATIONS = 3


def settings_of(info, device):
    """Each of the optimizer's inputs, in each implementation that it has on the device."""
    names = [name for name in info.supported_impls if name != "fused" or device in info.supports_fused_on]
    plain = dict.fromkeys(names, False) | ({"max_iter": CLOSURE_ITERATIONS} if info.step_requires_closure else {})
    choices = [{}, *({name: True} for name in names)]
    return [plain | given.kwargs | choice for given in info.optim_inputs_func(device) for choice in choices]


def data_of(info, device, dtype):
    """For each weight, its first value and a gradient for each step."""
    sizes = [(5, 7), (3, 2)] if info.name == "Muon" else [(5, 7), (19,)]
    return [torch.randn(STEPS + 1, *each).to(device, dtype) for each in sizes]


def cloned(tree):
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)


def take_steps(info, settings, data, count, wrap=unchanged):
    """Yields all that the optimizer has changed, after each step."""
    # A differentiable step writes to the weights with gradients on, which a leaf that needs one forbids.
    weights = [x[0].clone().requires_grad_(not settings.get("differentiable")) for x in data]
    optimizer = info.optim_cls(weights, **cloned(settings))

    def loss():
        optimizer.zero_grad()
        sign = -1 if settings.get("maximize") else 1
        total = sign * sum((x[1].abs().add(1) * (w - x[2]).square()).sum() for w, x in zip(weights, data, strict=True))
        total.backward()
        return total

    step = wrap(lambda: optimizer.step(loss if info.step_requires_closure else None))
    for done in range(count):
        for w, x in zip(weights, data, strict=True):
            gradient = x[done + 1].clone()
            w.grad = gradient.relu().to_sparse() if info.only_supports_sparse_grads else gradient
        step()
        state = {"weights": weights, "gradients": [w.grad for w in weights], "state": optimizer.state_dict()["state"]}
        yield cloned(state)


def compare_single_ops(info, settings, data, tier):
    return compare_ops(lambda *given: list(take_steps(info, settings, given, 2)), data, tier, backward=True)


def compare_steps(info, settings, data, tier):
    count = 2 if info.step_requires_closure else STEPS

    def observe(convert=unchanged, **how):
        torch._dynamo.reset()
        wrap = functools.partial(torch.compile, **how) if how else unchanged
        return list(take_steps(info, settings, [convert(x) for x in data], count, wrap))

    try:
        with counting() as gained:
            seen = observe(backend="tiercel", options={"tier": tier})
    except AssertionError as ours:
        try:
            observe(backend="eager")
        except AssertionError as theirs:
            if str(ours) == str(theirs):
                return Outcome(DYNAMOS, f"Dynamo alone also raises: {theirs}")
        raise
    if fault := tier_fault(gained, "interpreter") or tier_fault(gained, tier):
        return Outcome(WRONG, fault)
    if fault := Reference(observe).fault(seen):
        # PyTorch's optimizers take other paths while they are compiled, such as float32 for a bias correction.
        return Outcome(WRONG if Reference(functools.partial(observe, backend="eager")).fault(seen) else DYNAMOS, fault)
    return Outcome(NATIVE if gained.calls and not gained.host_ops else HOSTED, host_ops=frozenset(gained.host_ops))


def cases_of(info, options):
    for way in options.way or DRAWS:
        for dtype in draw_dtypes(options, DTYPES, DRAWS[way][2], info.name, way):
            key = info.name, way, dtype
            seed_inputs(options, *key)
            inputs = settings_of(info, options.device)
            data, compare = data_of(info, options.device, dtype), compare_single_ops if way == "ops" else compare_steps
            for place, settings, tier in draw(options, inputs, DRAWS[way][dtype != torch.float32], *key):
                run = functools.partial(compare, info, settings, data, tier)
                yield Case(way, f"{dtype} input {place}, {describe(settings)}", run)


def entries():
    return [(info.name, info) for info in optim_db]


def main(arguments):
    return run_suite(parser_for(__doc__, list(DRAWS)), arguments, entries, cases_of)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
