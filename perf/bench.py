"""Times Tiercel beside its peers, and fails if a target is missed. Run it with nothing else running."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import settled
from measuring import ENGINES
from workloads import GROUPS

# The module of each. They are imported late, since every measuring process imports this file too.
OTHERS = {
    "start": "start",
    **dict.fromkeys(("first", "chat", "cold_stream"), "cold"),
    "train": "training",
    **dict.fromkeys(("exported", "profiler"), "deployed"),
    "recipes": "recipes",
    "scaling": "scaling",
    "soak": "soak",
    "threads": "threads",
    "sweep": "sweep",
    **dict.fromkeys(("stream", "decode"), "serving"),
    **dict.fromkeys(("generate", "long_context", "quality", "torchao"), "generation"),
}
BENCHMARKS = [*GROUPS, *OTHERS]
GROUP_OF = {workload: group for group, workloads in GROUPS.items() for workload in workloads}


def run(name: str, engines: Sequence[str], ops: Sequence[str]) -> bool:
    if name == "sweep":
        return importlib.import_module(name).sweep(ops)
    if name in OTHERS:
        return getattr(importlib.import_module(OTHERS[name]), name)()
    return settled.run(name, (), engines) if name in GROUPS else settled.run(GROUP_OF[name], [name], engines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    choices = f"{', '.join(BENCHMARKS)}, or one workload, such as resnet50"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{choices} (default: all)")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=(), help="whose settled calls to time")
    parser.add_argument("--ops", nargs="+", default=(), help="which ops the sweep times, by their ATen names")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in (*BENCHMARKS, *GROUP_OF)]:
        parser.error(f"there is no benchmark named {unknown[0]}; choose from {choices}")
    results = [run(name, options.engines, options.ops) for name in options.names or BENCHMARKS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
