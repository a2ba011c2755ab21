"""The time to import, record and compile a graph should grow with its size, and no faster."""

import itertools
import json
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from measuring import Row, in_new_process, meets, table

NODE_COUNTS = (1_000, 10_000, 100_000)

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
