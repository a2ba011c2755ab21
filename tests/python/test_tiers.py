"""The optimized tier: when it starts, what it gives, and its cache."""

import gc
import json
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import tiercel
from compare import climb, counting, executable_bytes, threads


def block(x, w):
    return F.layer_norm(F.gelu(x @ w).softmax(-1) @ w.t() + x, x.shape[-1:])


def test_a_hot_function_climbs_every_tier():
    """How soon is tested in tests/runtime/cpu, with given times."""
    compiled, args = torch.compile(block, backend="tiercel"), (torch.randn(300, 200), torch.randn(200, 260))
    with counting() as gained:
        results = [compiled(*args), compiled(*args)]
    assert gained.calls == {"interpreter": 1, "baseline": 1}
    tiers = climb(compiled, *args)
    assert tiers == ["baseline"] * (len(tiers) - 1) + ["optimized"]
    assert torch.equal(compiled(*args), results[1])


def test_a_named_tier_runs_every_call_after_the_first():
    args = torch.randn(70, 50), torch.randn(50, 90)
    for tier in ("optimized", "baseline"):
        compiled = torch.compile(block, backend="tiercel", options={"tier": tier})
        with counting() as gained:
            for _ in range(4):
                compiled(*args)
        assert (gained.calls, gained.variants_compiled) == ({"interpreter": 1, tier: 3}, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_compiled_tiers_give_the_same_bits_on_any_number_of_threads(dtype, first_tier):
    def fn(x, w, image, filters):
        functions = torch.exp, torch.expm1, torch.log, torch.tanh, torch.erf, torch.sin, torch.tan, torch.Tensor.int
        math = [f(x * scale) for f in functions for scale in (1, -110, 1e6)]
        return math, x.abs() ** x, x.sum(), x.var(0), block(x, w), x[:1] @ w, F.conv2d(image, filters, padding=1)

    args, results = [torch.randn(s).to(dtype) for s in ((200, 900), (900, 70), (1, 20, 30, 30), (24, 20, 3, 3))], []
    for tier, count in ((first_tier, 1), ("optimized", 3)):
        compiled = torch.compile(fn, backend="tiercel", options={"tier": tier})
        with threads(count), counting() as gained:
            results.append([compiled(*args) for _ in range(2)][1])
        assert gained.calls[tier] == 1
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def test_without_avx2_llvm_takes_the_baselines_place(monkeypatch):
    monkeypatch.setenv("TIERCEL_ISA", "portable")
    compiled, args = torch.compile(block, backend="tiercel"), (torch.randn(9, 20), torch.randn(20, 30))
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(compiled(*args), block(*args))
            tiercel.wait()
    assert set(gained.calls) == {"interpreter", "optimized"}


def test_code_is_freed_with_its_function(tmp_path):
    def loaded(k):
        (path := tmp_path / "f.tir").write_text(f"def f(x):\n    return x * {k}.5")
        function = tiercel.load(path, {"tier": "optimized"})
        assert [function(torch.ones(1)).item() for _ in range(2)] == [k + 0.5] * 2
        return function

    gc.collect()
    functions = [loaded(k) for k in range(30)]
    with_code = executable_bytes()
    del functions
    gc.collect()
    assert with_code - executable_bytes() >= 30 * 4096


@pytest.fixture
def run(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x):\n    return (x @ x).softmax(0).cumsum(1)")
    preamble = f"import json, os, torch, tiercel\npath = {str(tmp_path / 'f.tir')!r}\n"
    preamble += "x = torch.arange(2500.).view(50, 50).sin()\n"

    def in_new_process(script, cache=tmp_path / "cache"):
        environment = os.environ | {"TIERCEL_CACHE_DIR": str(cache)}
        done = subprocess.run(
            [sys.executable, "-W", "error::RuntimeWarning", "-c", preamble + script],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return in_new_process


OPTIMIZED = """
f = tiercel.load(path, {"tier": "optimized"})
result, stats = [f(x) for _ in range(2)][1], tiercel.stats()
print(json.dumps([stats["kernels_compiled"], stats["cache_hits"], stats["calls"]["optimized"], result.tolist()]))
"""


@pytest.mark.full
def test_a_second_process_reads_the_cache_and_rebuilds_what_is_damaged(run, tmp_path):
    kernels, hits, calls, result = run(OPTIMIZED)
    entries = sorted((tmp_path / "cache/kernels").iterdir())
    assert (len(entries), hits, calls) == (kernels, 0, 1)
    assert {path.stat().st_mode & 0o077 for path in [*entries, entries[0].parent]} == {0}
    entries[0].write_bytes(entries[0].read_bytes()[:-9])
    assert run(OPTIMIZED) == [1, kernels - 1, 1, result]
    assert run(OPTIMIZED) == [0, kernels, 1, result]
    assert run(OPTIMIZED, cache="/proc/no/such/folder") == [kernels, 0, 1, result]


FORK_AND_EXIT = """
os.environ["TIERCEL_ISA"] = "portable"  # Its second call starts the background at once.
torch.set_num_threads(1)
def started(n):
    f = tiercel.load(path)
    return f, [f(x[:n, :n]) for _ in range(2)][0]
f, want = started(50)
if (child := os.fork()) == 0:
    tiercel.wait()
    os._exit(0 if torch.allclose(f(x), want, atol=1e-5) and tiercel.stats()["calls"]["optimized"] else 1)
print(os.waitpid(child, 0)[1])
pending = [started(n) for n in range(20, 40)]
"""


@pytest.mark.full
def test_a_fork_and_an_exit_during_a_compilation(run):
    assert run(FORK_AND_EXIT) == 0
