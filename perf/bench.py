"""Times Tiercel beside its peers, and fails if a target is missed. Run it with nothing else running."""

import argparse
import importlib
import sys

# The module of each. They are imported late, since every measuring process imports this file too.
BENCHMARKS = {
    **dict.fromkeys(("small", "fused", "model", "batch", "one_thread"), "settled"),
    "start": "start",
    "train": "training",
    **dict.fromkeys(("exported", "profiler"), "deployed"),
    "scaling": "scaling",
    "soak": "soak",
    **dict.fromkeys(("stream", "decode"), "serving"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)} (default: all)")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark named {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    results = [getattr(importlib.import_module(BENCHMARKS[name]), name)() for name in names]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
