"""Runs random Python programs under `tiercel.jit`, changes what they read, and compares each call with plain Python.

A missing guard shows as a replay that ignores a change. `--first SEED --count 1 --verbose` prints a program.
"""

import argparse
import collections
import contextvars
import enum
import multiprocessing
import os
import random
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import tiercel
from fuzz_python_programs import change, program

WORLD = compile(Path(__file__).with_name("fuzz_python_world.py").read_text(), "world", "exec")
ARGUMENTS = "k, item, extra, length, is_strided, is_shared, at = 2, one, None, 3, False, False, torch.tensor([0])"
STATE = [
    "NUMBER",
    "one",
    "two",
    "lenient",
    "slotted",
    "space",
    "bag",
    "record",
    "numbers",
    "others",
    "nested",
    "table",
    "second",
    "ordered",
    "counts",
    "forgiving",
    "words",
    "many",
    "log",
    "row",
    "other_row",
    "item",
]
ROUNDS, CALLS = 4, 4
COMPILED_EVERY = 8


def frozen(value, seen):
    """A copy in plain terms, which keeps types, order, and which objects are one."""
    if isinstance(value, type | enum.Enum):
        return getattr(value, "name", None) or value.__name__
    if value is None or isinstance(value, int | float | str | torch.dtype | range):
        return repr(value + 0.0 if isinstance(value, float) else value)
    if isinstance(value, tuple | slice):
        parts = value if isinstance(value, tuple) else (value.start, value.stop, value.step)
        return [type(value).__name__, *(frozen(part, seen) for part in parts)]
    if callable(value) and hasattr(value, "__name__"):
        return [value.__name__, frozen(getattr(value, "__self__", None), seen)]
    if id(value) in seen:
        return f"object {seen[id(value)][0]} again"
    seen[id(value)] = len(seen), value
    if isinstance(value, torch.Tensor):
        storage = seen.setdefault(("storage", value.untyped_storage().data_ptr()), (len(seen), value))[0]
        return [str(value.dtype), list(value.shape), value.tolist(), storage if value.numel() else None]
    if isinstance(value, set):
        return sorted(map(repr, value))
    if isinstance(value, dict | list):
        return [
            type(value).__name__,
            *(frozen(part, seen) for part in (value.items() if isinstance(value, dict) else value)),
        ]
    slots = {name: getattr(value, name) for name in getattr(type(value), "__slots__", ())}
    return [type(value).__name__, frozen(slots or vars(value), seen)]


def call_once(function, world, chance):
    rows = world["length"] + (chance.randrange(3) if world["sizes_vary"] else 0)
    x = torch.tensor([[chance.randint(-3, 4) for _ in range(3)] for _ in range(rows)], dtype=torch.float64)
    y = x if world["is_shared"] else (x + 1).T.contiguous().T if world["is_strided"] else x + 1
    named = {} if world["extra"] is None else {"extra": world["extra"]}
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = function(x, y, world["k"], world["item"], **named)
        except Exception as error:
            result = type(error), re.sub("0x[0-9a-f]+", "", str(error))
    state = (
        [world[name] for name in STATE],
        world["net"].total,
        world["local"].a,
        world["step"](0),
        world["variable"].get(),
    )
    shown = [(str(each.message), each.lineno) for each in warned if each.category is ResourceWarning]
    aspects = {"result": result, "arguments": (x, y), "state": state, "warnings": shown, "draws": torch.rand(1)}
    seen = {}
    return {name: frozen(value, seen) for name, value in aspects.items()}


def history(source, changes, seed, wrap):
    chance, world, calls = random.Random(seed), {"__name__": "world", "sizes_vary": seed % 3 == 0}, []
    torch.default_generator.manual_seed(seed)
    with mock.patch.dict(os.environ), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        for code in (WORLD, ARGUMENTS, source):
            exec(code, world)
        function = wrap(world["program"])
        try:
            for each in changes:
                try:
                    exec(each, world)
                except Exception as error:  # An earlier change may have made it impossible.
                    calls.append({"change": type(error).__name__})
                calls += [call_once(function, world, chance) for _ in range(CALLS)]
        finally:
            torch.set_default_dtype(torch.float32)
    return calls


def check(seed, verbose=False):
    """Returns what is wrong or None, and how many calls ran a graph."""
    chance = random.Random(seed)
    source = program(chance)
    changes = ["pass", *(change(chance, source) for _ in range(ROUNDS - 1))]
    if verbose:
        print(source, *changes, sep="\n", flush=True)
    mark = partial(tiercel.jit, tier="interpreter" if seed % COMPILED_EVERY else "baseline")
    want = contextvars.copy_context().run(history, source, changes, seed, lambda function: function)
    before = sum(tiercel.stats()["calls"].values())
    got = contextvars.copy_context().run(history, source, changes, seed, mark)
    replays = sum(tiercel.stats()["calls"].values()) - before
    for call, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        for aspect in (aspect for aspect in theirs if ours[aspect] != theirs[aspect]):
            texts = str(ours[aspect]), str(theirs[aspect])
            place = next((k for k, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
            ours, theirs = (text[max(place - 60, 0) : place + 140] for text in texts)
            return f"call {call}, {aspect}: {ours}\n  where Python has {theirs}", replays
    return None, replays


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    seeds, totals = range(options.first, options.first + options.count), collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for seed, (fault, replays) in zip(
            seeds, pool.map(partial(check, verbose=options.verbose), seeds, chunksize=25), strict=True
        ):
            totals.update(failed=fault is not None, replayed=replays > 0)
            if fault:
                print(f"seed {seed}: {fault}", flush=True)
    print(f"{options.count} programs, {totals['failed']} failed; {totals['replayed']} replayed")
    return totals["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
