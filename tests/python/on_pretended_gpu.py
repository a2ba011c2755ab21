"""Tests that need `-p pretend_gpu`. test_cuda_backend.py runs them in a process of their own."""

import contextlib
import ctypes
import functools
import gc
import math
import os
import types
from ctypes import byref, c_void_p
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import gpu_check
import pretend_gpu
import tiercel
from compare import counting
from gpu_behaviours import BEHAVIOURS, deterministic_algorithms, fuzzed_programs_agree, settled, whole
from gpu_features import FEATURES, replayed
from stand_in import take_lines, take_log
from tiercel import _backend
from tiercel._recording.facts import FACTS

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
driver = ctypes.CDLL(FOLDER / "libcuda.so.1")


@contextlib.contextmanager
def on_a_new_stream():
    context, stream = c_void_p(), pretend_gpu.current_stream
    driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    assert driver.cuStreamCreate(byref(stream), 1) == 0
    try:
        yield stream
    finally:
        stream.value = None
        driver.cuCtxPopCurrent_v2(byref(context))


def log_of(work):
    gc.collect()
    take_log(FOLDER)
    work()
    return take_log(FOLDER)


def load(tmp_path, text, **options):
    (path := tmp_path / "f.tir").write_text(text)
    return tiercel.load(path, {"tier": "optimized", **options})


@pytest.mark.parametrize("behaviour", BEHAVIOURS + FEATURES)
def test_behaviours(behaviour):
    with torch.device("cpu"):
        behaviour()


def test_random_programs():
    """The last writes to one of two views of a tensor."""
    fuzzed_programs_agree([10, 11, 12, 13, 30], "cpu")


def test_work_goes_to_the_current_stream_and_only_a_check_waits():
    x, ids = whole(9, 4), torch.tensor([1, 8])
    plain = settled(lambda x: x * 2 + 1, (x,))
    with on_a_new_stream():
        assert log_of(lambda: plain(x)) == {"launch on a stream": 1}
    checked = settled(lambda x, ids: x[ids], (x, ids))
    assert log_of(lambda: checked(x, ids)) == {"launch": 2, "wait": 1}


def test_the_gpus_check_of_streams_allows_for_kernels_that_load_lazily(monkeypatch):
    loaded, waits, fill = [], [], torch.Tensor.fill_

    def fill_lazily(x, value):  # As on CUDA, the first use waits for the queue.
        waits.extend([] if loaded else ["loading"])
        loaded.append(value)
        return fill(x, value)

    def sleep(cycles):
        waits.clear()
        take_log(FOLDER)

    def is_idle():
        log = take_log(FOLDER)
        assert log["launch on a stream"] == 1
        return bool(waits or log["wait"])

    side = types.SimpleNamespace(wait_stream=lambda other: None, query=is_idle)
    parts = {
        "Stream": lambda: side,
        "current_stream": lambda: None,
        "stream": lambda _: on_a_new_stream(),
        "_sleep": sleep,
    }
    monkeypatch.setattr(gpu_check, "torch", types.SimpleNamespace(cuda=types.SimpleNamespace(**parts)))
    monkeypatch.setattr(torch.Tensor, "fill_", fill_lazily)
    gpu_check.work_follows_the_current_stream()
    assert loaded[-1] == 3


def test_a_check_of_an_input_waits_for_none_of_the_calls_other_work():
    x, ids = whole(9, 40), torch.randint(40, (9, 1))
    compiled = settled(lambda x, ids: x.log_softmax(1).gather(1, ids), (x, ids))
    log_of(lambda: None)
    compiled(x, ids)
    assert take_lines(FOLDER)[:3] == ["launch", "wait", "launch"]
    log_of(lambda: None)
    with pytest.raises(RuntimeError, match="out of range"):
        compiled(x, ids + 40)
    assert take_lines(FOLDER) == ["launch", "wait"]


