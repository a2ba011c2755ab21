"""Tiercel holds on to no memory that eager would have freed, or never have taken."""

import contextlib
import re
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import tiercel
from compare import counting
from exporting import save


def stack_of(block, between):
    def stack(x):
        for _ in range(3):
            x = block(x * 2)
            between.append(StorageWeakRef(x.untyped_storage()))
        return x.sum()

    return stack


def checkpointed(stack, x):
    return checkpoint(stack, x, use_reentrant=False)


def offloaded(stack, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda copy: copy):
        return stack(x)


@pytest.mark.parametrize("around", [checkpointed, offloaded])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.filterwarnings("ignore:.*its own gradient")
def test_hooks_free_what_passes_between_compiled_blocks(around, order):
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8, requires_grad=True)

    def block(x):
        return (x @ weight).tanh() + x

    def derivatives(f):
        def noting(x):
            between.append(StorageWeakRef(x.untyped_storage()))
            return f(x)

        between = []
        loss = around(stack_of(noting, between), x)
        assert all(each.expired() for each in between)
        if order == 2:
            loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return torch.autograd.grad(loss, (x, weight))

    compiled = torch.compile(block, backend="tiercel")
    with torch.enable_grad(), counting() as gained:
        for _ in range(2):
            torch.testing.assert_close(derivatives(compiled), derivatives(block), rtol=1e-3, atol=1e-3)
    assert gained.calls["baseline"]


@pytest.mark.parametrize("alias", [torch.detach, lambda x: x.data])
def test_a_packed_input_that_has_changed_is_not_used_again(alias):
    compiled, x = torch.compile(lambda x: (x + 1).sin(), backend="tiercel"), torch.randn(4, requires_grad=True)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
        y = compiled(inner := x * 2).sum()
        alias(inner).add_(1)
        with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="modified in place"):
            torch.autograd.grad(y, x, create_graph=True)


def resident_megabytes():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@pytest.fixture
def load(tmp_path):
    def from_body(body, **options):
        (path := tmp_path / "f.tir").write_text(f"def f(x, y):\n    {body}\n")
        return tiercel.load(path, options)

    return from_body


def test_threads_that_take_turns_share_one_arena(load):
    f, x, w = load("return ((x @ y).relu().t() @ x).sum()", tier="baseline"), torch.rand(4096, 2), torch.rand(2, 2048)
    want = [f(x, w), f(x, w)][-1]
    before = resident_megabytes()
    with contextlib.ExitStack() as stack, counting() as gained:
        for _ in range(6):
            assert stack.enter_context(ThreadPoolExecutor(1)).submit(f, x, w).result() == want
        assert resident_megabytes() - before < 32  # One arena.
    assert gained.calls == {"baseline": 6}


@pytest.fixture
def mapped(tmp_path):
    """A write to it would end the process."""
    np.save(tmp_path / "x.npy", np.arange(1 << 18, dtype="f4").reshape(-1, 4))
    return np.load(tmp_path / "x.npy", mmap_mode="r")


def test_a_read_only_array_is_not_copied(load, mapped, tmp_path):
    def fn(x, y):
        return y.add_(x[:2]) * 2

    exported = tiercel.load(save(tmp_path / "f.pt2", fn, torch.ones(mapped.shape), torch.ones(2, 4)))
    for f in (load("return y.add_(x[:2]) * 2"), exported):
        tracemalloc.start()
        results = [f(mapped, np.ones((2, 4), "f4")) for _ in range(3)]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < mapped.nbytes / 4
        np.testing.assert_array_equal(results, [(mapped[:2] + 1) * 2] * 3)


@pytest.mark.parametrize(
    "body",
    [
        "x[1] = 5",
        "x[1:].t().mul_(y)",
        "aten.cauchy_.default(x[0])",
        "aten.linalg_matrix_exp.default(x[:4] * 0)\n    x[:2].zero_()",
        "aten.sin.out(x[0] + 1, out=x[1])",
    ],
)
def test_any_write_to_it_is_refused(load, mapped, body):
    f = load(body)
    for _ in range(3):
        with pytest.raises(ValueError, match="read-only"):
            f(mapped, 2)


def test_no_writable_view_of_it_leaves_the_call(load, mapped):
    view = load("return x[1:3]")(mapped, 0)
    assert np.shares_memory(view, mapped)
    assert not view.flags.writeable
    load("return x[1:3]")(mapped, torch.ones(1)).zero_()
    load("y.kept = x[1:3]")(mapped, holder := SimpleNamespace())
    holder.kept.zero_()
    assert mapped[1, 0] == 4


def test_a_view_keeps_its_read_only_array_alive(load):
    array = np.arange(6.0)
    array.flags.writeable = False
    view, alive = load("return x[2:]")(array, 0), weakref.ref(array)
    del array
    assert alive() is not None
    assert view.tolist() == [2, 3, 4, 5]


def test_a_number_that_is_kept_from_each_chunk_does_not_keep_the_chunk(load):
    loaded = load(
        "return " + " + ".join(f"(x * {k}).sort(1)[0].cumsum(0).mean()" for k in range(2, 26)), tier="baseline"
    )
    x, before = torch.rand(2000, 1000), resident_megabytes()
    for _ in range(3):
        loaded(x, x)
    assert resident_megabytes() - before < 120  # A chunk is 8 MB, and its order 16.
