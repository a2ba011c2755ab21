"""How a settled call's time falls as threads are added."""

import importlib.util
import os
import statistics
import time
import traceback
from collections.abc import Iterator

import torch

from measuring import Engine, Row, first_call, in_new_process, meets, milliseconds, require_agreement, table
from workloads import GROUPS

# The quickest first, since `./dev gpu-check` may stop it.
WORKLOADS = {
    **{name: GROUPS["fused"][name] for name in ("bias_gelu", "residual_layer_norm", "diffusion_f64")},
    **{name: GROUPS["model"][name] for name in ("resnet50", "minilm")},
    **GROUPS["model"],
}
COUNTS = (1, 2, 4, 8, 16)
SECONDS = 0.25


def median_milliseconds(engine: Engine, args: tuple[torch.Tensor, ...]) -> float:
    time.sleep(0.1)  # The last engine's threads go on spinning.
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < 4 or time.perf_counter() < deadline:
        times.append(milliseconds(engine, args))
    return statistics.median(times[1:])


def optimized(fn: Engine, args: tuple[torch.Tensor, ...]) -> Engine:
    """A plan divides its work for the threads that there are when it is compiled."""
    import tiercel

    marked = tiercel.jit(lambda *inputs: fn(*inputs), tier="optimized")
    for _ in range(3):
        marked(*args)
    before = tiercel.stats()["calls"]["optimized"]
    require_agreement("jit", marked, fn, args)
    if tiercel.stats()["calls"]["optimized"] == before:
        raise RuntimeError("the optimized tier did not run")
    return marked


def measure(workload: str) -> dict[str, Row]:
    fn, args = WORKLOADS[workload]()
    has_onnx = isinstance(fn, torch.nn.Module) and importlib.util.find_spec("onnxruntime") is not None
    rows: dict[str, Row] = {}
    for count in (count for count in COUNTS if count <= len(os.sched_getaffinity(0))):
        torch.set_num_threads(count)
        marked = optimized(fn, args)
        engines = {"eager": fn, "jit": marked} | ({"onnx": first_call("onnx", fn, args)} if has_onnx else {})
        for name, engine in engines.items():
            rows.setdefault(name, {})[str(count)] = median_milliseconds(engine, args)
    return rows


def threads() -> bool:
    failures = []

    def measured() -> Iterator[tuple[str, Row]]:
        for workload in WORKLOADS:
            try:
                yield from ((f"{workload}, {name}", row) for name, row in in_new_process(measure, workload).items())
            except ModuleNotFoundError as error:
                print(f"left out {workload}, for want of {error.name}")
            except Exception:  # Time on a large machine is scarce, so the rest still run.
                failures.append(workload)
                print(f"FAILED {workload}\n{traceback.format_exc(-3)}")

    rows = table("threads, ms", measured())
    speedups = [
        rows[f"{each}, eager"][count] / ours
        for each in WORKLOADS
        for count, ours in rows.get(f"{each}, jit", {}).items()
    ]
    worst = min(speedups, default=0)
    return meets("jit's speed over eager's on any count of threads, worst", worst, 1) and not failures