def test_kernels_are_loaded_without_the_gil(tmp_path):
    log = log_of(lambda: load(tmp_path, "def f(x):\n    return x * 107\n", fallback=False)(torch.ones(3)))
    assert (log["load"], log["load with the GIL"]) == (1, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_casts_to_integers_saturate(tmp_path, dtype):
    """These are eager's results on a GPU. It goes through int32 to an int8, and through int64 to a uint8."""
    f = load(tmp_path, "def f(x):\n    return x.int(), x.long(), x.to(int8), x.to(uint8)\n", fallback=False)
    results = f(torch.tensor([math.inf, -math.inf, 3e9, -3e9, -2.5], dtype=dtype))
    assert [each.tolist() for each in results] == [
        [2**31 - 1, -(2**31), 2**31 - 1, -(2**31), -2],
        [2**63 - 1, -(2**63), 3 * 10**9, -3 * 10**9, -2],
        [-1, 0, -1, 0, -2],
        [255, 0, 0, 0, 254],
    ]
    assert f(torch.tensor([math.nan], dtype=torch.float32))[0].tolist() == [0]


def test_casts_of_constants_saturate_too(tmp_path):
    reals = "full_like(x, 3e9, dtype=float32)", "arange(3, device=x.device) * 3e9", "zeros(3, device=x.device) / 0"
    body = ", ".join(f"x + ({each}).int(), x + x.repeat(2)[1:4].copy_({each})" for each in reals)
    results = load(tmp_path, f"def f(x):\n    return {body}\n", fallback=False)(torch.zeros(3, dtype=torch.int32))
    most = 2**31 - 1
    assert [each.tolist() for each in results] == [[most] * 3] * 2 + [[0, most, most]] * 2 + [[0] * 3] * 2


def test_attention_of_our_own_is_laid_out_as_a_gpus_efficient_kernel_does(tmp_path):
    text = "def f(q):\n    return scaled_dot_product_attention(q, q, q).transpose(1, 2).view(2, 8, 48)\n"
    q = torch.randn(2, 3, 8, 16)
    wanted = F.scaled_dot_product_attention(q, q, q).transpose(1, 2).flatten(2)
    torch.testing.assert_close(load(tmp_path, text, fallback=False)(q), wanted)


def test_deterministic_algorithms_fix_the_call_at_which_the_kernels_change(tmp_path):
    f, x = load(tmp_path, "def f(x):\n    return x * 109 + 1\n", tier="auto"), whole(7)
    with deterministic_algorithms(), counting() as gained:
        assert all(torch.equal(f(x), x * 109 + 1) for _ in range(3))
    assert gained.calls == {"interpreter": 1, "cuda": 2}


@pytest.mark.parametrize(
    "body",
    [
        "x.scatter_add(1, i, x)",
        "embedding_dense_backward(x, i[:, 0], 9, -1, False)",
        "max_pool2d_with_indices_backward(x[None], x[None], [3, 3], [1, 1], [1, 1], [1, 1], False, i[None])",
        "upsample_bilinear2d_backward(x[None, None], [4, 4], [1, 1, 3, 3], False)",
    ],
)
def test_deterministic_algorithms_launch_no_atomic_sum(tmp_path, body):
    text, x, i = f"def f(x, i):\n    return {body}\n", torch.randn(4, 4), torch.randint(4, (4, 4))
    leaning, alone = load(tmp_path, text), load(tmp_path, text, fallback=False)
    with deterministic_algorithms(), counting() as gained:
        assert all(torch.equal(leaning(x, i), leaning(x, i)) for _ in range(2))
        with pytest.raises(RuntimeError, match="no deterministic form"):
            alone(x, i)
    assert "cuda" not in gained.calls


@pytest.fixture
def choose_gpu(monkeypatch):
    """There are two, and the first is current."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    return lambda ordinal: monkeypatch.setattr(torch.cuda, "current_device", lambda: ordinal)


def test_a_graph_runs_in_pytorch_while_another_gpu_is_current(monkeypatch, choose_gpu):
    monkeypatch.setattr(_backend, "_uses_a_gpu", lambda _: True)
    x = whole(7)
    compiled = settled(lambda x: x + 1, (x,))
    choose_gpu(1)
    with counting() as gained, pytest.warns(RuntimeWarning, match="another GPU is the current one"):
        assert torch.equal(compiled(x), x + 1)
    assert "cuda" not in gained.calls


def test_a_recording_numbers_a_plain_gpu_and_holds_only_while_that_is_current(monkeypatch, choose_gpu):
    """Here the string "cpu" plays "cuda"."""
    monkeypatch.setitem(FACTS, "name_of_plain_gpu", lambda device: "cuda:0" if device == "cpu" else None)
    monkeypatch.setitem(FACTS, "uses_several_gpus", lambda: True)
    x = whole(7)
    marked = replayed(lambda x: x + torch.ones(7, device="cpu"), x)
    choose_gpu(1)
    assert "chosen_gpu(): expected 0, got 1" in tiercel.explain(marked, x)


def test_a_hot_plan_replays_as_a_graph():
    def fn(x):
        for dim in (0, 1, 0, 1):
            x.add_(x.amax(dim, keepdim=True).flip(1 - dim) % 3)

    x = whole(40, 300)
    compiled, twin = settled(fn, (x,)), x.clone()
    logs = [log_of(lambda: (compiled(x), fn(twin))) for _ in range(4)]
    assert torch.equal(x, twin)
    assert (set(logs[0]), logs[-1]) == ({"launch"}, {"graph": 1})


def test_the_callers_own_graph_gets_tiercels_kernels_and_no_wait():
    x, out, ids = whole(9), torch.zeros(9), torch.tensor([1, 8])
    checked = settled(lambda x, ids: x[ids], (x, ids))
    plain = torch.compile(lambda x, out: out.copy_(x * 5), backend="tiercel", options={"tier": "optimized"})
    plain(x, out), plain(x, out)
    graph, ready = c_void_p(), c_void_p()
    with on_a_new_stream() as stream, counting() as gained:
        assert driver.cuStreamBeginCapture_v2(stream, 1) == 0
        checked(x, ids), plain(x, out.zero_())
        del plain, checked
        torch._dynamo.reset()
        gc.collect()
        assert driver.cuStreamEndCapture(stream, byref(graph)) == 0
        x.add_(1)
        assert driver.cuGraphInstantiateWithFlags(byref(ready), graph, ctypes.c_uint64(0)) == 0
        assert driver.cuGraphLaunch(ready, stream) == 0
    assert torch.equal(out, x * 5)
    assert gained.calls == {"interpreter": 1, "cuda": 1}


def test_a_freed_functions_kernels_are_unloaded_before_the_next_are_loaded(tmp_path):
    def run(factor):
        f = load(tmp_path, f"def f(x):\n    return x * {factor}\n", fallback=False)
        assert f(torch.ones(3)).tolist() == [factor] * 3

    run(101)
    assert [log_of(functools.partial(run, factor))["unload"] for factor in (102, 103)] == [1, 1]


def test_running_out_of_memory_is_pytorchs_error_and_writes_nothing(monkeypatch):
    x = whole(64, 64)
    compiled, before = settled(lambda x: x.add_(x.T * 2)[0, 0] * 1, (x,)), x.clone()
    with monkeypatch.context() as patch:
        patch.setattr(pretend_gpu, "free_bytes", 100)
        with pytest.raises(torch.OutOfMemoryError):
            compiled(x)
    assert torch.equal(x, before)
    assert compiled(x) == before[0, 0] * 3


@pytest.mark.parametrize("tier", ["auto", "optimized"])
def test_a_failed_compilation_leaves_pytorchs_kernels_and_one_warning(tmp_path, monkeypatch, recwarn, tier):
    monkeypatch.setenv("STAND_IN_NVRTC_FAILS", "1")
    f, x = load(tmp_path, "def f(x):\n    return x * 11 - 13\n", tier=tier), whole(7)
    with counting() as gained:
        for _ in range(5):
            assert torch.equal(f(x), x * 11 - 13)
            tiercel.wait()
    assert (gained.calls, gained.compile_failures) == ({"interpreter": 5}, 1)
    assert ["stays on the interpreter tier" in str(each.message) for each in recwarn] == [True]


def test_an_op_that_pytorch_lays_out_otherwise_stays_with_it():
    """A GPU keeps a norm's statistics in float32, and the kernel that plays its part here does not."""

    def fn(x):
        return [each * 2 for each in torch.native_layer_norm(x + 1, [8], None, None, 1e-5)]

    args = (whole(3, 8, dtype=torch.float16),)
    settled(fn, args, options={"tier": "optimized"}, hosted=("native_layer_norm",), exact=True)
    ours = torch.compile(fn, backend="tiercel", options={"fallback": False})(*args)
    assert [each.dtype for each in ours] == [torch.float16, torch.float32, torch.float32]


def test_ops_that_only_a_gpu_has(tmp_path):
    x, mean, variance = whole(5, 3, dtype=torch.float16), torch.randn(3), torch.rand(3)
    body = "y = _softmax(x, 1, True)\n    return y, _softmax_backward_data(y * 3, y, 1, float16), "
    body += "native_batch_norm(x, None, None, mean, variance, False, 0.1, 0.5)[1:]"
    y, of_x, saved = load(tmp_path, f"def f(x, mean, variance):\n    {body}\n", fallback=False)(x, mean, variance)
    torch.testing.assert_close(y, x.float().softmax(1))
    torch.testing.assert_close(of_x, torch._softmax_backward_data(y * 3, y, 1, torch.float32).half())
    torch.testing.assert_close(saved, (mean, (variance + 0.5).rsqrt()))


def test_the_device_is_guarded(tmp_path):
    f, here, there = load(tmp_path, "def f(x):\n    return x + 1\n"), pretend_gpu.on_cpu(whole(7)), whole(7)
    with counting() as gained:
        assert [pretend_gpu.is_on_cpu(f(x)) for x in (here, here, there, there)] == [True, True, False, False]
    assert gained.calls == {"interpreter": 2, "optimized": 1, "cuda": 1}
    assert "x.device: expected cpu, got cuda:0" in tiercel.explain(f, there)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64])
