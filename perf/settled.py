"""The time of a call once every engine is at full speed."""

import copy
import dataclasses
import functools
import statistics
import time
from collections.abc import Sequence

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from measuring import (
    RUNTIMES,
    Case,
    Row,
    first_call,
    in_new_process,
    limits,
    milliseconds,
    outruns,
    require_agreement,
    settle,
    table,
)
from workloads import GROUPS
from workloads.models import in_float32

ROUNDS, SECONDS_PER_ROUND = 11, 0.06


@dataclasses.dataclass(frozen=True)
class Target:
    """Tiercel's speed over the quickest of these peers."""

    peers: tuple[str, ...]
    mean: float
    worst: float
    engine: str = "tiercel"


TARGETS = {
    "small": [Target(("inductor",), 2, 1), Target(("eager", "inductor"), 3, 2, "jit")],
    "fused": [Target(("eager", "inductor"), 1.8, 0.95)],
    "layers": [Target(("eager", "inductor"), 1.8, 0.95)],
    "everyday": [Target(("eager",), 2, 0.95)],
    "model": [
        Target(("frozen",), 1.5, 1.1),
        Target(("onnx", "openvino"), 1.1, 0.95, "jit"),
        Target(("onnx", "openvino"), 1.25, 1.05, "jit_frozen"),
    ],
    "stages": [Target(("onnx", "openvino"), 1, 0.9, "jit")],
    "batch": [Target(("onnx", "openvino"), 1, 0.95, "jit")],
    "one_thread": [Target(("onnx", "openvino"), 1, 0.95, "jit")],
    "half": [Target(("eager",), 1, 0.9)],
}


def least_milliseconds(case: Case, flops: float, bandwidth: float) -> float:
    """The roofline: products at the peak rate, or weights, arguments and result moved once, whichever is slower."""
    fn, args = case
    with FlopCounterMode(display=False) as counter:
        moved = [*tree_leaves(fn(*args)), *args]
    for module in fn.modules() if isinstance(fn, torch.nn.Module) else ():
        moved += [] if isinstance(module, torch.nn.Embedding) else module.parameters(recurse=False)
    return max(counter.get_total_flops() / flops, sum(x.nbytes for x in set(moved)) / bandwidth) / 1e6


def measure(group: str, workload: str, names: Sequence[str], threads: int, machine: tuple[float, float]) -> Row:
    """The engines take turns, so that all of them meet the same noise."""
    torch.set_num_threads(threads)
    fn, args = GROUPS[group][workload]()
    eager = in_float32(copy.deepcopy(fn)) if group == "half" else fn
    engines = {name: first_call(name, eager if name == "eager" else fn, args) for name in names}
    for name, engine in engines.items():
        if name.startswith(("tiercel", "jit")):
            settle(functools.partial(engine, *args), hosted=None if group == "everyday" else ())
        require_agreement(name, engine, eager, args)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            time.sleep(0.15 * any(each in RUNTIMES for each in names))  # Their threads go on spinning.
            calls = 1 + int(SECONDS_PER_ROUND * 1e3 / min(milliseconds(engine, args) for _ in range(2)))
            samples[name].append(milliseconds(engine, args, calls))
    row = {name: statistics.median(times) for name, times in samples.items()}
    if ours := row.get("jit", row.get("tiercel")):
        row["roofline %"] = 100 * least_milliseconds((eager, args), *machine) / ours
    return row


def run(group: str, workloads: Sequence[str] = (), engines: Sequence[str] = ()) -> bool:
    """Targets are for a whole group, and are checked if their engines ran."""
    targets = TARGETS[group]
    peers = (peer for each in targets for peer in each.peers)
    names = engines or list(dict.fromkeys(["eager", *peers, *(each.engine for each in targets)]))
    threads = 1 if group == "one_thread" else torch.get_num_threads()
    machine = limits(threads)
    print(f"\nLimits on {threads} threads: {machine[0]:.0f} GFLOP/s, {machine[1]:.1f} GB/s")
    timed = (
        (each, in_new_process(measure, group, each, names, threads, machine)) for each in workloads or GROUPS[group]
    )
    rows = table(f"{group}, {threads} threads, ms", timed)
    checked = [each for each in targets if not workloads and {each.engine, *each.peers} <= set(names)]
    results = [outruns(rows, each.peers, each.mean, each.worst, each.engine) for each in checked]
    return all(results)
