"""Engines, clocks, new processes and tables: what every benchmark needs."""

import copy
import functools
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

Engine = Callable[..., Any]
Row = dict[str, float]


def milliseconds(fn: Engine, args: Sequence[Any], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        fn(*args)
    return (time.perf_counter() - start) / calls * 1e3


def onnx_session(module: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> Engine:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(module, args, f"{folder}/model.onnx", dynamo=True, verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
    names = [each.name for each in session.get_inputs()]
    return lambda *xs: torch.from_numpy(session.run(None, {n: x.numpy() for n, x in zip(names, xs, strict=True)})[0])


def first_call(name: str, fn: Engine, args: tuple[torch.Tensor, ...], dynamic: bool = False) -> Engine:
    """Make an engine and call it once. `capture` is Dynamo alone, and `frozen` is Inductor with frozen weights."""
    engine = onnx_session(fn, args) if name == "onnx" else fn
    if name not in ("eager", "onnx"):

        def entry(*inputs: Any) -> Any:
            return fn(*inputs)

        entry.__code__ = entry.__code__.replace(co_name=name)  # Dynamo caches by code object.
        backend = {"capture": "eager", "frozen": "inductor"}.get(name, name)
        engine = torch.compile(entry, backend=backend, dynamic=dynamic)
    if name == "frozen":
        with torch._inductor.config.patch(freezing=True):
            engine(*args)
    else:
        engine(*args)
    return engine


def settle(work: Callable[[], Any], hosted: Sequence[str] = ()) -> None:
    """Run Tiercel until it has had the time to climb its tiers, and check that only `hosted` ran in PyTorch."""
    import tiercel

    for _ in range(3):
        deadline = time.perf_counter() + 0.5
        while time.perf_counter() < deadline:
            work()
        tiercel.wait()
    if others := set(tiercel.stats()["host_ops"]) - set(hosted):
        raise RuntimeError(f"ops ran in PyTorch: {others}")


def require_agreement(name: str, engine: Engine, eager: Engine, args: tuple[torch.Tensor, ...]) -> None:
    got, want = engine(*copy.deepcopy(args)), eager(*copy.deepcopy(args))
    if not (got - want).norm() < 1e-3 * want.norm():
        raise RuntimeError(f"{name} disagrees with eager")


def _without_gradients(measure: Callable[..., Any], *args: Any) -> Any:
    torch.manual_seed(0)
    with torch.no_grad():
        return measure(*args)


def in_new_process(measure: Callable[..., Any], *args: Any, keeps_memory: bool = True, **environment: str) -> Any:
    """With `keeps_memory`, glibc keeps what is freed, so that no engine pays for page faults."""
    before = os.environ.copy()
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
    os.environ.update((keeping if keeps_memory else {}) | environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_without_gradients, measure, *args).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


@functools.cache
def _limits_program() -> Path:
    source = Path(__file__).with_name("limits.cpp")
    program = source.parent.parent / "build" / "measure-limits"  # As "limits", it would hide the standard header.
    subprocess.run(["g++", "-std=gnu++20", "-O2", "-march=native", "-fopenmp", source, "-o", program], check=True)
    return program


def limits(threads: int) -> tuple[float, float]:
    """GFLOP/s and GB/s, as they are now."""
    flops, bandwidth = map(
        float, subprocess.check_output(_limits_program(), env={"OMP_NUM_THREADS": str(threads)}).split()
    )
    return flops, bandwidth


def table(title: str, rows: Iterable[tuple[str, Row]]) -> dict[str, Row]:
    shown: dict[str, Row] = {}
    for name, row in rows:
        if not shown:
            print(f"\n{title:28}", *(f"{column:>11}" for column in row))
        print(f"{name:28}", *(f"{value:11.4g}" for value in row.values()), flush=True)
        shown[name] = row
    return shown


def meets(what: str, value: float, least: float = 0, most: float = float("inf")) -> bool:
    met = least <= value <= most
    target = f"at least {least}" if least > 0 else f"at most {most:g}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.2f} ({target})")
    return met


def outruns(rows: dict[str, Row], peers: Sequence[str], mean: float, worst: float) -> bool:
    speedups = [min(row[peer] for peer in peers) / row["tiercel"] for row in rows.values()]
    against = f"speed over {'the best of ' * (len(peers) > 1)}{', '.join(peers)}"
    return meets(f"{against}, geometric mean", statistics.geometric_mean(speedups), mean) & meets(
        f"{against}, worst", min(speedups), worst
    )
