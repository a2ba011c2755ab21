"""A replay does all that Python would have done, or leaves everything as it was."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import math
import os
import signal
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fuzz_python
import tiercel
from compare import counting
from marked import assert_as_plain, assert_replays, incidents_of, settled, traced_call

X = torch.linspace(-1, 1, 12).view(3, 4)


@pytest.mark.parametrize("first", [0, 150])
def test_random_programs(first):
    outcomes = [fuzz_python.check(seed) for seed in range(first, first + 150)]
    assert [fault for fault, _ in outcomes if fault] == []
    assert sum(replays > 0 for _, replays in outcomes) > 130


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.view(len(x) * 2, -1)[: x.size(0) // 2] / x.shape[0] ** 0.5,
        lambda x: F.pad(x, (0, 0, 0, -len(x) % 4)) * math.sqrt(x.numel()),
        lambda x: (torch.arange(len(x)), (*x.shape[:-1], 3), [max(len(x), 2) + 1], x.new_zeros(*x.shape)),
        lambda x: x.reshape(math.prod(x.shape[:2]) // sum(x.shape[1:]), -1) * torch.tensor([len(x) + 0.5]),
        lambda x: (torch._assert(x.dim() == 2, f"got {x.shape} and {{}}".format(len(x))), x.t().contiguous() + 1),
        lambda x: x / x.abs().max().item() + float(x[0, 0]),
        lambda x: x[x[:, 0] > -5].sum(0) if x.shape == (x + 1).shape else None,
    ],
)
def test_one_recording_serves_every_length(fn):
    marked = settled(fn, torch.randn(5, 4))
    for length in (6, 9, 2, 300):
        x = torch.randn(length, 4)
        torch.testing.assert_close(assert_replays(marked, x), fn(x))


def test_a_message_that_is_shown_has_the_calls_own_sizes():
    marked = settled(lambda x: (x + 1, f"{len(x)} rows".upper(), str(x.shape)), X)
    assert [marked(torch.ones(n, 4))[1:] for n in (3, 5)] == [(f"{n} ROWS", f"torch.Size([{n}, 4])") for n in (3, 5)]


def test_a_number_that_changes_becomes_an_argument():
    state = types.SimpleNamespace(step=0)

    def fn(x, rate):
        state.step += 1
        return x * rate + math.log(state.step)

    marked = tiercel.jit(fn)
    for step in range(1, 8):
        torch.testing.assert_close(marked(X, step / 8), X * step / 8 + math.log(step))
    torch.testing.assert_close(assert_replays(marked, X, 2.5, hosted=["math.log"]), X * 2.5 + math.log(8))


def test_an_int_that_outgrows_64_bits_goes_back_to_python():
    state = types.SimpleNamespace(value=1)

    def fn(x):
        state.value *= 1000
        return x + 1

    marked = tiercel.jit(fn)
    for _ in range(12):
        marked(X)
    assert state.value == 1000**12


def test_a_copied_number_is_still_the_same_object():
    limit = float("inf")
    marked = tiercel.jit(lambda x, bound: x if bound is limit else x.clamp(max=bound))
    for bound in (0.5, 0.25, limit, limit, limit):
        assert (marked(X, bound) is X) == (bound is limit)


@pytest.mark.parametrize(
    "write", [torch.Tensor.add_, lambda total, row: total[1:].add_(row[1:]), lambda total, _: total.normal_()]
)
def test_writes_and_draws_before_a_failed_condition_are_undone(write):
    def history(wrap):
        torch.manual_seed(0)
        total = torch.zeros(4)

        def fn(x):
            write(total, x[0] + torch.rand(4))
            return x + total if x.sum() > 0 else x - total

        function = wrap(fn)
        return [function(X + shift) for shift in (1, 1, 1, -1, 1, -1, -1, 1)], total, torch.rand(1)

    with counting() as gained:
        torch.testing.assert_close(history(tiercel.jit), history(lambda fn: fn))
    assert gained.calls


def test_a_write_before_an_error_happens_once():
    total = torch.zeros(())
    marked = settled(lambda x, y: (total.add_(1), x @ y), X, X.T)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        marked(X, X)
    assert total == 5


def test_statistics_are_updated_as_in_eager():
    ours, theirs = settled(nn.BatchNorm1d(4), X), nn.BatchNorm1d(4)
    for _ in range(4):
        theirs(X)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_script_that_is_mostly_left_late_is_retired():
    marked = tiercel.jit(lambda x: round(x.exp().sum().item(), 3))
    for _ in range(40):
        assert_as_plain(marked, torch.randn(4))
    with counting() as gained:
        for _ in range(20):
            marked(torch.randn(4))
    assert sum(gained.calls.values()) < 20 * 3


def test_calls_that_never_repeat_are_seldom_recorded():
    marked = tiercel.jit(lambda x, name: x + len(name))
    for number in range(300):
        marked(X, f"request {number}")
    assert int(tiercel.explain(marked, X, "").partition("  recording ")[2].partition(":")[0]) < 20


def test_new_objects_are_rebuilt_with_their_classes_and_their_sharing():
    @dataclasses.dataclass(slots=True, frozen=True)
    class Point:
        value: object

    class Bundle(collections.OrderedDict):
        pass

    def fn(x):
        bundle, counts = Bundle(b=x + 1, a=Point(x.max(0))), collections.defaultdict(list)
        bundle.itself = bundle
        counts["rows"].append(len(x))
        bundle["b"].note = {"kept"}
        return bundle, counts, bundle["b"]

    marked = settled(fn, X)
    (bundle, counts, again), other = assert_replays(marked, X), marked(X)
    assert (type(bundle), list(bundle), counts, counts.default_factory) == (Bundle, ["b", "a"], {"rows": [3]}, list)
    assert (bundle.itself is bundle, again is bundle["b"], again.note, other[0] is bundle) == (
        True,
        True,
        {"kept"},
        False,
    )
    torch.testing.assert_close(bundle["a"].value.indices, X.argmax(0))


class Noisy:
    def __del__(self):
        pass


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: (Noisy(), x)[1], "has __del__"),
        (lambda x: (row for row in x), "generator that it made outlives"),
        (lambda x: lambda: x, "function that it made outlives"),
        (lambda x: x * id(x), "id as a number"),
        (lambda x: x * np.random.rand(), "it calls"),
        (lambda x: x * len(list({Noisy, X})), "order depends on addresses"),
        (lambda x: torch.set_grad_enabled(True), "leaves one of PyTorch's modes changed"),
        (lambda x: "{0.ndim}".format(x), "str.format"),  # noqa: UP030, UP032
        (lambda x, lock=threading.Lock(): lock.acquire() and lock.release(), "acquire"),  # noqa: B008
        (lambda x, rows=iter(X): next(rows), "iterator that it did not make"),  # noqa: B008
    ],
)
def test_what_a_replay_could_not_do_stops_the_recording(fn, reason):
    assert reason in incidents_of(tiercel.jit(fn), X)[0]


def test_ordinary_library_code_is_recorded():
    @functools.wraps(F.relu)
    def wrapped(x, **options):
        return F.relu(x, **options)

    @functools.cache
    def width(name):
        return len(name)

    def fn(x):
        import inspect

        logger.debug("rows: %d", len(x))
        names = list(inspect.signature(wrapped).parameters)
        return wrapped(x, inplace=False) * np.sqrt(width(names[0])) + int(os.environ.get("NO_SUCH_NAME", 1))

    logger = logging.getLogger("quiet")
    torch.testing.assert_close(assert_replays(settled(fn, X), X), fn(X))


def test_a_warning_is_given_on_each_call_from_the_same_line_unless_it_has_become_an_error():
    def fn(x):
        try:
            warnings.warn("careful", UserWarning, stacklevel=1)
        except UserWarning:
            return x
        return -x

    with warnings.catch_warnings(record=True, action="always") as warned:
        marked = tiercel.jit(fn)
        entered = [fn.__code__ in traced_call(marked, X)[2] for _ in range(4)]
    assert entered == [True, True, False, False]
    assert [(each.filename, each.lineno) for each in warned] == [(__file__, fn.__code__.co_firstlineno + 2)] * 4
    with warnings.catch_warnings(action="error"):
        assert marked(X) is X


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside, monkeypatch):
    # Eager hands the layer to oneDNN even on a CPU for which that has no bfloat16.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", torch.ops.mkldnn._is_mkldnn_bf16_supported())
    weight, lstm = torch.randn(4, 4), nn.LSTM(4, 4)

    def fn(x):
        with torch.autocast("cpu", enabled=False):
            exact = x @ weight
        return exact, F.linear(x, weight).softmax(1), F.mse_loss(x @ weight, x), torch.cat([x, x @ weight]), lstm(x)[0]

    marked = tiercel.jit(torch.autocast("cpu")(fn) if is_inside else fn)
    with torch.autocast("cpu", enabled=not is_inside):
        results = [marked(X) for _ in range(3)] + [assert_replays(marked, X, hosted=None)]
    torch.testing.assert_close(results[1:], results[:-1], atol=0.02, rtol=0.02)


def test_custom_ops_and_functions_and_complex_numbers():
    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x / 2

    turn = torch.polar(torch.ones(2), torch.ones(2))
    with torch.library._scoped_library("jit_test", "DEF") as library:
        library.define("bump(Tensor(a!) x) -> ()")
        library.impl("bump", lambda x: x.add_(1) is None or None, "CPU")

        def fn(x):
            y = Halve.apply(x)
            torch.ops.jit_test.bump(y)
            return torch.view_as_real(torch.view_as_complex(y.view(3, 2, 2)) * turn)

        marked = settled(fn, X)
        result, gained, entered = traced_call(marked, X)
        torch.testing.assert_close(result, fn(X))
    assert fn.__code__ not in entered
    assert gained.host_ops["jit_test.bump"] == 1


def test_a_lazily_negated_tensor_is_not_read_as_its_memory():
    marked = settled(lambda x: x + 1, X)
    torch.testing.assert_close(marked(torch._neg_view(X)), 1 - X)


def test_threads_share_a_mark_from_its_first_call():
    model = tiercel.jit(nn.Sequential(nn.Linear(4, 64), nn.GELU(), nn.Linear(64, 4)).requires_grad_(False))

    def work(seed):
        for length in range(2, 40):
            assert_as_plain(model, torch.full((length, 4), seed / 8))

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with counting() as gained, ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(before)
    assert sum(gained.calls.values()) > 150


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("calls_before", [1, 3])
def test_a_forked_child_records_and_replays(calls_before):
    marked = tiercel.jit(lambda x: x.cos() * 2)
    for _ in range(calls_before):
        marked(X)
    if (child := os.fork()) == 0:
        results = [traced_call(marked, X) for _ in range(3)]
        os._exit(int(not (results[-1][1].calls and results[-1][0].allclose(X.cos() * 2))))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@pytest.mark.parametrize("handler", [signal.default_int_handler, lambda *_: 1 / 0])
def test_a_signal_during_the_watched_call_is_not_recorded(handler):
    def fn(x, steps):
        try:
            for _ in range(steps):
                pass
        except (KeyboardInterrupt, ZeroDivisionError):
            return -x
        return x + 0

    marked, before = tiercel.jit(fn), signal.signal(signal.SIGVTALRM, handler)
    try:
        marked(X, 1), tiercel.explain(tiercel.jit(fn), X, 1)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        torch.testing.assert_close(marked(X, 10**9), -X)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert "fn: 1 recording\n" in tiercel.explain(marked, X, 1)


def test_a_signal_during_a_replay_is_raised_and_nothing_is_done_twice():
    total = torch.zeros(())

    def stop(*_):
        raise TimeoutError

    marked = settled(lambda x: (total.add_(1), torch.special.airy_ai(x).nonzero() + 1)[1], big := torch.rand(2_000_000))
    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        with pytest.raises(TimeoutError):
            marked(big)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert total == 4


def test_a_tracer_sees_every_line_of_every_call():
    def fn(x):
        return x + 1

    marked, lines, before = settled(fn, X), [], sys.gettrace()

    def tracer(frame, event, _):
        lines.extend([frame.f_lineno] * (event == "line" and frame.f_code is fn.__code__))
        return tracer

    sys.settrace(tracer)
    marked(X), marked(X.double()), marked(X.double())
    assert sys.gettrace() is tracer
    sys.settrace(before)
    assert len(lines) == 3
    assert_replays(marked, X)


def test_a_debugger_can_start_inside_the_watched_call():
    events = []

    def tracer(frame, event, _):
        events.append(event)
        return tracer

    def fn(x, debugs):
        if debugs:
            sys._getframe().f_trace = tracer
            sys.settrace(tracer)
        return x + 1

    marked = tiercel.jit(fn)
    marked(X, False), marked(X, True)
    is_kept = sys.gettrace() is tracer
    sys.settrace(None)
    assert (is_kept, events[:2]) == (True, ["line", "return"])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sys.monitoring is new in 3.12")
def test_a_coverage_tool_that_uses_monitoring_sees_the_python():
    marked = settled(lambda x: x + 1, X)
    sys.monitoring.use_tool_id(sys.monitoring.COVERAGE_ID, "coverage")
    try:
        assert not traced_call(marked, X)[1].calls
    finally:
        sys.monitoring.free_tool_id(sys.monitoring.COVERAGE_ID)


def test_a_function_with_hundreds_of_names_and_long_jumps():
    names = {f"n{k}": k for k in range(300)}
    exec("def fn(x, wants):\n  if wants:\n" + "".join(f"    x = x + {name}\n" for name in names) + "  return x", names)
    marked = settled(names["fn"], X, True)
    names["n299"] = 0
    torch.testing.assert_close(marked(X, True), X + sum(range(299)))


def assert_follows(fn, *calls):
    """Each list of arguments is given a few times, so that it meets what was recorded for those before it."""
    marked = tiercel.jit(fn)
    for args in calls:
        for _ in range(3):
            assert repr(marked(*args)) == repr(fn(*args))


FIRST, SECOND = nn.ReLU(), nn.Tanh()
MEMBERS, NAMES, IDS, DEFAULT = {FIRST}, {FIRST: "first"}, {id(FIRST)}, (1, 2)


@pytest.mark.parametrize(
    "fn",
    [
        lambda layer: layer in MEMBERS,
        lambda layer: layer in NAMES.keys(),  # noqa: SIM118
        lambda layer: (len(list(NAMES)), NAMES.get(layer)),
        lambda layer: len(NAMES | {layer: 1}),
        lambda layer: id(layer) in IDS,
        lambda layer: vars(layer).get == vars(FIRST).get,
    ],
)
def test_an_object_becomes_one_that_a_container_holds(fn):
    assert_follows(fn, [nn.ReLU()], [FIRST], [SECOND])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: x.flatten(n % 3).shape[-1],
        lambda x, n: list(itertools.accumulate(size * n for size in x.shape)),
        lambda x, n: dict(zip(((n, size) for size in x.shape), "abc", strict=True)),
        lambda x, n: (sum([], n), sum(map(lambda size: size * n, x.shape)), x.permute(*range(3)).shape),  # noqa: C417
        lambda x, n: (x.shape + (torch.tensor(n),), (torch.tensor(n),) + x.shape),  # noqa: RUF005
        lambda x, n: (list(range(torch.tensor(n % 5))), f"{torch.tensor(n)}"),
        lambda x, n: (n > 2.0**53, 2 / (n + 1)),
    ],
)
def test_a_number_that_varies_is_never_frozen(fn):
    assert_follows(fn, *([torch.ones(2, 3, 4), n] for n in (0, 1, 2, 7, 2**53 + 1)))


def test_a_copy_of_a_defaultdict_takes_its_factory():
    counts = collections.defaultdict(int, a=1)
    marked = settled(lambda x: x + counts.copy()["b"], X)
    counts.default_factory = lambda: 3
    torch.testing.assert_close(marked(X), X + 3)


def test_a_list_that_map_has_yet_to_read():
    def fn(x):
        items = []
        texts = map(str, items)
        items.append(len(x))
        return list(texts)

    assert_follows(fn, [torch.ones(2)], [torch.ones(3)])


def test_a_constant_is_told_from_its_equal():
    assert_follows(lambda key: key is DEFAULT, [DEFAULT], [tuple([1, 2])], [DEFAULT])  # noqa: C409
    assert_follows(lambda zero: math.copysign(1, zero), [np.float32(0)], [np.float32(-0.0)])
    marked = settled(lambda x, sizes: (x + 1, sizes), X, (1, 2))
    assert marked(X, sizes := tuple([1, 2]))[1] is sizes  # noqa: C409


def test_new_keys_and_sets_that_cannot_be_rebuilt_are_left_to_python():
    @dataclasses.dataclass(frozen=True)
    class Key:
        value: int

    assert_follows(lambda: ({(Key(1), 0): 1}, frozenset([Key(1)])), [])
    assert_follows(lambda: {7, 15, 23} - {0} | set(range(7, 31, 8)), [])
    assert_follows(lambda: set([7, 15, 23]), [])  # noqa: C405


def test_an_op_that_returns_its_operand_only_in_a_later_call():
    def tagged(x):
        x.tag = 1
        return x

    fn = lambda x: (hasattr(x.contiguous(), "tag"), len({x, x.contiguous()}))  # noqa: E731
    assert_follows(fn, [tagged(X.T)], [tagged(X.clone())])


def test_detach_and_data_are_not_views_to_autograd():
    weight = torch.ones(4, requires_grad=True)
    marked = settled(lambda x: (weight.data.clamp_(max=2), x.detach())[1], X)
    assert (marked(X)._base, weight._version) == (None, 0)


def test_errors_that_only_some_values_cause_are_not_lost():
    with pytest.raises(ValueError, match="NaN"):
        settled(lambda x: (int(x.item()), x)[1], torch.ones(()))(torch.tensor(math.nan))
    with torch.inference_mode():
        frozen = X.clone()
    with pytest.raises(RuntimeError, match="inference tensor"):
        settled(lambda x: x[0].add_(1), X.clone())(frozen)


def test_values_that_are_very_deep_or_hold_themselves():
    deep, endless = (), []
    endless.append(endless)
    for _ in range(50_000):
        deep = (deep,)
    marked, failing = tiercel.jit(lambda value: value), tiercel.jit(lambda: torch.tensor(endless))
    for _ in range(3):
        assert marked(deep) is deep
        with pytest.raises((TypeError, ValueError)):
            failing()


def test_hooks_parametrizations_and_unshown_messages_replay():
    seen, settings = {}, {"names": {"a"}}
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    layer.register_forward_hook(lambda module, args, y: seen.update(top=y.max().item()))

    def fn(x):
        torch._assert(len(copy.deepcopy(settings)) == 1, f"{(x > 0).sum()} are positive")
        return layer(x)

    marked = settled(fn, X)
    result = assert_replays(marked, torch.randn(7, 4))
    assert seen["top"] == result.max().item()
