"""What a server needs: time that grows with a graph's size and no faster, and memory that stays flat."""

import gc
import itertools
import json
import random
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from measuring import Row, in_new_process, meets, table

NODE_COUNTS = (1_000, 10_000, 100_000)
CALLS, SHAPES, FUNCTIONS = 1_000_000, 1_000, 1_000
# Memory is read this many times, and the first readings are the warm-up.
READINGS, WARM_UP = 10, 2

# Each is one repeat of a graph. `{i}` counts the repeats.
BLOCKS = {
    "elementwise": ["x = x * 0.5", "x = x + {i}", "x = x.tanh()", "x = x - w[0]"],
    "layers": ["y = x @ w", "y = y.softmax(1)", "y = y + {i}", "y = layer_norm(y, [8])", "x = x + y"],
    "writes": ["y = x.select(0, {i} % 8)", "y.mul_(0.5)", "y.add_(1)", "w.add_(y, alpha=1e-9)"],
    "aliased": ["x.mul_(0.5)", "y = w + {i}", "x.add_(y, alpha=1e-9)"],
    "constants": ["y = arange(8) + {i}", "y = y.cumsum(0)", "x = x + y"],
    "outputs": ["r{i} = x + {i}", "x = r{i} * 0.5"],
    "live values": ["r{i} = x @ w", "x = r{i}.tanh()"],
    "segments": ["y = x.sum()", "k = y.item()", "x = x * 0.5", "x = x + k % 3"],
}


# What ends the kinds that keep a value from each repeat.
RESULTS = {"outputs": "({})", "live values": "stack(({})).sum(0)"}


