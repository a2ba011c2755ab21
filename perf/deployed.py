"""An exported ResNet-50 in a process with no Python, and what the profiler costs."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from measuring import Row, first_call, in_new_process, meets, milliseconds, settle, table
from workloads.models import resnet50

COMMAND = Path(sys.prefix) / "bin/tiercel"
STARTS, ROUNDS, CALLS = 9, 7, 120


def export(folder: str) -> None:
    model, args = resnet50()
    torch.export.save(torch.export.export(model, args), f"{folder}/model.pt2")
    torch.onnx.export(model, args, f"{folder}/model.onnx", dynamo=True, verbose=False)
    np.save(f"{folder}/x.npy", args[0])
    np.save(f"{folder}/want.npy", model(*args))


def onnx_start(folder: str) -> float:
    """Its load and first run. Starting Python and importing it are not counted."""
    import onnxruntime

    settings, x = onnxruntime.SessionOptions(), np.load(f"{folder}/x.npy")
    settings.intra_op_num_threads = torch.get_num_threads()
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
    session.run(None, {session.get_inputs()[0].name: x})
    return time.perf_counter() - start


def run_command(folder: str, *flags: str) -> tuple[float, str]:
    """The seconds from starting the process until it has written its output and gone, and what it said."""
    arguments = [COMMAND, "run", "model.pt2", "-i", "x.npy", "-o", ".", f"--threads={torch.get_num_threads()}", *flags]
    start = time.perf_counter()
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    got, want = np.load(f"{folder}/0.npy"), np.load(f"{folder}/want.npy")
    if not np.linalg.norm(got - want) < 1e-3 * np.linalg.norm(want):
        raise RuntimeError("the command disagrees with eager")
    return seconds, done.stderr


def settled_speeds(folder: str) -> Row:
    """The two take turns. Each figure is the median of the later half of a run of calls."""
    model, args = resnet50()
    backend = first_call("tiercel", model, args)
    settle(lambda: backend(*args))
    times: dict[str, list[float]] = {"backend": [], "tiercel run": []}
    for _ in range(ROUNDS):
        times["backend"].append(statistics.median([milliseconds(backend, args) for _ in range(CALLS)][CALLS // 2 :]))
        said = run_command(folder, f"--repeat={CALLS}")[1]
        times["tiercel run"].append(float(re.findall(r"([\d.]+) ms", said)[1]))
    return {name: statistics.median(each) for name, each in times.items()}


def exported() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(export, folder)
        pairs = [
            (in_new_process(onnx_start, folder, keeps_memory=False), run_command(folder)[0]) for _ in range(STARTS)
        ]
        theirs, ours = map(statistics.median, zip(*pairs, strict=True))
        table("resnet50", [("first result, s", {"onnx": theirs, "tiercel run": ours})])
        speeds = table("resnet50", [("settled, ms", in_new_process(settled_speeds, folder))])["settled, ms"]
    return meets("first result over ONNX Runtime's", ours / theirs, most=1) & meets(
        "settled time over the backend's", speeds["tiercel run"] / speeds["backend"], most=1
    )


def empty_call(kernels: int) -> float:
    """The whole of a call whose kernels have next to nothing to do. All that an idle profiler costs is part of it."""
    import tiercel

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.tir").write_text("def f(x):\n" + "    x = x.cumsum(0)\n" * kernels + "    return x\n")
        f, args = tiercel.load(f"{folder}/f.tir"), (torch.zeros(2),)
    settle(lambda: f(*args))
    return milliseconds(f, args, 10_000)


def profiler_costs() -> Row:
    """Single calls take turns, and each ratio is of neighbours, so that the machine's drift cancels."""
    import tiercel

    model, args = resnet50()
    compiled, profile = first_call("tiercel", model, args), tiercel.profile()
    settle(lambda: compiled(*args))
    ratios: list[tuple[float, float]] = []
    for _ in range(4 * CALLS):
        before = milliseconds(compiled, args)
        with profile:
            during = milliseconds(compiled, args)
        ratios.append((during / before, during / milliseconds(compiled, args)))
    with tempfile.TemporaryDirectory() as folder:
        profile.save(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    kernels = sum(event.get("cat") == "kernel" for event in events) // len(ratios)
    return {
        "kernels": kernels,
        "off, %": 100 * empty_call(kernels) / milliseconds(compiled, args, CALLS),
        "on, %": 100 * (statistics.median(ratio for pair in ratios for ratio in pair) - 1),
    }


def profiler() -> bool:
    costs = table("resnet50", [("the profiler's cost", in_new_process(profiler_costs))])["the profiler's cost"]
    return meets("a bound on the profiler's cost when off, %", costs["off, %"], most=1) & meets(
        "the profiler's cost when on, %", costs["on, %"], least=-100, most=5
    )
