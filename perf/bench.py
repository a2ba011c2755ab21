"""Times Tiercel beside eager and Inductor, and fails if a target is missed. Run it with nothing else running."""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import tiercel
from cases import GROUPS, Case

ROUNDS, SECONDS_PER_ROUND = 11, 0.06
MakeCase = Callable[[], Case]


def milliseconds(fn: Callable[..., Any], args: tuple[torch.Tensor, ...], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        fn(*args)
    return (time.perf_counter() - start) / calls * 1e3


def first_result(make: MakeCase, backend: str) -> float:
    fn, args = make()
    return milliseconds(torch.compile(fn, backend=backend, dynamic=False), args)


def promotion(make: MakeCase) -> float:
    """What the second call, which compiles, takes beyond a settled one."""
    fn, args = make()
    compiled = torch.compile(fn, backend="tiercel", dynamic=False)
    _, second, *later = (milliseconds(compiled, args) for _ in range(7))
    return second - min(later)


def settled(make: MakeCase) -> dict[str, float]:
    """The engines take turns, so that all of them meet the same noise."""
    fn, args = make()
    engines = {"eager": fn} | {name: torch.compile(fn, backend=name, dynamic=False) for name in ("inductor", "tiercel")}
    want = fn(*copy.deepcopy(args))
    for name, engine in list(engines.items()) * 3:
        if not (engine(*copy.deepcopy(args)) - want).norm() < 1e-4 * want.norm():
            raise RuntimeError(f"{name} disagrees with eager")
    if hosted := tiercel.stats()["host_ops"]:
        raise RuntimeError(f"ops ran in PyTorch: {hosted}")
    calls = {name: 1 + int(SECONDS_PER_ROUND * 1e3 / milliseconds(engine, args)) for name, engine in engines.items()}
    rounds = [{name: milliseconds(engines[name], args, calls[name]) for name in engines} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in engines}


def without_gradients(measure: Callable[..., Any], *args: Any) -> Any:
    torch.manual_seed(0)
    with torch.no_grad():
        return measure(*args)


def in_new_process(measure: Callable[..., Any], *args: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        # glibc keeps freed memory, so that no engine pays for page faults.
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 34))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(without_gradients, (measure, *args))


def table(title: str, cases: list[MakeCase], row_of: Callable[[MakeCase], dict[str, float]]) -> list[dict[str, float]]:
    rows = []
    for make in cases:
        rows.append(row_of(make))
        if len(rows) == 1:
            print(f"\n{title:24}", *(f"{column:>10}" for column in rows[0]))
        print(f"{make.__name__:24}", *(f"{ms:10.3f}" for ms in rows[-1].values()), flush=True)
    return rows


def meets(what: str, value: float, limit: float) -> bool:
    print(f"{what}: {value:.2f}, {'within' if value <= limit else 'PAST'} the limit of {limit}")
    return value <= limit


def mean_ratio(rows: list[dict[str, float]], peer: str) -> float:
    return statistics.geometric_mean(row["tiercel"] / row[peer] for row in rows)


def bench_fused() -> bool:
    rows = table("settled, ms", GROUPS["fused"], lambda make: in_new_process(settled, make))
    return meets("Tiercel's time over Inductor's", mean_ratio(rows, "inductor"), 1)


def bench_model() -> bool:
    def starts(make: MakeCase) -> dict[str, float]:
        backends = {"capture": "eager", "inductor": "inductor", "tiercel": "tiercel"}
        times = {name: in_new_process(first_result, make, backend) for name, backend in backends.items()}
        return times | {"promotion": in_new_process(promotion, make)}

    table("settled, ms", GROUPS["model"], lambda make: in_new_process(settled, make))
    rows = table("first result, ms", GROUPS["model"], starts)
    prompt = meets("Tiercel's first result over Dynamo's capture", mean_ratio(rows, "capture"), 1.5)
    return meets("The longest promotion, in ms", max(row["promotion"] for row in rows), 100) and prompt


def main() -> None:
    benches = {"fused": bench_fused, "model": bench_model}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("group", nargs="?", choices=list(benches))
    group = parser.parse_args().group
    results = [bench() for name, bench in benches.items() if group in (None, name)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
