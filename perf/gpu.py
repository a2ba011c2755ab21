"""Settled calls on a GPU, beside eager and Inductor. `./dev gpu-check` runs it."""

import argparse
import copy
import statistics
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from measuring import Case, Engine, Row, first_call, meets, outruns, require_agreement, table
from workloads import GROUPS

ENGINES = ("eager", "inductor", "tiercel", "jit")
OURS = {"tiercel", "jit"}
ROUNDS, SECONDS_PER_ROUND = 7, 0.05
# So that the fused cases are many times as large as a GPU's cache.
SCALE = {"cuda": 32, "cpu": 1}


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def milliseconds(engine: Engine, args: Sequence[Any], calls: int) -> float:
    wait_for_gpu()
    start = time.perf_counter()
    for _ in range(calls):
        engine(*args)
    wait_for_gpu()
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


def measure(case: Case, names: Sequence[str], with_bandwidth: bool, device: str) -> Row:
    import tiercel

    def compiled_calls() -> int:
        tiers = ("cuda",) if device == "cuda" else ("baseline", "optimized")
        return sum(tiercel.stats()["calls"][tier] for tier in tiers)

    fn, args = case
    torch._dynamo.reset()
    engines = {name: first_call(name, fn, args) for name in names}
    for name in OURS.intersection(names):
        for _ in range(5):
            engines[name](*args)
            tiercel.wait()
        before = compiled_calls()
        require_agreement(name, engines[name], fn, args)
        if compiled_calls() == before:
            raise RuntimeError(f"no compiled code ran on {device} under {name}")
    if not with_bandwidth:
        return medians(engines, args)
    source, destination = torch.empty(2, bytes_moved(fn, args) // 8, device=device)
    row = medians(engines | {"copy": lambda *_: destination.copy_(source)}, args)
    return row | {"% of copy": 100 * row["copy"] / min(row[name] for name in OURS.intersection(names))}


def run(group: str, names: Sequence[str], device: str) -> bool:
    is_large, failures = group == "layers", []

    def measured() -> Iterator[tuple[str, Row]]:
        for workload, make in GROUPS[group].items():
            try:
                with torch.device(device):  # Only here, since it slows each of eager's ops.
                    case = make(SCALE[device]) if is_large else make()
                yield workload, measure(case, names, is_large, device)
            except Exception:  # Time on a GPU is scarce, so the rest still run.
                failures.append(workload)
                print(f"FAILED {workload}\n{traceback.format_exc(-3)}")

    rows = table(f"{group}, ms", measured())
    if not rows:
        return False
    peers = [name for name in names if name not in OURS]
    results = [outruns(rows, peers, 1, 0.95, name) for name in names if name in OURS and peers]
    if is_large:
        results.append(meets("% of copy bandwidth, worst", min(row["% of copy"] for row in rows.values()), 85))
    return all(results) and not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--device", choices=SCALE, default="cuda", help="the CPU is for a rehearsal")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name() if options.device == 'cuda' else 'The CPU'}, PyTorch {torch.__version__}")
    results = [run(group, options.engines, options.device) for group in options.groups]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
