"""A seeded differential fuzzer: random programs on every tier, against eager and float64. See docs/testing.md."""

import argparse
import dataclasses
import functools
import gc
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # Once, and not in each worker.

import fuzz_quantized
from compare import TARGETS, counting
from fuzz_exact import fault_of
from fuzz_layers import random_layers
from fuzz_loops import LOOPS
from fuzz_programs import MIXED, random_program
from fuzz_routes import ROUTES, fault_on_route
from fuzz_workers import outcomes, watch

# These take only the text route, and must give eager's bits.
EXACT_FAMILIES = {"mixed": MIXED, "loops": LOOPS}
TEXT_FAMILIES = {*EXACT_FAMILIES, "quantized"}
FAMILY_SHARES = {
    "mixed": 12,
    "loops": 7,
    "attention": 11,
    "convolution": 10,
    "block": 4,
    "product": 15,
    "norm": 20,
    "scatter": 14,
    "views": 11,
    "quantized": 3,
}
# The last three cost ten times as much as the others, or more.
ROUTE_SHARES = {"text": 77, "listed": 22, "compiled": 0.4, "exported": 0.6, "decomposed": 0.25}
# How often a program on each route has gradients, runs under autocast, and is called with other sizes.
FEATURES = {
    "text": (0, 0, 0.3),
    "listed": (0.9, 0.2, 0.1),
    "compiled": (0.7, 0.3, 0.15),
    "exported": (0, 0.3, 0),
    "decomposed": (0, 0.3, 0),
}
# Dynamo alone takes ten seconds over eight nested slices of a symbolic size, and a program is captured for each tier.
PATIENCE_WITH_DYNAMO = 6


@dataclasses.dataclass(frozen=True)
class Case:
    """All that decides what is run. A family or a route that is not given follows from the seed."""

    seed: int
    family: str
    route: str

    @staticmethod
    def of(seed, family=None, route=None):
        rng = random.Random(f"case {seed}")
        families = {
            name: share for name, share in FAMILY_SHARES.items() if name not in TEXT_FAMILIES or route in (None, "text")
        }
        drawn = rng.choices(list(families), list(families.values()))[0]
        family = family or drawn
        # Attention has other ops for training, and one large kernel decides its cost either way.
        routes = ROUTE_SHARES | ({"text": 44, "listed": 55} if family == "attention" else {})
        drawn = rng.choices(list(routes), list(routes.values()))[0]
        return Case(seed, family, "text" if family in TEXT_FAMILIES else route or drawn)

    def command(self):
        return f"python fuzz.py --first {self.seed} --count 1 --family {self.family} --route {self.route}"

    def program(self):
        if self.family in EXACT_FAMILIES:
            return random_program(self.seed, EXACT_FAMILIES[self.family])
        if self.family == "quantized":
            return fuzz_quantized.random_program(self.seed)
        rng = random.Random(f"features {self.seed}")
        gradients, autocast, resized = (rng.random() < share for share in FEATURES[self.route])
        dtype = rng.choice([torch.bfloat16, torch.bfloat16, torch.float16]) if autocast else None
        return random_layers(self.family, self.seed, gradients, dtype, resized)

    def fault(self, program, folder, tally):
        rng = random.Random(f"targets {self.seed}")
        isas = [isa for isa, tier in TARGETS if tier == "optimized"]
        (isa,) = rng.choices(isas, [1 if isa == "wide" else 4 for isa in isas])  # LLVM is slow to split vectors.
        targets = [(isa if (isa, "baseline") in TARGETS else "avx2", "baseline"), (isa, "optimized")]
        torch.set_num_threads(3 if rng.random() < 0.1 else 1)
        if self.family == "quantized":
            return fuzz_quantized.fault_of(program, targets, folder)
        if self.family not in EXACT_FAMILIES:
            return fault_on_route(program, self.route, targets, folder, tally)
        for (isa, tier), repeated in zip(targets, (None, rng.choice([0, 0, 1, 2]) % len(program.calls)), strict=True):
            with mock.patch.dict(os.environ, TIERCEL_ISA=isa):
                if fault := fault_of(program, folder / "program.tir", tier, repeated=repeated):
                    return f"{tier} with {isa}, {fault}"
        return None

    def reproducer(self, program, fault):
        """A .tir file."""
        notes = [self.command(), *fault.splitlines(), *(f"Called with {call}" for call in program.calls)]
        if self.family not in EXACT_FAMILIES:
            notes.append(f"Gradients: {program.gradients}. Autocast: {program.autocast}.")
        return "".join(f"# {note}\n" for note in notes) + program.text()


