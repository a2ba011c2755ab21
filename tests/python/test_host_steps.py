"""A pure op that runs in PyTorch becomes one step of a plan, and nothing that a caller can see changes."""

import json
import random
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tiercel
from compare import assert_same, check, check_gradients, counting
from exporting import save
from marked import assert_replays

aten = torch.ops.aten
EXP = "aten.linalg_matrix_exp.default"


def events_of(fn, *args):
    with tiercel.profile() as seen:
        fn(*args)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        seen.save(file.name)
        return [event["name"] for event in json.loads(Path(file.name).read_text())["traceEvents"]]


def segments_of(fn, *args):
    """How many segments a call runs. Each checks its guards once."""
    return events_of(fn, *args).count("guards")


def around(x):
    return torch.linalg.matrix_exp(x.tanh() / 4).t() * x


def by_compile(fn, args, folder):
    return torch.compile(fn, backend="tiercel", fullgraph=True)


def by_export(fn, args, folder):
    return tiercel.load(save(folder / "f.pt2", fn, *args))


def by_jit(fn, args, folder):
    marked = tiercel.jit(fn)
    for _ in range(2):
        marked(*args)
    return marked


def from_text(folder, text, **options):
    (folder / "f.tir").write_text(text)
    return tiercel.load(folder / "f.tir", options)


@pytest.mark.parametrize("route", [by_compile, by_export, by_jit])
@pytest.mark.parametrize("size", [3, 80])
def test_the_second_call_is_one_compiled_plan(route, size, tmp_path):
    args = (torch.randn(size, size),)
    compiled = route(around, args, tmp_path)
    assert_same(compiled, around, args)
    for _ in range(3):
        with counting() as gained:
            assert_same(compiled, around, args)
        assert (gained.calls, sum(gained.host_ops.values())) == ({"baseline": 1}, 1)
    assert segments_of(compiled, *args) == 1


def test_a_replay_runs_no_python_of_the_programs():
    x = torch.randn(4, 4)
    marked = by_jit(around, (x,), None)
    marked(x)
    torch.testing.assert_close(assert_replays(marked, x, hosted=["aten.linalg_matrix_exp"]), around(x))


def several_results(x):
    q, r = torch.linalg.qr(x * 2)
    values, vectors = torch.linalg.eigh(r @ r.T)
    return q, values + 1, vectors.T, r[1:], torch.linalg.qr(x + 1).R.sum()


def writes_to_results(x, y):
    first = torch.linalg.matrix_exp(x / 4)
    first[0] = 5
    second = torch.linalg.matrix_exp(first.t() / 16)
    y.copy_(second)
    x[1:] += 1
    return first, torch.linalg.matrix_exp(x / 8)


@pytest.mark.parametrize("size", [2, 70])
def test_results_may_be_several_unused_viewed_or_written_to(size):
    x = torch.randn(size, size, dtype=torch.float64) / size
    check(several_results, x, hosted={"aten.linalg_qr.default", "aten._linalg_eigh.default"}, rtol=1e-6, atol=1e-6)
    check(writes_to_results, x, x.clone(), hosted={EXP})


def test_steps_in_training():
    check_gradients(around, torch.randn(5, 5, requires_grad=True), hosted=[EXP], tolerance=1e-4)


def test_a_step_is_neither_merged_dropped_nor_frozen(tmp_path):
    class Model(nn.Linear):
        def forward(self, x):
            aten.linalg_matrix_exp(x)
            return x @ aten.linalg_matrix_exp(self.weight * 2) + aten.linalg_matrix_exp(self.weight * 2)

    model, x = Model(4, 4), torch.randn(4, 4)
    compiled = torch.compile(model, backend="tiercel", options={"freeze": True})
    for _ in range(4):
        with counting() as gained:
            torch.testing.assert_close(compiled(x), model(x))
        assert gained.host_ops == {EXP: 3}
    assert gained.calls == {"baseline": 1}