def test_a_number_on_the_cpu_is_a_kernels_argument(tmp_path, dtype):
    f, x = load(tmp_path, "def f(x, k):\n    return k * x + (k + 1), k * 2\n", fallback=False), whole(7)
    with counting() as gained:
        for number in (3, 5, 9):
            k = pretend_gpu.on_cpu(torch.tensor(number, dtype=dtype))
            there, here = f(x, k)
            torch.testing.assert_close((there, here), (k * x + (k + 1), k * 2), rtol=0, atol=0)
            assert (pretend_gpu.is_on_cpu(there), pretend_gpu.is_on_cpu(here)) == (False, True)
    assert (gained.calls, gained.guard_failures) == ({"cuda": 3}, 0)


@pytest.mark.parametrize(
    "body",
    [
        "x + y",
        "y.copy_(x)",
        "x.type_as(y)",
        "x.to(device='cpu')",
        "y.to(device=x.device)",
        "y[0].add_(x[0])",
        "copy(y[0], x[0])",
    ],
)
def test_an_op_across_devices_is_left_to_pytorch(tmp_path, body):
    with pytest.raises(RuntimeError, match=r"on both .* \(fallback is off\)"):
        load(tmp_path, f"def f(x, y):\n    return {body}\n", fallback=False)(whole(7), pretend_gpu.on_cpu(whole(7)))


