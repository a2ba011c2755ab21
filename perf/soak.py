"""Memory should stay flat through many calls, and through many functions compiled and dropped."""

import functools
import gc
import itertools
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from measuring import Row, in_new_process, meets, table

CALLS, SHAPES, FUNCTIONS = 1_000_000, 1_000, 1_000
# Memory is read this many times, and the first readings are the warm-up.
READINGS, WARM_UP = 10, 2


def megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def readings_of(step: Callable[[int], object], count: int, is_tiercel: bool = True) -> Row:
    import tiercel

    readings = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // READINGS) == 0:
            tiercel.wait()
            readings.append(megabytes())
    if is_tiercel and (tiercel.stats()["compile_failures"] or not tiercel.stats()["calls"]["optimized"]):
        raise RuntimeError(f"the optimized tier did not hold: {tiercel.stats()}")
    return {
        "warm": readings[WARM_UP - 1],
        "end": readings[-1],
        "growth": max(readings[WARM_UP:]) - readings[WARM_UP - 1],
    }


def block(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x @ w).softmax(-1) + x.mean()


def many_shapes(engine: str) -> Row:
    """Dynamo makes the sizes symbolic. A file's function sees each rank as a new variant, and must keep evicting."""
    import tiercel

    rng, w = random.Random(0), torch.rand(8, 8)
    ranks = [1] if engine == "torch.compile" else range(1, 21)
    shapes = [(*[1] * (rank - 1), rows + 2, 8) for rank in ranks for rows in range(SHAPES // len(ranks))]
    inputs = [(x, block(x, w)) for x in map(torch.rand, shapes)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "f.tir")).write_text("def f(x, w):\n    return (x @ w).softmax(-1) + x.mean()\n")
        # The file's variants are evicted before they would earn LLVM's code.
        loaded = tiercel.load(path, {"tier": "optimized"})
    function = torch.compile(block, backend="tiercel") if engine == "torch.compile" else loaded

    def call(number: int) -> None:
        # The shapes in use are a fifth of all, which drifts.
        x, want = inputs[(number // 100 + rng.randrange(SHAPES // 5)) % SHAPES]
        got = function(x, w)
        if number % 100 == 0:
            torch.testing.assert_close(got, want)

    return readings_of(call, CALLS)


MODEL = """
class Model(torch.nn.Linear):
    def forward(self, x):
        return (x @ self.weight * {scale}).softmax(1)
"""


def many_functions(engine: str) -> Row:
    """Dynamo keeps a little of every capture, so it is also measured with a backend that does nothing."""
    import tiercel

    x, folder, namespace = torch.rand(64, 64), tempfile.TemporaryDirectory(), dict[str, Any](torch=torch)

    def compile_and_drop(number: int) -> None:
        exec(MODEL.format(scale=1 / number), namespace)
        model = namespace["Model"](64, 64)
        if engine == "Dynamo alone":
            torch.compile(model, backend=lambda *_: lambda *args: args[:1])(x)
            return
        if engine == "torch.compile":
            function = torch.compile(model, backend="tiercel", options={"tier": "optimized"})
        else:
            (path := Path(folder.name, "f.tir")).write_text(f"def f(w, x): return (x @ w * {1 / number}).softmax(1)")
            function = functools.partial(tiercel.load(path, {"tier": "optimized"}), model.weight)
        for _ in range(2):
            torch.testing.assert_close(function(x), model(x))

    with folder:
        return readings_of(compile_and_drop, FUNCTIONS, is_tiercel=engine != "Dynamo alone")


def soak_rows() -> Iterator[tuple[str, Row]]:
    cases = itertools.product((many_shapes, many_functions), ("load", "torch.compile"))
    for measure, engine in (*cases, (many_functions, "Dynamo alone")):
        with tempfile.TemporaryDirectory() as cache:
            yield (
                f"{measure.__name__}, {engine}",
                in_new_process(measure, engine, keeps_memory=False, TIERCEL_CACHE_DIR=cache),
            )


def soak() -> bool:
    growth = {name: row["growth"] for name, row in table("resident MB", soak_rows()).items()}
    growth["many_functions, torch.compile"] -= growth.pop("many_functions, Dynamo alone")
    return meets("growth after the warm-up beyond Dynamo's own, MB, worst", max(growth.values()), most=4)
