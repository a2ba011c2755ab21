"""Runs the cases of one of PyTorch's suites in worker processes, so that a crash or a hang costs one case."""

import argparse
import collections
import dataclasses
import itertools
import logging
import math
import multiprocessing
import multiprocessing.connection
import os
import random
import tempfile
import time
import traceback
import warnings
import zlib
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

NATIVE, HOSTED, IN_PYTHON = "native", "used PyTorch", "stayed in Python"
RAISED, RAISED_BY_HOST = "raised in Tiercel", "raised in PyTorch"
DYNAMOS, UNSTEADY = "differed in Dynamo", "differed in eager"
WRONG, CRASHED = "wrong", "crashed"
FAULTS = (WRONG, CRASHED)
# Of the inputs that are drawn, every such one goes to LLVM in place of asmjit, which is several times as quick.
OPTIMIZED_EVERY = 8


class Outcome(NamedTuple):
    kind: str
    detail: str = ""
    native_ops: frozenset = frozenset()
    host_ops: frozenset = frozenset()
    declined_ops: frozenset = frozenset()  # Those of the host ops that are native for other arguments.
    seconds: float = 0  # Of CPU time.


class Case(NamedTuple):
    way: str
    label: str
    run: object  # Returns an Outcome.


def parser_for(description, ways):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the entries to run; all by default")
    parser.add_argument("--way", action="append", choices=ways)
    parser.add_argument("--dtype", action="append", type=lambda name: getattr(torch, name))
    parser.add_argument("--tier", choices=["baseline", "optimized"], help="both by default, on different inputs")
    parser.add_argument("--samples", type=int, help="inputs for each entry, way and dtype")
    parser.add_argument("--all", action="store_true", help="every input, in every dtype, on every tier")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no case after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=300, help="seconds before one case counts as a hang")
    parser.add_argument("--verbose", action="store_true", help="print every case, and the ops that ran in PyTorch")
    parser.set_defaults(shown=(DYNAMOS, UNSTEADY))  # The kinds of outcome that are printed, besides faults.
    return parser


def seed_inputs(options, *key):
    """PyTorch's generators of inputs draw from all three."""
    seed = zlib.crc32(repr((options.seed, *key)).encode())
    (torch.default_generator if options.device == "cpu" else torch).manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def draw(options, inputs, count, *key, favoured=None):
    """Yields the place, the input and the tier for `count` of the inputs, and for as many of the `favoured` ones."""
    chance = random.Random(repr((options.seed, *key)))
    count = len(inputs) if options.all else min(len(inputs), options.samples or count)
    places = chance.sample(range(len(inputs)), count)
    others = [place for place, x in enumerate(inputs) if favoured and place not in places and favoured(x)]
    for place in sorted(places + chance.sample(others, min(count, len(others)))):
        drawn = "baseline" if chance.randrange(OPTIMIZED_EVERY) else "optimized"
        for tier in [options.tier] if options.tier else ["baseline", "optimized"] if options.all else [drawn]:
            yield place, inputs[place], tier


def draw_dtypes(options, dtypes, others, *key):
    """The first of the dtypes and some others, unless the options name them."""
    if options.dtype or options.all:
        return [dtype for dtype in dtypes if dtype in (options.dtype or dtypes)]
    rest = list(dtypes[1:])
    random.Random(repr((options.seed, *key))).shuffle(rest)
    return [*dtypes[:1], *rest[:others]]


def _chosen(entries, options):
    return [(name, entry) for name, entry in entries if not options.names or _names_of(name) & set(options.names)]


def _names_of(name):
    return {name, name.partition(":")[0]}


