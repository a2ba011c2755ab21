"""``cond`` and ``while_loop``, as branches and loops of the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel._private import tree_leaves
from tiercel._program import Program, Value

# Traces a subgraph on the given inputs.
Run = Callable[[GraphModule, Sequence[Any]], Any]


def _begin_if(program: Program, condition: Any) -> None:
    program.emit("if", program.emit("operator.truth", program.operand(tree_leaves(condition)[0])))


def cond(program: Program, run: Run, args: Sequence[Any], result: Any) -> None:
    """`result` is what the whole op gives on fake tensors: its sizes hold for either branch."""
    condition, if_true, if_false, operands = args
    chosen = Value()
    _begin_if(program, condition)
    for branch, closer in ((if_true, "else"), (if_false, "end")):
        with program.scope():
            program.assign(chosen, program.operand(run(branch, operands)))
        program.emit(closer)
    program.bind(result, chosen)


def while_loop(program: Program, run: Run, args: Sequence[Any], result: Any) -> None:
    """`result` also stands for the carried values inside the loop, where an int is no longer a constant."""
    test, body, initial, others = args
    carried = Value()
    # A loop that never runs returns copies.
    copies = [value.clone() if isinstance(value, torch.Tensor) else value for value in initial]
    program.assign(carried, program.operand(copies))
    program.emit("loop")
    with program.scope():
        program.bind(result, carried)
        _begin_if(program, run(test, [*result, *others]))
        for control in ("else", "break", "end"):
            program.emit(control)
        program.assign(carried, program.operand(run(body, [*result, *others])))
    program.emit("end")
    program.bind(result, carried)


TRACERS = {"cond": cond, "while_loop": while_loop}
