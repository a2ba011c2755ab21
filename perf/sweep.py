"""Every native op on its own, settled, beside eager: at a large size, in its main dtypes and in two layouts."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from measuring import Row, in_new_process, meets, milliseconds, table
from workloads.operators import Call, calls_of, does_work

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int64)
MOST_RATIO, NEAR_RATIO = 1.5, 1.35
SECONDS = 0.02  # For each case, and twice as long in each placement for one that seems too slow.
PLACEMENTS = 9


def native_ops(names: Sequence[str]) -> set[torch._ops.OpOverload]:
    from tiercel import _core

    paths = [name.split(".") for name in _core.op_signatures() if name.startswith("aten.")]
    ops = {functools.reduce(getattr, path, torch.ops) for path in paths if not names or path[1] in names}
    return set(filter(does_work, ops))


def engines_of(call: Call) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Eager and Tiercel. The op is a graph of its own, so that Dynamo's share does not hide its kernel's."""
    from tiercel import _core

    op, args, kwargs = call
    leaves, tree = tree_flatten((list(args), kwargs))
    leaves = [x.detach() if torch.is_tensor(x) else x for x in leaves]
    graph = _core.Graph("op")
    operands = [graph.add_value(f"x{k}") if torch.is_tensor(x) else x for k, x in enumerate(leaves)]
    graph.set_result([graph.add_node(str(op), *tree_unflatten(operands, tree))])
    function = _core.Function(graph, "optimized", True, torch.float32, _core.Mode.Captured)
    plain, named = tree_unflatten(leaves, tree)
    return functools.partial(op, *plain, **named), functools.partial(function, *filter(torch.is_tensor, leaves))


def best_times(engines: Sequence[Callable[[], Any]], seconds: float) -> list[float]:
    rounds, deadline = [], time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([milliseconds(engine, ()) for engine in engines])
    return [min(times) for times in zip(*rounds, strict=True)]


def median_of_placements(engines: Sequence[Callable[[], Any]]) -> list[float]:
    """One kernel can take twice as long at another address, and each engine keeps getting the same one back."""
    held, times = [], []
    for _ in range(PLACEMENTS):
        held += [engine() for engine in engines]
        times.append(best_times(engines, 2 * SECONDS))
    return sorted(times, key=lambda pair: pair[1] / pair[0])[PLACEMENTS // 2]


def measure(names: Sequence[str], dtype: torch.dtype, is_turned: bool) -> dict[str, Row]:
    warnings.simplefilter("ignore", UserWarning)  # Of ops that PyTorch calls experimental.
    rows = {}
    for call in calls_of(native_ops(names), dtype, is_turned):
        engines = engines_of(call)
        engines[1](), engines[1]()
        eager, ours = best_times(engines, SECONDS)
        if ours > NEAR_RATIO * eager:
            eager, ours = median_of_placements(engines)
        rows[str(call[0]).removeprefix("aten.")] = {"eager": eager, "tiercel": ours, "ratio": ours / eager}
    return rows


def sweep(names: Sequence[str] = ()) -> bool:
    """Lists the cases that are too slow or nearly so, or all of those of the named ops."""
    ratios, timed = [], set()
    for dtype in DTYPES:
        for is_turned in (False, True):
            rows = in_new_process(measure, names, dtype, is_turned)
            title = f"{str(dtype).removeprefix('torch.')}{', turned' * is_turned} (ms)"
            table(title, ((op, row) for op, row in rows.items() if names or row["ratio"] > NEAR_RATIO))
            ratios += [row["ratio"] for row in rows.values()]
            timed |= {op.split(".")[0] for op in rows}
    untimed = sorted({op._opname for op in native_ops(names)} - timed)
    slow = sum(ratio > MOST_RATIO for ratio in ratios)
    print(f"\n{len(ratios)} cases of {len(timed)} ops, of which {slow} are too slow.")
    print(f"They take {statistics.geometric_mean(ratios):.2f} of eager's time in the geometric mean.")
    if untimed:
        print("MISSED these ops need a call in perf/workloads/operators.py:", ", ".join(untimed))
    return meets("the slowest op's time over eager's", max(ratios), most=MOST_RATIO) and not untimed
