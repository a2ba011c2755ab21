"""Compares each native op that a function comes to in eager, alone and on the arguments that it got there."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from calls import compare_call, copied, describe, gradients_of, of_tensors
from compare import seed_generators, tensors
from suite import HOSTED, NATIVE, RAISED, RAISED_BY_HOST, WRONG, Outcome
from tiercel import _core

TABLE = frozenset(_core.op_signatures())
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Inside a dispatch mode, eager would not bump version counters.
PLAIN_DISPATCH = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


def compare_op(op, args, kwargs, tier):
    eager, values = of_tensors(lambda args, kwargs: [op(*args, **kwargs)], (list(args), kwargs))
    graph = _core.Graph("sample")
    add_node, _ = of_tensors(lambda args, kwargs: graph.add_node(str(op), args, kwargs), (list(args), kwargs))
    operands = [graph.add_value(f"x{i}") if isinstance(x, torch.Tensor) else x for i, x in enumerate(values)]
    graph.set_result([add_node(*operands)])
    function = _core.Function(graph, tier, False, torch.float32, _core.Mode.Captured)
    return compare_call(lambda *given: function(*tensors(given)), eager, values, tier, is_one_op=True)


class Comparing(TorchDispatchMode):
    """Expands the composite ops that Tiercel lacks, as the backend does."""

    def __init__(self, tier):
        super().__init__()
        self.tier = tier
        self.fault, self.has_raised = None, False
        self.native_ops, self.host_ops, self.declined_ops = set(), set(), set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, str(op)
        if name not in TABLE and op.namespace == "aten" and op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if op.namespace == "profiler" or op is torch.ops.aten.lift_fresh.default:
            return op(*args, **kwargs)  # Neither computes anything.
        if name not in TABLE or any(x.layout != torch.strided for x in tensors((args, kwargs))):
            self.host_ops.add(name)
        elif "empty" not in name and not self.fault:  # What eager leaves in a new tensor is no answer.
            with _disable_current_modes(), torch._C._ForceDispatchKeyGuard(*PLAIN_DISPATCH):
                given = tree_map_only(torch.Tensor, lambda x: x.detach() if x.requires_grad else x, (args, kwargs))
                try:
                    outcome = compare_op(op, *given, self.tier)
                except Exception as error:  # It must not pass for the op's own.
                    outcome = Outcome(WRONG, repr(error))
            for ops in (self.host_ops, self.declined_ops) if outcome.kind == HOSTED else (self.native_ops,):
                ops.add(name)
            self.has_raised = outcome.kind == RAISED
            if outcome.kind == WRONG:
                self.fault = f"{name}{describe((*args, *kwargs.items()))}: {outcome.detail}"
        return op(*args, **kwargs)


def compare_ops(fn, args, tier, backward=False):
    """Below autograd, the composite ops that Tiercel defines for exported programs arrive whole."""
    comparing, args = Comparing(tier), copied(args)
    level = contextlib.nullcontext() if backward else torch._C._AutoDispatchBelowAutograd()
    seed_generators()
    try:
        with torch.set_grad_enabled(backward), level, comparing:
            result = fn(*args)
            if backward:
                gradients_of(result, args)
        kind = HOSTED if comparing.host_ops or not comparing.native_ops else NATIVE
    except Exception:
        kind = RAISED if comparing.has_raised else RAISED_BY_HOST
    ops = {name: frozenset(getattr(comparing, name)) for name in ("native_ops", "host_ops", "declined_ops")}
    return Outcome(WRONG if comparing.fault else kind, comparing.fault or "", **ops)