def text_program(kind: str, nodes: int, folder: Path) -> Path:
    repeats = range(nodes // len(BLOCKS[kind]))
    lines = (f"    {line.format(i=i)}\n" for i in repeats for line in BLOCKS[kind])
    result = RESULTS.get(kind, "x").format(", ".join(f"r{i}" for i in repeats))
    (path := folder / "f.tir").write_text(f"def f(x, w):\n{''.join(lines)}    return {result}\n")
    return path


class Repeated(torch.nn.Module):
    def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return (x @ w).tanh()


def exported_program(nodes: int, folder: Path) -> Path:
    """PyTorch would take an hour to export the largest, so its two nodes are repeated in the file."""
    torch.export.save(torch.export.export(Repeated(), (torch.ones(8, 8), torch.ones(8, 8))), folder / "two.pt2")
    with zipfile.ZipFile(folder / "two.pt2") as old, zipfile.ZipFile(path := folder / "f.pt2", "w") as new:
        for name in old.namelist():
            contents = old.read(name)
            new.writestr(
                name, with_repeats(json.loads(contents), nodes // 2) if name.endswith("model.json") else contents
            )
    return path


def with_repeats(model: Any, repeats: int) -> str:
    graph = model["graph_module"]["graph"]
    pair, graph["nodes"] = json.dumps(graph["nodes"]), []
    for i in range(repeats):
        names = {
            "x": f"tanh{i - 1}" if i else "x",
            "matmul": f"matmul{i}",
            "tanh": f"tanh{i}" if i + 1 < repeats else "tanh",
        }
        text = pair
        for old, new in names.items():
            text = text.replace(f'{{"name": "{old}"}}', f'{{"name": "{new}"}}')
            graph["tensor_values"][new] = graph["tensor_values"][old]
        graph["nodes"] += json.loads(text)
    return json.dumps(model)


def fx_program(nodes: int) -> torch.fx.GraphModule:
    graph = torch.fx.Graph()
    x, w = graph.placeholder("x"), graph.placeholder("w")
    for _ in range(nodes // 2):
        x = graph.call_function(torch.tanh, (graph.call_function(torch.matmul, (x, w)),))
    graph.output((x,))
    return torch.fx.GraphModule({}, graph)


def stages_of(kind: str, nodes: int) -> Row:
    """Microseconds a node: to import it, for the first call, and for the second, which compiles."""
    import tiercel
    from tiercel._backend import backend

    args, options = (torch.rand(8, 8), torch.rand(8, 8)), {"tier": "baseline", "fallback": False}
    if kind == "aliased":
        args = (args[0], args[0].t())
    with tempfile.TemporaryDirectory() as name:
        if kind == "torch.compile":
            module = fx_program(nodes)
            backend(fx_program(2), args)
        else:
            folder = Path(name)
            path = exported_program(nodes, folder) if kind == ".pt2" else text_program(kind, nodes, folder)
        times = [time.perf_counter()]
        function = backend(module, args, options=options) if kind == "torch.compile" else tiercel.load(path, options)
        for _ in range(2):
            times.append(time.perf_counter())
            function(*args)
        times.append(time.perf_counter())
    if not tiercel.stats()["variants_compiled"]:
        raise RuntimeError("nothing was compiled")
    spent = ((after - before) / nodes * 1e6 for before, after in itertools.pairwise(times))
    return dict(zip(("import", "first call", "compile"), spent, strict=True))


def scaling() -> bool:
    kinds = [*BLOCKS, ".pt2", "torch.compile"]
    cases = list(itertools.product(kinds, NODE_COUNTS))
    rows = table(
        "microseconds a node", ((f"{kind}, {nodes:,}", in_new_process(stages_of, kind, nodes)) for kind, nodes in cases)
    )
    growth = [
        rows[f"{kind}, {more:,}"][stage] / cost
        for kind in kinds
        for fewer, more in itertools.pairwise(NODE_COUNTS)
        for stage, cost in rows[f"{kind}, {fewer:,}"].items()
    ]
    return meets("growth in the time for a node, with ten times the nodes, worst", max(growth), most=2)


def megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def readings_of(step: Callable[[int], object], count: int) -> Row:
    import tiercel

    readings = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // READINGS) == 0:
            tiercel.wait()
            readings.append(megabytes())
    if tiercel.stats()["compile_failures"] or not tiercel.stats()["calls"]["optimized"]:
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
        function = torch.compile(block, backend="tiercel") if engine == "torch.compile" else tiercel.load(path)

    def call(number: int) -> None:
        # The shapes in use are a fifth of all, which drifts.
        x, want = inputs[(number // 100 + rng.randrange(SHAPES // 5)) % SHAPES]
        got = function(x, w)
        if number % 100 == 0:
            torch.testing.assert_close(got, want)

    return readings_of(call, CALLS)


def many_functions(engine: str) -> Row:
    import tiercel

    x, folder = torch.rand(64, 64), tempfile.TemporaryDirectory()

    def compile_and_drop(number: int) -> None:
        text, namespace = f"def f(x):\n    return (x @ x * {1 / number}).softmax(1)\n", dict[str, Any]()
        exec(text, namespace)
        if engine == "torch.compile":
            function = torch.compile(namespace["f"], backend="tiercel", options={"tier": "optimized"})
        else:
            (path := Path(folder.name, "f.tir")).write_text(text)
            function = tiercel.load(path, {"tier": "optimized"})
        for _ in range(2):
            torch.testing.assert_close(function(x), namespace["f"](x))

    with folder:
        return readings_of(compile_and_drop, FUNCTIONS)


def soak_rows() -> Iterator[tuple[str, Row]]:
    for measure, engine in itertools.product((many_shapes, many_functions), ("torch.compile", "load")):
        with tempfile.TemporaryDirectory() as cache:
            yield (
                f"{measure.__name__}, {engine}",
                in_new_process(measure, engine, keeps_memory=False, TIERCEL_CACHE_DIR=cache),
            )


def soak() -> bool:
    rows = table("resident MB", soak_rows())
    return meets("growth after the warm-up, MB, worst", max(row["growth"] for row in rows.values()), most=10)