@pytest.mark.parametrize("size", [2, 100])
def test_an_error_is_eagers_and_only_earlier_writes_have_landed(size):
    def fn(x, before, after):
        fresh = after + 1
        before.add_(1)
        torch.linalg.cholesky(x * 2)
        after.copy_(fresh)

    compiled, before, after = torch.compile(fn, backend="tiercel"), torch.zeros(3), torch.zeros(3)
    for _ in range(3):
        compiled(torch.eye(size), before, after)
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(-torch.eye(size), before, after)
    assert (before.tolist(), after.tolist()) == ([4] * 3, [3] * 3)


def test_a_traceback_keeps_the_operand_that_it_shows():
    compiled = torch.compile(lambda x: aten.linalg_cholesky_ex(x * 2, check_errors=True)[0] + 1, backend="tiercel")
    for _ in range(3):
        compiled(torch.eye(100))
    with pytest.raises(torch.linalg.LinAlgError) as raised:
        compiled(-torch.eye(100))
    compiled(torch.eye(100))
    assert torch.equal(raised.traceback[-1].locals.get("args")[0], -2 * torch.eye(100))


def test_a_warning_comes_on_every_call(tmp_path):
    loaded, x = from_text(tmp_path, "def f(x):\n    return aten.corrcoef.default(x + 1) * 2\n"), torch.randn(3, 1)
    with warnings.catch_warnings(record=True, action="always") as seen:
        for _ in range(3):
            loaded(x)
        assert segments_of(loaded, x) == 1
    assert [str(each.message).count("degrees of freedom") for each in seen] == [1] * 4


def test_sizes_may_vary():
    compiled = torch.compile(lambda x: torch.linalg.qr(x + 1).R * 2, backend="tiercel", dynamic=True)
    for rows, columns in [(5, 3), (6, 4), (7, 2), (9, 5)]:
        x = torch.randn(rows, columns)
        with counting() as gained:
            torch.testing.assert_close(compiled(x), torch.linalg.qr(x + 1).R * 2)
    assert (gained.calls, gained.variants_compiled, segments_of(compiled, x)) == ({"baseline": 1}, 0, 1)


def test_a_wrong_guess_at_sizes_leaves_no_trace(tmp_path):
    def fn(x, count):
        r = aten.linalg_qr(x + torch.rand_like(x))[1]
        count.add_(1)
        return r * 2, torch.rand(2)

    text = "def f(x: float32[m, n], count):\n    r = aten.linalg_qr.default(x + rand_like(x))[1]\n"
    loaded = from_text(tmp_path, text + "    count.add_(1)\n    return r * 2, rand(2)\n")
    for sizes in [(5, 3), (6, 4), (7, 2), (3, 8), (2, 5), (6, 3), (4, 9)]:
        with counting() as gained:
            assert_same(loaded, fn, (torch.randn(sizes), torch.zeros(())))
        assert gained.host_ops == {"aten.linalg_qr.default": 1}
    assert gained.calls == {"baseline": 1}


