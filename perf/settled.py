"""The time of a call once every engine is at full speed."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from cases import GROUPS, Case
from measuring import Row, first_call, in_new_process, limits, milliseconds, outruns, require_agreement, settle, table

ROUNDS, SECONDS_PER_ROUND = 11, 0.06
COMPILERS = ("eager", "inductor", "frozen", "tiercel")


def least_milliseconds(case: Case, flops: float, bandwidth: float) -> float:
    """The roofline: products at the peak rate, or weights, arguments and result moved once, whichever is slower."""
    fn, args = case
    with FlopCounterMode(display=False) as counter:
        moved = [fn(*args), *args]
    for module in fn.modules() if isinstance(fn, torch.nn.Module) else ():
        moved += [] if isinstance(module, torch.nn.Embedding) else module.parameters(recurse=False)
    return max(counter.get_total_flops() / flops, sum(x.nbytes for x in set(moved)) / bandwidth) / 1e6


def measure(make: Callable[[], Case], names: Sequence[str], threads: int, machine: tuple[float, float]) -> Row:
    """The engines take turns, so that all of them meet the same noise."""
    torch.set_num_threads(threads)
    fn, args = make()
    engines = {name: first_call(name, fn, args) for name in names}
    settle(lambda: engines["tiercel"](*args))
    for name, engine in engines.items():
        require_agreement(name, engine, fn, args)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            time.sleep(0.2 * ("onnx" in names))  # It has a pool of its own, which goes on spinning.
            calls = 1 + int(SECONDS_PER_ROUND * 1e3 / min(milliseconds(engine, args) for _ in range(2)))
            samples[name].append(milliseconds(engine, args, calls))
    row = {name: statistics.median(times) for name, times in samples.items()}
    return row | {"roofline %": 100 * least_milliseconds((fn, args), *machine) / row["tiercel"]}


def rows_of(group: str, names: Sequence[str], threads: int = 0) -> dict[str, Row]:
    threads = threads or torch.get_num_threads()
    machine = limits(threads)
    print(f"\nLimits on {threads} threads: {machine[0]} GFLOP/s, {machine[1]} GB/s")
    rows = ((make.__name__, in_new_process(measure, make, names, threads, machine)) for make in GROUPS[group])
    return table(f"{group}, {threads} threads, ms", rows)


def small() -> bool:
    return outruns(rows_of("small", COMPILERS), ["inductor", "frozen"], 2, 1)


def fused() -> bool:
    return outruns(rows_of("fused", COMPILERS), ["eager", "inductor", "frozen"], 1.8, 0.95)


def model() -> bool:
    rows = rows_of("model", [*COMPILERS, "onnx"])
    return outruns(rows, ["frozen"], 1.5, 1.1) & outruns(rows, ["onnx"], 1.1, 0.9)


def batch() -> bool:
    return outruns(rows_of("batch", [*COMPILERS, "onnx"]), ["eager", "inductor", "frozen"], 1, 0.9)


def one_thread() -> bool:
    return outruns(rows_of("model", [*COMPILERS, "onnx"], threads=1), ["eager", "inductor", "frozen"], 1, 0.9)