def test_profiles_and_reports_show_the_kernels():
    x = whole(9, 40)
    compiled = settled(lambda x: (x * 2).softmax(1), (x,))
    with tiercel.profile() as profile:
        compiled(x)
    assert any("cuda" in line and "mul+" in line for line in str(profile).splitlines())
    assert "on cuda; kernels: 1" in tiercel.explain(compiled, x)


def test_the_check_option_compares_the_cuda_tier():
    x = whole(9)
    with counting() as gained:
        compiled = torch.compile(
            lambda x: x.mul_(2) + 1, backend="tiercel", options={"tier": "optimized", "check": True}
        )
        assert [compiled(x.clone()).tolist() for _ in range(2)] == [(x * 2 + 1).tolist()] * 2
    assert gained.calls == {"interpreter": 1, "cuda": 1}


def test_jit_replays_on_the_gpu_and_undoes_a_call_there():
    def history(wrap):
        total, weight = whole(8), whole(8, 8)

        def fn(x):
            total.add_(x[0])
            y = (x @ weight).relu() + total
            return y if len(x) < 6 else -y

        function, results = wrap(fn), []
        for length in (3, 3, 3, 3, 4, 4, 4, 7, 7, 7):
            tiercel.wait()
            results.append(function(torch.ones(length, 8)))
        return results, total

    with counting() as gained:
        torch.manual_seed(0)
        got = history(tiercel.jit)
    torch.manual_seed(0)
    torch.testing.assert_close(got, history(lambda fn: fn))
    assert gained.calls["cuda"] >= 2


def test_pytorch_stands_in_for_an_op_that_is_given_one_size_for_two():
    marked, x = tiercel.jit(lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 1) * 2), whole(1, 2, 4, 4)
    with counting() as gained:
        for _ in range(5):
            assert torch.equal(marked(x), x.mean((2, 3), keepdim=True) * 2)
            tiercel.wait()
    assert gained.guard_failures == 0
    assert "cuda" in gained.calls