def test_an_operand_that_the_host_keeps_is_not_written_over(tmp_path):
    class Keeping(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is aten.linalg_matrix_exp.default:
                kept.append(args[0])
            return func(*args, **kwargs or {})

    loaded = from_text(tmp_path, f"def f(x):\n    return ({EXP}(x / 64) + 1) @ x @ x\n")
    kept, inputs = [], torch.randn(5, 100, 100)
    for x in inputs[:3]:
        loaded(x)
    with Keeping():
        loaded(inputs[3])
    loaded(inputs[4])
    assert kept
    assert all(torch.equal(each, inputs[3] / 64) for each in kept)


@torch.library.custom_op("host_steps::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "op", [double, torch.poisson, lambda x: aten._unsafe_view(aten.view(x, torch.int32), [9]), torch.unique]
)
def test_other_ops_still_end_a_segment(op):
    def fn(x):
        return op(x.abs()) + 1

    compiled, x = torch.compile(fn, backend="tiercel", fullgraph=True), torch.randn(3, 3)
    for _ in range(3):
        with counting() as gained:
            assert_same(compiled, fn, (x,))
    assert segments_of(compiled, x) > 1 or not gained.host_ops


def test_under_autocast():
    def fn(x):
        with torch.autocast("cpu"):
            return torch.linalg.matrix_exp((x @ x).float() / 16) @ x

    check(fn, torch.randint(-2, 3, (4, 4)).float(), hosted={EXP})


def test_a_profile_has_the_op_once():
    compiled, x = torch.compile(around, backend="tiercel"), torch.randn(4, 4)
    for _ in range(2):
        compiled(x)
    assert [name for name in events_of(compiled, x) if "matrix_exp" in name] == [EXP]
    with torch.profiler.profile() as theirs:
        compiled(x)
    assert [event.name for event in theirs.events()].count("aten::linalg_matrix_exp") == 1


def test_threads_share_a_plan_with_steps(tmp_path):
    loaded, start = by_export(around, (torch.randn(96, 96),), tmp_path), threading.Barrier(3)

    def work(x):
        start.wait()
        return [loaded(x) for _ in range(8)]

    inputs = torch.randn(3, 96, 96)
    with ThreadPoolExecutor(3) as pool:
        for x, results in zip(inputs, pool.map(work, inputs), strict=True):
            torch.testing.assert_close(results, [around(x)] * 8, rtol=1e-4, atol=1e-4)


# Each keeps a square matrix's sizes. All are exact or run in PyTorch, so the results must have eager's bits.
LINES = [
    "{new} = aten.linalg_matrix_exp.default({a}.clamp(-1, 1))",
    "{new} = aten.linalg_qr.default({a})[0]",
    "{new} = aten.linalg_qr.default({a}.t())[1]",
    "{new} = aten.linalg_matrix_exp.default({a}[:1].clamp(-1, 1).expand({b}.shape))",
    "{new} = {a} + {b}",
    "{new} = {a}.t()",
    "{new} = {a} * aten.rand_like.default({b})",
    "{new} = {a}.mul_(0.5)",
    "{a}[0] = {b}[-1].clone()\n    {new} = {a}",
]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, tmp_path):
    chance, names, lines = random.Random(seed), ["x", "y"], []
    for number in range(chance.randint(2, 8)):
        lines.append(chance.choice(LINES).format(new=f"v{number}", a=chance.choice(names), b=chance.choice(names)))
        names.append(f"v{number}")
    text = "\n    ".join(
        ["def f(x, y):", *lines, f"return {names[-1]}, {chance.choice(names)}, {chance.choice(names)}"]
    )
    exec(text, scope := {"aten": aten})
    loaded = from_text(tmp_path, text + "\n", tier=chance.choice(["baseline", "baseline", "optimized"]))
    for size in chance.choices([1, 2, 3, 17, 72], k=3):
        for _ in range(3):
            args = tuple(torch.randint(-3, 9, (size, size)).double() ** 3 / 8 for _ in "xy")
            with counting() as gained:
                assert_same(loaded, scope["f"], args, exact=True)
        assert "interpreter" not in gained.calls


@pytest.mark.parametrize(("side", "fallback"), [(8, True), (256, True), (256, False)])
def test_a_rule_picks_pytorchs_kernel_only_for_a_large_call_and_if_it_may(side, fallback):
    def fn(x):
        return (x + 1).T.cummax(1)[0] * 2

    compiled = torch.compile(fn, backend="tiercel", options={"fallback": fallback})
    for _ in range(2):
        with counting() as gained:
            assert_same(compiled, fn, (torch.randn(side, side),), exact=True)
    assert gained.calls == {"baseline": 1}
    assert gained.host_ops == ({"aten.cummax.default": 1} if side > 8 and fallback else {})
