"""Engines, clocks, new processes and tables: what every benchmark needs."""

import copy
import functools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

Engine = Callable[..., Any]
Case = tuple[Engine, tuple[torch.Tensor, ...]]
Row = dict[str, float]


def milliseconds(fn: Engine, args: Sequence[Any], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        fn(*args)
    return (time.perf_counter() - start) / calls * 1e3


@functools.cache
def _onnx_folder(module: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    torch.onnx.export(module, args, f"{folder.name}/model.onnx", dynamo=True, verbose=False)
    return folder


def _onnx_file(module: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> str:
    return f"{_onnx_folder(module, args).name}/model.onnx"


def onnx_session(module: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> Engine:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(_onnx_file(module, args), settings)
    names = [each.name for each in session.get_inputs()]
    return lambda *xs: torch.from_numpy(session.run(None, {n: x.numpy() for n, x in zip(names, xs, strict=True)})[0])


def openvino_request(module: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> Engine:
    sys.modules["openvino_telemetry"] = None  # It would report its use over the network.
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that the other engines run on.
    }
    request = openvino.Core().compile_model(_onnx_file(module, args), "CPU", settings).create_infer_request()
    return lambda *xs: torch.from_numpy(
        request.infer([x.numpy() for x in xs], share_inputs=True, share_outputs=True)[0]
    )


# These take only modules, and have threads of their own.
RUNTIMES = {"onnx": onnx_session, "openvino": openvino_request}
_BACKENDS = {
    "capture": "eager",
    "inductor": "inductor",
    "frozen": "inductor",
    "tiercel": "tiercel",
    "tiercel_frozen": "tiercel",
}
ENGINES = ("eager", *_BACKENDS, *RUNTIMES, "jit", "jit_frozen")


def first_call(name: str, fn: Engine, args: tuple[torch.Tensor, ...], dynamic: bool = False) -> Engine:
    """Make an engine and call it once. `capture` is Dynamo alone, and `frozen` is Inductor with frozen weights."""
    engine = RUNTIMES[name](fn, args) if name in RUNTIMES else fn
    if name.startswith("jit"):
        import tiercel

        # Marks on a module would act in the other engines too.
        engine = tiercel.jit(lambda *inputs: fn(*inputs), freeze=name == "jit_frozen")
    if name in _BACKENDS:

        def entry(*inputs: Any) -> Any:
            return fn(*inputs)

        entry.__code__ = entry.__code__.replace(co_name=name)  # Dynamo caches by code object.
        options = {"freeze": True} if name == "tiercel_frozen" else None
        engine = torch.compile(entry, backend=_BACKENDS[name], dynamic=dynamic, options=options)
    if name == "frozen":
        with torch._inductor.config.patch(freezing=True):
            engine(*args)
    else:
        engine(*args)
    if _BACKENDS.get(name) == "inductor" and args[0].is_cpu and not torch._inductor.cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, so it would be an unfairly slow peer")
    return engine


def settle(work: Callable[[], Any], hosted: Sequence[str] | None = ()) -> None:
    """Run Tiercel until it has climbed its tiers, and check that only `hosted`, if given, ran in PyTorch."""
    import tiercel

    for _ in range(3):
        deadline = time.perf_counter() + 0.5
        while time.perf_counter() < deadline:
            work()
        tiercel.wait()
    if hosted is not None and (others := set(tiercel.stats()["host_ops"]) - set(hosted)):
        raise RuntimeError(f"ops ran in PyTorch: {others}")


def require_agreement(name: str, engine: Engine, eager: Engine, args: tuple[torch.Tensor, ...]) -> None:
    got, want = engine(*copy.deepcopy(args)), eager(*copy.deepcopy(args))
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        bound = 5e-2 if ours.dtype in (torch.bfloat16, torch.float16) else 1e-3
        if not (ours.double() - theirs.double()).norm() <= bound * theirs.double().norm():
            raise RuntimeError(f"{name} disagrees with eager")


def _without_gradients(measure: Callable[..., Any], *args: Any) -> Any:
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            return measure(*args)
    finally:
        _onnx_folder.cache_clear()


def in_new_process(measure: Callable[..., Any], *args: Any, keeps_memory: bool = True, **environment: str) -> Any:
    """With `keeps_memory`, glibc keeps what is freed, so that no engine pays for page faults."""
    before = os.environ.copy()
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
    quiet = {"TORCH_LOGS": "-all", "TRANSFORMERS_VERBOSITY": "error"}  # Their notices would break up the table.
    os.environ.update(quiet | (keeping if keeps_memory else {}) | environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_without_gradients, measure, *args).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def limits(threads: int) -> tuple[float, float]:
    """GFLOP/s and GB/s, as they are now. The profiler holds kernels against the same two."""
    from tiercel import _core

    return _core.measure_roofline(threads)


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


def outruns(rows: dict[str, Row], peers: Sequence[str], mean: float, worst: float, engine: str = "tiercel") -> bool:
    speedups = [min(row[peer] for peer in peers) / row[engine] for row in rows.values()]
    against = f"{engine}'s speed over {'the best of ' * (len(peers) > 1)}{', '.join(peers)}"
    return meets(f"{against}, geometric mean", statistics.geometric_mean(speedups), mean) & meets(
        f"{against}, worst", min(speedups), worst
    )
