"""A seeded differential fuzzer: random programs on every tier against eager. A failure is shrunk to a .tir file.

python tests/python/fuzz.py [--first SEED] [--count N] [--out FOLDER]
"""

import argparse
import dataclasses
import os
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import torch

import tiercel
from compare import TARGETS, counting, facts_of, tensors
from fuzz_programs import random_program


def outcome(fn, args):
    versions = [t._version for t in tensors(args)]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            result = fn(*args)
    except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError, NameError) as error:
        return error
    return {"results": result, "arguments": tensors(args)}, facts_of(result, args, versions)


def difference(got, want, rounded):
    if isinstance(got, Exception) or isinstance(want, Exception):
        agree = isinstance(got, Exception) and isinstance(want, Exception) and "internal error" not in str(got)
        ours, theirs = (repr(side) if isinstance(side, Exception) else "a result" for side in (got, want))
        return None if agree else f"Tiercel gave {ours}, eager {theirs}"
    try:
        for k, (ours, theirs) in enumerate(zip(tensors(got[0]), tensors(want[0]), strict=True)):
            torch.testing.assert_close(
                ours.cpu(), theirs, equal_nan=True, **({} if k in rounded else {"rtol": 0, "atol": 0})
            )
    except AssertionError as error:
        return f"tensor {k}: {' '.join(str(error).split())}"
    return None if got[1] == want[1] else f"{got[1]} where eager has {want[1]}"


def moved(args, device):
    """Tensors that shared a storage still do."""
    made = {}

    def move(x):
        storage = made.setdefault(x.untyped_storage()._cdata, x.untyped_storage().to(device=device))
        there = torch.empty(0, dtype=x.dtype, device=device).set_(storage, x.storage_offset(), x.shape, x.stride())
        return made.setdefault(id(x), there)

    return [move(x) if isinstance(x, torch.Tensor) else x for x in args]


def fault_of(program, path, tier, device=None):
    """Each call is made twice, so that a variant which the first records is compiled for the second."""
    path.write_text(program.text())
    scope, function = {"torch": torch}, tiercel.load(path, {"tier": tier, "fallback": not device})
    exec(program.text(), scope)
    rounded = {k for k, name in enumerate(program.results) if name.startswith("r")}
    for number, call in enumerate(program.calls):
        want = outcome(scope["fuzzed"], call.arguments())
        for repeat in ("first", "second"):
            with counting() as gained:
                got = outcome(function, moved(call.arguments(), device) if device else call.arguments())
            # On a GPU no op may run in PyTorch, whose kernels there round otherwise than on the CPU.
            fault = (
                None
                if "(fallback is off)" in str(isinstance(got, Exception) and got)
                else difference(got, want, rounded)
            )
            if fault or gained.compile_failures:
                return f"call {number}, {repeat} time: {fault or 'compilation failed'}"
    return None


def shrunk(program, path, tier):
    """Drop whatever the program still fails without."""

    def smaller():
        for field in ("calls", "results", "lines"):
            items = getattr(program, field)
            for k in reversed(range(len(items) if field != "calls" or len(items) > 1 else 0)):
                yield dataclasses.replace(program, **{field: items[:k] + items[k + 1 :]})

    def still_fails(candidate):
        try:
            return fault_of(candidate, path, tier) is not None
        except SyntaxError:  # It uses a value whose line has gone.
            return False

    while candidate := next(filter(still_fails, smaller()), None):
        program = candidate
    return program


def fuzz(seeds, folder):
    """Return the files of the failures, and what the counters gained."""
    failures = []
    with tempfile.TemporaryDirectory() as scratch, counting() as gained, torch.no_grad():
        path = Path(scratch, "program.tir")
        for seed in seeds:
            isa, tier = TARGETS[seed % len(TARGETS)]
            with mock.patch.dict(os.environ, TIERCEL_ISA=isa, TIERCEL_CACHE_DIR=scratch):
                if not fault_of(program := random_program(seed), path, tier):
                    continue
                program = shrunk(program, path, tier)
                notes = [f"Seed {seed}, {tier} with {isa}, {fault_of(program, path, tier)}"]
            for call in program.calls:
                notes.append(", ".join(f"{x.dtype}{list(x.shape)} strides {x.stride()}" for x in call.arguments()[:-1]))
                notes.append(f"  from {call}")
            failures.append(Path(folder, f"fuzz_{seed}.tir"))
            failures[-1].write_text("".join(f"# {' '.join(note.splitlines())}\n" for note in notes) + program.text())
    return failures, gained


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10000)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    failures, gained = fuzz(range(options.first, options.first + options.count), options.out)
    print(*failures, f"{options.count} programs, {len(failures)} failed", sep="\n")
    print(f"calls {gained.calls}, guard failures {gained.guard_failures}, in PyTorch {gained.host_ops}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