def _serve(pipe, entries_of, cases_of, options):
    entries = _chosen(entries_of(), options)
    torch._C._set_cudnn_allow_tf32(False)  # PyTorch's suites lock the public flag.
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)  # PyTorch logs each error input and many graph breaks.
    torch.set_num_threads(max(1, torch.get_num_threads() // options.jobs))
    spent = 0
    while task := pipe.recv():
        place, done = task
        for case in itertools.islice(cases_of(entries[place][1], options), done, None):
            pipe.send(case._replace(run=None))
            try:
                outcome = case.run()
            except Exception:
                outcome = Outcome(WRONG, traceback.format_exc())
            if options.device == "cuda":
                torch.cuda.synchronize()  # After a fault on a GPU this raises, and a new worker goes on.
            before, spent = spent, time.process_time()
            pipe.send(outcome._replace(seconds=spent - before))
        pipe.send(None)


@dataclasses.dataclass
class _Worker:
    process: multiprocessing.Process
    pipe: multiprocessing.connection.Connection
    place: int = 0  # Of its entry.
    done: int = 0  # That entry's cases.
    case: Case | None = None
    heard: float = 0


class _Tally:
    def __init__(self, verbose, shown):
        self.verbose, self.shown = verbose, shown
        self.counts = collections.defaultdict(collections.Counter)
        self.seconds = collections.Counter()
        self.native_ops, self.host_ops, self.declined_ops = set(), set(), set()

    def add(self, name, case, outcome):
        self.counts[case.way][outcome.kind] += 1
        self.seconds[case.way] += outcome.seconds
        self.native_ops |= outcome.native_ops
        self.host_ops |= outcome.host_ops
        self.declined_ops |= outcome.declined_ops
        if self.verbose or outcome.kind in (*FAULTS, *self.shown):
            print(
                f"{outcome.kind}: {name}, {case.way}, {case.label} ({outcome.seconds:.2f} s): {outcome.detail}",
                flush=True,
            )

    def report(self):
        for way, counts in sorted(self.counts.items()):
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
            print(f"{way}: {kinds} ({self.seconds[way]:.0f} s)")
        print(f"{len(self.native_ops)} native overloads compared alone; {len(self.host_ops)} ops ran in PyTorch")
        print("Native ops that declined a call:", *sorted(self.declined_ops))
        if self.verbose:
            print(*sorted(self.host_ops))
        faults = sum(counts[kind] for counts in self.counts.values() for kind in FAULTS)
        print(f"{sum(counts.total() for counts in self.counts.values())} cases, {faults} faults")
        return faults


def _run(entries_of, cases_of, options, tally):
    # Importing the suites takes seconds, but a forked child can use no GPU.
    context = multiprocessing.get_context("fork" if options.device == "cpu" else "spawn")
    entries, deadline = _chosen(entries_of(), options), time.monotonic() + options.seconds
    tasks, workers = collections.deque((place, 0) for place in range(len(entries))), {}
    if options.seconds < math.inf:
        random.Random(options.seed).shuffle(tasks)

    def assign(worker):
        task = tasks.popleft() if tasks and time.monotonic() < deadline else None
        worker.pipe.send(task)
        if task:
            (worker.place, worker.done), worker.heard = task, time.monotonic()
        else:
            workers.pop(worker.pipe).process.join()

    def start():
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, entries_of, cases_of, options), daemon=True)
        process.start()
        theirs.close()
        workers[ours] = _Worker(process, ours)
        assign(workers[ours])

    def record(worker, outcome):
        case = worker.case or Case("inputs", "making them", None)
        tally.add(entries[worker.place][0], case, outcome)
        worker.done, worker.case = worker.done + 1, None

    def abandon(worker):
        worker.process.kill()
        workers.pop(worker.pipe).process.join()
        tasks.append((worker.place, worker.done))

    def replace(worker, is_hung):
        if is_hung:
            worker.process.kill()
        workers.pop(worker.pipe).process.join()
        if worker.case:
            tasks.appendleft((worker.place, worker.done + 1))
        record(worker, Outcome(CRASHED, "it hung" if is_hung else f"exit status {worker.process.exitcode}"))
        if tasks and time.monotonic() < deadline:
            start()

    for _ in range(min(options.jobs, len(tasks))):
        start()
    while workers:
        ready = multiprocessing.connection.wait(list(workers), timeout=1)
        for worker in list(workers.values()):
            if worker.pipe not in ready:
                if time.monotonic() - worker.heard > options.timeout:
                    replace(worker, is_hung=True)
                continue
            try:
                message = worker.pipe.recv()
            except (EOFError, ConnectionResetError):
                replace(worker, is_hung=False)
                continue
            if message is None:
                assign(worker)
            elif isinstance(message, Case):
                worker.case = message
            else:
                record(worker, message)
                if time.monotonic() >= deadline:
                    abandon(worker)
            worker.heard = time.monotonic()
    if tasks:
        print(f"Time ran out with {len(tasks)} of the {len(entries)} entries unfinished")


def run_suite(parser, arguments, entries_of, cases_of):
    """Returns whether any case is at fault.

    `entries_of()` pairs names with what `cases_of` takes. Each must give the same each time that it is asked.
    """
    options = parser.parse_args(arguments)
    if unknown := set(options.names).difference(*(_names_of(name) for name, _ in entries_of())):
        parser.error(f"there is no entry named {min(unknown)}")
    tally = _Tally(options.verbose, options.shown)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TIERCEL_CACHE_DIR=cache, TIERCEL_VERIFY="1"),
    ):
        _run(entries_of, cases_of, options, tally)
    return tally.report() > 0
