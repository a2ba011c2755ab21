"""What `tiercel.jit` marks, and that the marked thing goes on working as it did."""

import copy
import gc
import inspect
import io
import os
import pickle
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
from unittest import mock

import pytest
import torch
import torch.utils.flop_counter
from torch import nn

import tiercel
from compare import counting
from marked import assert_as_plain, assert_replays, settled, traced_call
from tiercel import _jit

X = torch.linspace(-1, 1, 12).view(3, 4)


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()).eval()


@tiercel.jit
def doubled(x, shift=0):
    """Twice as much."""
    return x * 2 + shift


def test_the_first_call_is_plain_the_second_is_watched_and_the_third_is_compiled():
    def fn(x):
        return x.sin() + 1

    marked, calls = tiercel.jit(fn), []
    for _ in range(3):
        result, gained, entered = traced_call(marked, X)
        torch.testing.assert_close(result, fn(X))
        calls.append((fn.__code__ in entered, gained.calls))
    assert calls == [(True, {}), (True, {}), (False, {"baseline": 1})]


@pytest.mark.parametrize("tier", ["interpreter", "baseline", "optimized"])
def test_a_tier_can_be_named(tier):
    marked = settled(lambda x: x.exp(), X, tier=tier)
    assert traced_call(marked, X)[1].calls == {tier: 1}


def test_a_module_is_marked_in_place_and_keeps_its_ways():
    model = network()
    state = copy.deepcopy(model.state_dict())
    assert settled(model, X) is model
    assert type(model) is nn.Sequential
    torch.testing.assert_close(model.state_dict(), state)
    model.double()
    for _ in range(3):
        assert_as_plain(model, X.double())
    assert assert_replays(model, X.double()).dtype == torch.float64


