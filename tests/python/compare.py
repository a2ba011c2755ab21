"""Runs a function in eager and under Tiercel, and compares all that a caller can see."""

import contextlib
import copy
import functools
import os
import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import tiercel
from tiercel import _core

ON_GPU = "pretend_gpu" in sys.modules
# The tier of a call that has just been compiled.
COMPILED = "cuda" if ON_GPU else "baseline"

if ON_GPU:
    TARGETS = [("avx2", "optimized")]
# A CPU without AVX-512 still runs its schedules, through LLVM.
elif torch.backends.cpu.get_cpu_capability() == "AVX512":
    TARGETS = [(isa, tier) for isa in ("avx2", "avx512") for tier in ("baseline", "optimized")]
else:
    TARGETS = [("avx2", "baseline"), ("avx2", "optimized"), ("wide", "optimized")]


@contextlib.contextmanager
def counting():
    """Yields what `stats()` gains inside the block, filled in when the block ends."""
    if ON_GPU or torch.cuda.is_initialized():
        tiercel.wait()  # Its only compiled tier is made in the background.
    before, gained = tiercel.stats(), SimpleNamespace()
    yield gained
    for name, after in tiercel.stats().items():
        is_table = isinstance(after, dict)
        setattr(gained, name, dict(Counter(after) - Counter(before[name])) if is_table else after - before[name])


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def seed_generators():
    torch.default_generator.manual_seed(1)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(1)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def relative_error(got, want):
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


def facts_of(result, args, versions):
    everything = tensors(result) + tensors(args)
    storages = [t.untyped_storage().data_ptr() if t.numel() else -k - 1 for k, t in enumerate(everything)]
    return {
        "strides": [
            [step for step, n in zip(t.stride(), t.shape, strict=True) if n > 1 and t.numel()] for t in everything
        ],
        "aliasing": [storages.index(storage) for storage in storages],
        "written": [t._version > version for t, version in zip(tensors(args), versions, strict=True) if t.numel()],
    }


def observe(fn, args):
    """A deep copy keeps the strides, the offsets and the shared storages of the arguments."""
    args = copy.deepcopy(args)
    versions = [t._version for t in tensors(args)]
    seed_generators()
    result = fn(*args)
    return {"result": result, "arguments": tensors(args)}, facts_of(result, args, versions)


def assert_same(compiled, fn, args, exact=False, **tolerance):
    (got, got_facts), (want, want_facts) = observe(compiled, args), observe(fn, args)
    torch.testing.assert_close(got, want, equal_nan=True, **({"rtol": 0, "atol": 0} if exact else tolerance))
    assert got_facts == want_facts


@contextlib.contextmanager
def one_capture():
    """Yields a function that picks a target. Each graph captured for "auto" then runs as a Function for that."""
    make, picked = _core.Function, []

    class ByTarget:
        def __init__(self, graph, tier, *settings):
            @functools.cache
            def made_for(target):
                def own(tier):
                    return target[1] if tier == "auto" else tier

                *others, regions = settings
                regions = {name: (own(its_tier), cap) for name, (its_tier, cap) in regions.items()}
                return make(graph, own(tier), *others, regions)

            self._function = lambda: made_for(picked[-1])

        def entry(self):
            return lambda *args: self._function().entry()(*args)

        def consume(self, args):
            return self._function().consume(args)

    def pick(isa, tier):
        picked.append((isa, tier))
        os.environ["TIERCEL_ISA"] = isa

    torch._dynamo.reset()
    with mock.patch.object(_core, "Function", ByTarget), mock.patch.dict(os.environ):
        yield pick


def check(fn, *args, hosted=(), dynamic=False, **comparison):
    """Compares every tier, in each instruction set. Only `hosted` ops may run in PyTorch."""
    # With no fallback a GPU has one tier, which leaves nothing to PyTorch's libraries.
    fallback = bool(hosted) or not ON_GPU
    with one_capture() as pick:
        compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=dynamic, options={"fallback": fallback})
        for isa, highest in TARGETS:
            pick(isa, highest)
            for tier in ("interpreter" if fallback else "cuda", "cuda" if ON_GPU else highest):
                with counting() as gained:
                    assert_same(compiled, fn, args, **comparison)
                assert gained.calls == {tier: 1}
                assert set(gained.host_ops) == set(hosted)


def leaves_of(fn, args):
    weights = list(fn.parameters()) if isinstance(fn, torch.nn.Module) else []
    return [x for x in tensors(args) + weights if x.requires_grad]


def gradients(compiled, fn, args):
    """The results, and what random tangents for them give. `fn` is what `compiled` was made from."""
    seed_generators()
    with torch.enable_grad():
        result = compiled(*args)
        roots = [y for y in tensors(result) if y.requires_grad]
        tangents = [torch.randn(y.shape).to(y.dtype) for y in roots]
        return result, torch.autograd.grad(roots, leaves_of(fn, args), tangents, allow_unused=True)


def assert_near(got, want, tolerance):
    """Each tensor by its norm, since sums in another order differ most in their smallest elements."""
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point() and theirs.any():
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert relative_error(ours, theirs) < tolerance
        else:
            torch.testing.assert_close(ours, theirs)


def check_gradients(fn, *args, hosted=(), dynamic=False, tolerance=1e-5, targets=TARGETS):
    """Compares the forward and the backward graph on every tier."""
    want = gradients(fn, fn, args)
    with one_capture() as pick:
        compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=dynamic)
        for isa, highest in targets:
            pick(isa, highest)
            for tier in ("interpreter", highest):
                with counting() as gained:
                    assert_near(gradients(compiled, fn, args), want, tolerance)
                assert gained.calls == {tier: 2}
                assert set(gained.host_ops) == set(hosted)


def executable_bytes():
    maps = re.findall(r"(\w+)-(\w+) r.xp \w+ 00:00 0 *\n", Path("/proc/self/maps").read_text())
    return sum(int(end, 16) - int(start, 16) for start, end in maps)


def climb(compiled, *args):
    """Return the tier of each call, until one is optimized."""
    tiers = []
    while "optimized" not in tiers and len(tiers) < 20000:
        with counting() as gained:
            compiled(*args)
        tiers += gained.calls
    return tiers