def shrunk(program, fault, fault_in, seconds=3):
    """Drops whatever the program still fails without, for as long as there is time."""

    def smaller():
        for field in ("calls", "results", "lines"):
            items = getattr(program, field)
            for k in reversed(range(len(items) if field != "calls" or len(items) > 1 else 0)):
                yield dataclasses.replace(program, **{field: items[:k] + items[k + 1 :]})

    def attempts():
        for candidate in smaller():
            if time.process_time() > end:
                return
            try:
                if found := fault_in(candidate):
                    yield candidate, found
            except Exception:  # Eager rejects it, as when it uses a value whose line has gone.
                continue

    end = time.process_time() + seconds
    while step := next(attempts(), None):
        program, fault = step
    return program, fault


def run(case, scratch):
    """Returns a reproducer or None, and what the case adds to the run's totals."""
    folder, tally, start = Path(scratch, str(os.getpid())), Counter(), time.process_time()
    folder.mkdir(exist_ok=True)
    settings = mock.patch.dict(os.environ, TIERCEL_CACHE_DIR=str(scratch), TIERCEL_VERIFY="1")
    threads, program, report = torch.get_num_threads(), case.program(), None
    with settings, warnings.catch_warnings(action="ignore"), torch.no_grad(), counting() as gained:
        try:
            if fault := case.fault(program, folder, tally):
                report = case.reproducer(
                    *shrunk(program, fault, lambda smaller: case.fault(smaller, folder, Counter()))
                )
        except Exception:
            report = case.reproducer(program, f"Eager or the fuzzer itself failed.\n{traceback.format_exc(-4)}")
    torch.set_num_threads(threads)
    tally.update(gained.calls, guard_failures=gained.guard_failures)
    tally.update({("in PyTorch", op): count for op, count in gained.host_ops.items()})
    for name in ("all", case.family, case.route):
        tally.update({("programs", name): 1, ("seconds", name): time.process_time() - start})
    return report, tally


def summary(totals):
    lines = [
        f"{name:12} {count:6} programs, {1000 * totals['seconds', name] / count:6.1f} ms of CPU each"
        for name in (*FAMILY_SHARES, *ROUTES, "all")
        if (count := totals["programs", name])
    ]
    calls = {tier: totals[tier] for tier in ("interpreter", "baseline", "optimized")}
    hosted = {key[1]: count for key, count in totals.items() if key[0] == "in PyTorch"}
    lines.append(f"calls {calls}, guard failures {totals['guard_failures']}, in PyTorch {hosted}")
    return [*lines, f"{totals['bounded']} of {totals['elements']} rounded elements had a bound"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10000)
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--family", choices=FAMILY_SHARES, help="only programs of this family")
    parser.add_argument("--route", choices=ROUTES, help="only this way into Tiercel")
    parser.add_argument("--patience", type=float, default=20, help="seconds of CPU after which a program hangs")
    reproducers = Path(__file__).resolve().parents[2] / "build/fuzz"
    parser.add_argument("--out", type=Path, default=reproducers, help="the folder for reproducers")
    options = parser.parse_args()
    if options.family in TEXT_FAMILIES and options.route not in (None, "text"):
        parser.error(f"the {options.family} family has only the text route")
    case_of = functools.partial(Case.of, family=options.family, route=options.route)
    torch.set_num_threads(1)  # A fork would not inherit OpenMP's threads.
    gc.freeze()  # Or each full collection would walk all of PyTorch.
    seeds, failed, totals = range(options.first, options.first + options.count), [], Counter()
    with tempfile.TemporaryDirectory() as scratch:

        def work(seed):
            if (case := case_of(seed)).route == "compiled":
                watch(options.patience * PATIENCE_WITH_DYNAMO)
            return run(case, scratch)

        for seed, answer, death in outcomes(work, seeds, options.jobs, options.patience):
            report, tally = answer or (case_of(seed).reproducer(case_of(seed).program(), death), {})
            totals.update(tally)
            if report:
                failed.append(seed)
                options.out.mkdir(parents=True, exist_ok=True)
                (options.out / f"fuzz_{seed}.tir").write_text(report)
                print(report, flush=True)
    gc.unfreeze()
    print(*summary(totals), f"{options.count} programs, {len(failed)} failed {sorted(failed)}", sep="\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
