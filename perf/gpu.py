"""Settled calls on a GPU, beside eager and Inductor. `./dev gpu-check` runs it."""

import copy
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from measuring import Case, Engine, Row, first_call, meets, outruns, require_agreement, table
from workloads import GROUPS

ENGINES = ("eager", "inductor", "tiercel")
ROUNDS, SECONDS_PER_ROUND = 7, 0.05
# So that the fused cases are many times as large as a GPU's cache.
SCALE = 32


def milliseconds(engine: Engine, args: Sequence[Any], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        engine(*args)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e3


def medians(engines: dict[str, Engine], args: Sequence[Any]) -> Row:
    """The engines take turns, so that all of them meet the same noise."""
    samples: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            calls = 1 + int(SECONDS_PER_ROUND * 1e3 / milliseconds(engine, args, 2))
            samples[name].append(milliseconds(engine, args, calls))
    return {name: statistics.median(times) for name, times in samples.items()}


def bytes_moved(fn: Engine, args: Sequence[torch.Tensor]) -> int:
    """Each argument is read once, and the result and each argument that changes are written once."""
    args = copy.deepcopy(args)
    versions = [x._version for x in args]
    written = {fn(*args), *(x for x, version in zip(args, versions, strict=True) if x._version > version)}
    return sum(x.nbytes for x in (*args, *written))


def measure(case: Case, with_bandwidth: bool) -> Row:
    import tiercel

    fn, args = case
    torch._dynamo.reset()
    engines = {name: first_call(name, fn, args) for name in ENGINES}
    for _ in range(3):
        engines["tiercel"](*args)
        tiercel.wait()
    before = tiercel.stats()["calls"]["cuda"]
    require_agreement("tiercel", engines["tiercel"], fn, args)
    if tiercel.stats()["calls"]["cuda"] == before:
        raise RuntimeError("the cuda tier did not run")
    if not with_bandwidth:
        return medians(engines, args)
    source, destination = torch.empty(2, bytes_moved(fn, args) // 8)
    row = medians(engines | {"copy": lambda *_: destination.copy_(source)}, args)
    return row | {"% of copy": 100 * row["copy"] / row["tiercel"]}


def rows_of(group: str, build: Callable[[Any], Case]) -> dict[str, Row]:
    return table(
        f"{group}, ms", ((name, measure(build(make), group == "layers")) for name, make in GROUPS[group].items())
    )


def main() -> None:
    torch.set_default_device("cuda")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    fused = rows_of("layers", lambda make: make(SCALE))
    results = [meets("% of copy bandwidth, worst", min(row["% of copy"] for row in fused.values()), 85)]
    results.append(outruns(fused, ["inductor"], 1, 0.95))
    has_models = all(map(importlib.util.find_spec, ("torchvision", "transformers")))
    if not has_models:
        print("The models are left out, because they need torchvision and transformers.")
    for group in ("small", "model", "batch") if has_models else ("small",):
        results.append(outruns(rows_of(group, lambda make: make()), ["inductor"], 1, 0.95))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
