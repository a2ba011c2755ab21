"""Changing the backend's name is the whole migration."""

import copy
import io
import pickle
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import tiercel
from compare import assert_same, check, counting


def mlp():
    return nn.Sequential(nn.Linear(12, 20), nn.GELU(), nn.LayerNorm(20), nn.Linear(20, 5)).eval()


def assert_climbs(compiled, model, x):
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(compiled(x), model(x))
    assert gained.calls.get("baseline", 0) >= 2
    assert not gained.host_ops


def test_first_call_is_interpreted_and_the_second_is_compiled():
    compiled, x = torch.compile(lambda x: (x * 3).sin() + 1, backend="tiercel"), torch.randn(33)
    with counting() as first:
        compiled(x)
    with counting() as second:
        compiled(x)
    tiercel.wait()
    assert (first.calls, first.variants_compiled) == ({"interpreter": 1}, 0)
    assert (second.calls, second.variants_compiled) == ({"baseline": 1}, 1)
    assert second.kernels_compiled + second.cache_hits == 1


def test_the_interpreter_tier_compiles_nothing():
    compiled = torch.compile(mlp(), backend="tiercel", options={"tier": "interpreter"})
    with counting() as gained:
        for _ in range(4):
            compiled(torch.randn(3, 12))
    assert (gained.calls, gained.variants_compiled) == ({"interpreter": 4}, 0)


def test_stats_has_its_documented_keys():
    counters = {"guard_failures", "variants_compiled", "kernels_compiled", "compile_failures", "cache_hits"}
    assert set(tiercel.stats()) == {"calls", "host_ops"} | counters


@pytest.mark.parametrize("mode", list(torch._inductor.list_mode_options()))
def test_every_standard_mode_is_accepted(mode):
    model = mlp()
    assert_climbs(torch.compile(model, backend="tiercel", mode=mode, fullgraph=True), model, torch.randn(3, 12))


def test_inductors_options_are_ignored_with_a_warning():
    model = mlp()
    compiled = torch.compile(model, backend="tiercel", options={"max_autotune": True, "triton.cudagraphs": True})
    with pytest.warns(UserWarning, match="ignores Inductor's options: max_autotune, triton.cudagraphs"):
        assert_climbs(compiled, model, torch.randn(3, 12))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"teir": "auto"}}, "unknown option 'teir'; Tiercel's options are tier, freeze, fallback"),
        ({"options": {"tier": "fast"}}, "tier must be one of auto, interpreter, baseline, optimized"),
        ({"options": {"fallback": "no"}}, "fallback must be True or False"),
        ({"mode": "fastest"}, "unknown mode 'fastest'"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.neg, backend="tiercel", **settings)(torch.ones(2))


def test_module_compile():
    model = mlp()
    eager = copy.deepcopy(model)
    wrapper = type("Wrapper", (nn.Module,), {"forward": lambda self, x: model(x)})()
    wrapper.compile(backend="tiercel")
    assert_climbs(wrapper, eager, torch.randn(3, 12))


def reloaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module)), reloaded])
def test_a_copy_of_a_compiled_module_has_its_own_weights(duplicate):
    model, x = mlp(), torch.randn(3, 12)
    compiled = torch.compile(model, backend="tiercel")
    assert_climbs(compiled, model, x)
    twin = duplicate(compiled)
    twin._orig_mod[0].weight.mul_(2)
    assert_climbs(twin, twin._orig_mod, x)
    assert not torch.allclose(twin(x), compiled(x))


def test_weights_loaded_under_inference_mode():
    with torch.inference_mode():
        model = mlp()
        compiled, x = torch.compile(model, backend="tiercel"), torch.randn(3, 12)
        assert_climbs(compiled, model, x)
        assert compiled(x).is_inference()
    x = torch.randn(3, 12)
    assert_climbs(compiled, model, x)
    assert not compiled(x).is_inference()


def test_a_write_under_inference_mode():
    compiled = torch.compile(lambda x: x.add_(1)[1:], backend="tiercel")
    with torch.inference_mode():
        x = torch.zeros(4)
        for _ in range(3):
            tail = compiled(x)
        assert x.tolist() == [3] * 4
        assert tail.data_ptr() == x[1:].data_ptr()


def test_autocast_around_the_call():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5), nn.Softmax(1)).eval()
    with torch.autocast("cpu", torch.bfloat16):
        check(model, torch.randn(2, 3, 6, 6))


def test_autocast_inside_the_graph():
    def fn(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            low = x @ w
        return low, x @ w

    check(fn, torch.randn(4, 8), torch.randn(8, 3))
    assert not torch.is_autocast_enabled("cpu")


def test_a_graph_may_leave_grad_mode_changed():
    def fn(x):
        torch.set_grad_enabled(True)
        return x + 1

    compiled = torch.compile(fn, backend="tiercel")
    for _ in range(3):
        with torch.no_grad():
            compiled(torch.ones(2))
            assert torch.is_grad_enabled()


def test_the_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda n: (n / 3, torch.ones(2), n * 0.5), torch.arange(5))
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_failed_compilation_warns_once_and_keeps_interpreting(monkeypatch):
    monkeypatch.setenv("TIERCEL_ISA", "mmx")
    compiled = torch.compile(torch.exp, backend="tiercel")
    with counting() as gained, pytest.warns(RuntimeWarning, match="TIERCEL_ISA must be") as warned:  # noqa: PT031
        for _ in range(4):
            assert_same(compiled, torch.exp, (torch.randn(5),))
    assert (gained.calls, gained.compile_failures, len(warned)) == ({"interpreter": 4}, 1, 1)


def test_threads_share_one_function():
    model, x = mlp().requires_grad_(False), torch.randn(8, 500, 12)
    compiled, results = torch.compile(model, backend="tiercel"), {}

    def work(k):
        with torch.no_grad():
            results[k] = [compiled(x[k]) for _ in range(10)]

    compiled(x[0])
    threads = [threading.Thread(target=work, args=(k,)) for k in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(results, {k: [model(x[k])] * 10 for k in range(8)})


NEW_PROCESS = """
import ctypes, torch
def allocator():
    process = ctypes.CDLL(None)
    return [ctypes.cast(getattr(process, name), ctypes.c_void_p).value for name in ("malloc", "free", "_Znwm")]
before = allocator()
f = torch.compile(lambda x: x.softmax(0).cumsum(0), backend="tiercel")
for _ in range(2):
    assert torch.allclose(f(torch.ones(4)), torch.tensor([0.25, 0.5, 0.75, 1]))
assert allocator() == before and not hasattr(ctypes.CDLL(None), "mi_malloc")
assert "libmimalloc" in open("/proc/self/maps").read()
"""


@pytest.mark.full
def test_a_new_process_needs_no_import_and_no_compiler_and_keeps_its_allocator():
    environment = {"PATH": "", "TIERCEL_LOG": "tiers,loops,nonsense"}
    done = subprocess.run([sys.executable, "-c", NEW_PROCESS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in ("graph_0: recorded", "graph_0: interpreter -> baseline", "for i0 < 4", "no topic 'nonsense'"):
        assert line in done.stderr