@pytest.mark.parametrize("make", [network, lambda: nn.GRU(4, 2)], ids=["plain", "with its own getstate"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_module_is_a_plain_module_with_its_own_weights(make, duplicate):
    model = settled(make(), X)
    other = duplicate(model)
    torch.testing.assert_close(other(X), model(X))
    next(other.parameters()).add_(1)
    with counting() as gained:
        results = [other(X)[0] for _ in range(3)]
    assert not gained.calls
    assert not torch.equal(results[-1], model(X)[0])
    assert b"tiercel" not in pickle.dumps(model)


def test_a_replica_that_shares_the_mark_runs_on_its_own_weights():
    model = settled(nn.Linear(4, 4), X)
    replica = model._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.zeros(4, 4), torch.ones(4)
    assert all(replica(X).eq(1).all() for _ in range(4))


def test_a_function_keeps_its_name_and_can_be_pickled():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert list(inspect.signature(doubled).parameters) == ["x", "shift"]
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled
    torch.testing.assert_close(pickle.loads(pickle.dumps(tiercel.jit(torch.relu, tier="baseline")))(X), X.relu())


def test_methods():
    class Scaler:
        factor = 2

        def __init__(self, shift):
            self.shift = shift

        @tiercel.jit(tier="baseline")
        def apply(self, x):
            return x * self.factor + self.shift

        @tiercel.jit
        @classmethod
        def scale(cls, x):
            return x * cls.factor

        @staticmethod
        @tiercel.jit
        def negate(x):
            return -x

    for shift in range(5):
        torch.testing.assert_close(Scaler(shift).apply(X), X * 2 + shift)
        torch.testing.assert_close((Scaler.scale(X), Scaler(0).negate(X)), (X * 2, -X))
    for method in (Scaler(9).apply, Scaler.scale, Scaler.negate, settled(network().forward, X)):
        assert_replays(method, X)


def test_a_marked_forward_follows_a_copy_of_its_module():
    model = nn.Linear(4, 4)
    model.forward = tiercel.jit(model.forward)
    other = copy.deepcopy(model)
    other.weight.zero_()
    for _ in range(3):
        torch.testing.assert_close(other(X), other.bias.expand(3, 4))


def test_keywords_are_part_of_a_call():
    for _ in range(4):
        torch.testing.assert_close(
            [doubled(X), doubled(X, shift=1), doubled(shift=2, x=X)], [X * 2 + n for n in range(3)]
        )
    assert_replays(doubled, shift=2, x=X)


def test_marks_inside_a_recording_pass_the_call_on():
    model = settled(network(), X)
    torch.testing.assert_close(assert_replays(settled(lambda x: doubled(model(x)), X), X), model(X) * 2)


def test_the_children_of_a_module_that_cannot_be_recorded_are_compiled(capsys):
    class Chatty(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = network(), network()

        def forward(self, x):
            print("called")
            return self.second(self.first(x))

    model = tiercel.jit(Chatty())
    for _ in range(6):
        assert_as_plain(model, X)
    assert traced_call(model, X)[1].calls == {"baseline": 2}
    assert capsys.readouterr().out == "called\n" * 13


def test_a_function_that_cannot_be_recorded_compiles_its_modules_for_its_own_calls():
    model = network()
    marked = tiercel.jit(lambda x: model(torch.from_numpy(x.numpy())))
    for _ in range(6):
        assert_as_plain(marked, X)
    assert traced_call(marked, X)[1].calls == {"baseline": 1}
    assert traced_call(model, X)[1].calls == {}


def test_calls_that_need_gradients_stay_in_python_and_do_not_delay_those_that_do_not():
    model = tiercel.jit(nn.Linear(4, 4))
    with torch.enable_grad(), counting() as gained:
        for _ in range(100):
            model(X).sum().backward()
    assert not gained.calls
    torch.testing.assert_close(model.bias.grad, torch.full([4], 300.0))
    model(X)
    assert_replays(model, X)
    with torch.enable_grad():
        assert model(X).requires_grad


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_that_turns_gradients_off_is_recorded(mode):
    model = nn.Linear(4, 4)
    marked = tiercel.jit(mode()(lambda x: (model(x), x.t())))
    with torch.enable_grad():
        x = X.clone().requires_grad_()
        facts = [[(y.requires_grad, y.is_inference(), y.grad_fn) for y in marked(x)] for _ in range(4)]
        assert facts == [facts[0]] * 4
        assert_replays(marked, x, hosted=None)


def test_disabled():
    marked = settled(lambda x: x + 1, X)
    with tiercel.disabled(), tiercel.disabled():
        assert not traced_call(marked, X)[1].calls
    assert_replays(marked, X)


def test_the_environment_can_disable_it(monkeypatch):
    monkeypatch.setenv("TIERCEL_DISABLE", "1")
    model = tiercel.jit(network())
    with counting() as gained:
        for _ in range(3):
            model(X)
    assert not gained.calls


def test_on_another_build_of_python_it_warns_once_and_changes_nothing():
    _jit._can_record.cache_clear()
    with (
        mock.patch.object(_jit, "_has_known_frames", return_value=False),
        pytest.warns(RuntimeWarning, match="CPython 3.11 to 3.14") as warned,
    ):
        assert [tiercel.jit(abs), tiercel.jit(len)] == [abs, len]
    _jit._can_record.cache_clear()
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tiercel.jit(3), TypeError, "a module, a function or a method, but got a value of type int"),
        (lambda: tiercel.jit(nn.Linear), TypeError, "got the class Linear"),
        (lambda: tiercel.jit(abs, speed=3), ValueError, "unknown option 'speed'"),
        (lambda: tiercel.jit(tier="fast"), ValueError, "tier must be one of"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_error_has_pythons_own_traceback():
    def fn(x, places):
        return x[places] + 1

    def failure(function):
        with pytest.raises(IndexError) as raised:
            function(X, torch.tensor([7]))
        return str(raised.value), [(each.name, each.lineno) for each in traceback.extract_tb(raised.tb)]

    assert failure(settled(fn, X, torch.tensor([1]))) == failure(fn)


def test_with_no_fallback_a_stop_and_a_hosted_op_are_errors():
    for fn, message in [
        (lambda x: x.numpy(), "TensorBase.numpy"),
        (lambda x: torch.special.airy_ai(x), "aten.special_airy_ai would run in PyTorch"),
    ]:
        marked = tiercel.jit(fn, fallback=False)
        marked(X)
        with pytest.raises(RuntimeError, match=f"fallback is off.*{message}"):
            marked(X)


def test_frozen_weights_are_noticed_when_they_change_in_the_usual_ways():
    model = settled(
        nn.Sequential(nn.Conv2d(4, 32, 3), nn.BatchNorm2d(32)).eval(), image := torch.randn(1, 4, 8, 8), freeze=True
    )
    model[0].weight.mul_(2)
    model[1].running_mean.add_(1)
    assert_as_plain(model, image)
    assert_replays(model, image)


def test_check_passes_a_right_graph_and_names_the_op_of_a_wrong_one():
    total = torch.zeros(4)
    settled(lambda x: total.add_(x[0]) + torch.rand(4), X, check=True)
    torch.testing.assert_close(total, X[0] * 4)
    marked = tiercel.jit(lambda x: (x + 1).tanh(), check=True)
    marked(X), marked(X)
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings(action="ignore"):
        library.impl("tanh", lambda x: x * 0, "CPU")
        with pytest.raises(RuntimeError, match=r"first op that differs is aten\.tanh"):
            marked(X)


def test_no_script_keeps_a_model_or_its_arguments_alive():
    model, x = network(), X.clone()
    function = settled(lambda model, x: model(x), model, x)
    settled(model, x)
    references = [weakref.ref(each) for each in (model, model[0].weight, x)]
    gc.disable()
    try:
        del model, x
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert_replays(function, network(), X)


def test_a_function_that_refers_to_its_own_mark_is_collected():
    def make():
        @tiercel.jit
        def countdown(x, steps):
            return countdown(x + 1, steps - 1) if steps else x

        for _ in range(3):
            countdown(X, 2)
        return weakref.ref(countdown)

    reference = make()
    gc.collect()
    assert reference() is None


def test_a_recording_frees_activations_as_it_goes():
    alive = []

    def fn(x):
        for _ in range(20):
            x = dict(value=x + 1)["value"]  # noqa: C408  A new container holds it for a while.
        return x

    def tensors_alive():
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    marked = tiercel.jit(lambda x: fn(x).view(-1))
    marked(X)
    before = tensors_alive()
    sys.setprofile(
        lambda frame, event, _: event == "return" and frame.f_code is fn.__code__ and alive.append(tensors_alive())
    )
    try:
        marked(X)
    finally:
        sys.setprofile(None)
    assert max(alive) <= before + 4
    assert_replays(marked, X)


def test_it_does_not_import_dynamo():
    program = """import sys, torch, tiercel
f = tiercel.jit(torch.nn.Linear(2, 2).requires_grad_(False))
for _ in range(3): f(torch.ones(2))
tiercel.explain(f, torch.ones(2))
assert tiercel.stats()["calls"]["baseline"] == 2 and "torch._dynamo" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "transform",
    [
        lambda model: torch.export.export(model, (X,)).module(),
        lambda model: torch.compile(model, backend="eager"),
        torch.fx.symbolic_trace,
        lambda model: lambda x: torch.vmap(model)(x[None])[0],
    ],
)
def test_pytorchs_own_tools_see_through_the_marks(transform):
    model = settled(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), X)
    torch.testing.assert_close(transform(model)(X + 1), model(X + 1))


def test_a_call_that_makes_a_module_is_recorded_after_dynamo_has_run():
    torch.compile(lambda x: x + 1, backend="eager")(X)
    assert_replays(settled(lambda x: nn.Softmax(1)(x), X), X)


def test_a_call_is_recorded_while_another_thread_is_under_dynamo():
    inside, done = threading.Event(), threading.Event()

    @torch.compile(backend="eager")
    def waits(x):
        inside.set()
        done.wait()
        return x + 1

    thread = threading.Thread(target=waits, args=(X,))
    thread.start()
    try:
        assert inside.wait(60)
        assert_replays(settled(lambda x: doubled(x).sin(), X), X)
    finally:
        done.set()
        thread.join()


def test_modes_and_tangents_see_each_op():
    model = settled(nn.Linear(4, 4), X)
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        model(X)
    assert counter.get_total_flops() == 96
    with torch.autograd.forward_ad.dual_level():
        result = model(torch.autograd.forward_ad.make_dual(X, X))
        torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(result).tangent, X @ model.weight.T)
    ones = settled(lambda: torch.ones(2))
    with torch.device("meta"):
        assert ones().is_meta


def test_explain_says_what_was_recorded_what_failed_and_where_it_stopped():
    state = {"scale": 2, "last": None}

    def fn(x):
        state["last"] = x * state["scale"]
        return x.numpy() if len(x) > 5 else x

    marked = settled(fn, X)
    state["scale"] = "two"
    with pytest.raises(TypeError):
        marked(X)
    state["scale"] = 2
    text = tiercel.explain(marked, X)
    assert "1 op, 1 condition and 1 store; replayed" in text
    assert "state['scale']: expected 2, got 'two'" in text
    assert "it stores state['last']" in text
    line = f"test_jit.py:{fn.__code__.co_firstlineno + 2}"
    with tiercel.profile() as seen:
        text = tiercel.explain(marked, torch.ones(6))
        marked(torch.ones(6, 4))
    assert f"{line}: it calls TensorBase.numpy" in text
    assert f"x.shape[0]: expected 6 > 5 to be False\n      at {line}\n" in str(seen)


def test_the_log(tmp_path):
    (tmp_path / "program.py").write_text("""import torch, tiercel
f = tiercel.jit(lambda x, k: x * k if k else print())
for k in (2, 2, 2, 0): f(torch.ones(2), k)""")
    log = subprocess.run(
        [sys.executable, tmp_path / "program.py"],
        env=os.environ | {"TIERCEL_LOG": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "<lambda>: recorded a call of Python, number 1: " in log
    assert "<lambda>: guard failed: k: expected 2, got 0" in log
    assert "program.py:2: it calls print" in log


def test_the_shell_calls_and_describes_a_marked_module(monkeypatch, capsys):
    monkeypatch.setattr(
        sys,
        "stdin",
        io.StringIO("y = model(x)\n" * 3 + "model(x[0][None][None])\n:variants model\n:guards\n:graph model\n"),
    )
    model = tiercel.jit(nn.Linear(4, 2))
    torch.testing.assert_close(tiercel.shell(model=model, x=X)["y"], model(X))
    text = capsys.readouterr().out
    assert "last failed guard: input: expected float32 with 2 dimensions on cpu, got float32 with 3" in text
    assert "self.weight is a value of type Parameter" in text
    assert "aten.linear.default(input, self_weight, self_bias)" in text
