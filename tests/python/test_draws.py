"""Random draws have eager's bits, and leave PyTorch's generator where eager leaves it."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tiercel
from compare import assert_same, check, check_gradients, counting
from exporting import command, save
from marked import assert_replays, settled

aten = torch.ops.aten
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

# Both Python and the text form can run each.
DRAWS = [
    "aten.rand(x.shape)",
    "aten.randn(x.shape)",
    "aten.rand_like(x)",
    "aten.randn_like(x)",
    "aten.randint(-3, 1000, x.shape)",
    "aten.randint(1099511627776, x.shape)",
    "aten.randint_like(x, 7)",
    "aten.randperm(x.shape[0])",
    "x.uniform_(-2.5, 0.3)",
    "x.normal_(0.7, 3.1)",
    "x.exponential_(0.6)",
    "x.random_(2, 90)",
    "x.bernoulli_(0.3)",
    "x.bernoulli_(x[:1].abs().clamp(0, 1))",
    "aten.uniform(x, 1, 2)",
    "aten.normal_functional(x)",
    "aten.bernoulli(x.abs().clamp(0, 1))",
    "aten.bernoulli(x, 0.8)",
    "aten.normal(x, 0.5)",
    "aten.normal(0.3, x.abs())",
    "aten.normal(x, x[:1].abs())",
    "aten.multinomial(x.abs().double() + 0.125, 1)",
    "aten.multinomial(x.abs().double() + 0.125, x.shape[1])",
    *(f"aten.{kind}dropout{how}(x, 0.35, True)" for kind in ("", "feature_", "alpha_") for how in ("", "_")),
    "aten.feature_alpha_dropout(x, 0.2, True)",
    "aten.dropout(x, 1.0, True)",
    "aten.native_dropout(x, 0.3, True)",
    "aten.native_dropout(x, 1.0, True)",
    "aten.native_dropout(x, 0.3, False)",
    "aten.native_dropout_backward(x, x > 1, 1.7)",
]
LAYOUTS = [lambda x: x, lambda x: x.t().contiguous().t(), lambda x: x.repeat(1, 2)[:, ::2]]


def with_state(fn):
    return lambda *args: (fn(*args), torch.get_rng_state())


def compare_program(lines, chance, folder):
    text = "\n    ".join(["def f(x):", *(f"v{k} = {line}" for k, line in enumerate(lines))])
    text += f"\n    return ({''.join(f'v{k}, ' for k in range(len(lines)) if k == 0 or chance.random() < 0.7)})\n"
    exec(text, scope := {"aten": aten})
    (folder / "f.tir").write_text(text)
    for dtype in chance.sample(FLOATS, 4):
        loaded = tiercel.load(folder / "f.tir", {"fallback": False})
        layout = chance.choice(LAYOUTS)
        for _ in range(2):
            sizes = chance.choice([1, 2, 3, 16, 37]), chance.choice([1, 2, 3, 5, 16, 61])
            x = layout((torch.randint(-4, 9, sizes) ** 3 / 64).to(dtype))
            for _ in range(2):
                with counting() as gained:
                    assert_same(with_state(loaded), with_state(scope["f"]), (x,), exact=True)
            assert gained.calls == {"baseline": 1}


@pytest.mark.parametrize("line", DRAWS)
def test_each_draw(line, tmp_path):
    compare_program([line], random.Random(line), tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_draws_in_a_row_of_which_some_are_unused(seed, tmp_path):
    chance = random.Random(seed)
    compare_program(chance.choices(DRAWS, k=4), chance, tmp_path)


def test_a_long_stream_on_every_tier():
    def fn(x):
        return torch.randn(1 << 18), torch.randn(3), torch.rand(70001), torch.randn(3), F.dropout(x, 0.1)

    check(fn, torch.ones(300, 301), exact=True)


def test_an_empty_draw_takes_nothing():
    check(lambda x: (torch.rand_like(x), x.bernoulli_(0.5), F.dropout(x), torch.rand(2)), torch.ones(0, 3), exact=True)


def test_a_draw_before_an_error_is_taken_and_one_after_it_is_not():
    def fn(x, index):
        return torch.rand(3) + x[index] + torch.randn(3)

    compiled, x, states = torch.compile(fn, backend="tiercel"), torch.ones(3), []
    for _ in range(2):
        compiled(x, torch.tensor([1]))
    for each in (fn, compiled):
        torch.manual_seed(2)
        with pytest.raises(IndexError):
            each(x, torch.tensor([7]))
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


@pytest.mark.parametrize(
    "line", ["x.uniform_(2, 1)", "x.normal_(0, -1)", "x.bernoulli_(1.5)", "bernoulli(x + 1)", "multinomial(x * 0, 1)"]
)
def test_bad_arguments_raise(line, tmp_path):
    (tmp_path / "f.tir").write_text(f"def f(x):\n    return {line}\n")
    with pytest.raises(RuntimeError):
        eval(line, vars(torch) | {"x": torch.ones(2)})
    with pytest.raises(RuntimeError):
        tiercel.load(tmp_path / "f.tir", {"fallback": False})(torch.ones(2))


def test_dropout_in_training_is_native():
    model = nn.Sequential(nn.Linear(6, 9), nn.Dropout(0.3), nn.Linear(9, 8), nn.AlphaDropout(0.2), nn.Dropout1d(0.5))
    check_gradients(model, torch.randn(5, 3, 6))


def test_a_generator_of_the_callers_is_left_to_pytorch(tmp_path):
    def fn(x, source):
        return (x + 1).uniform_(generator=source) + torch.rand(4)

    (tmp_path / "f.tir").write_text("def f(x, source):\n    return (x + 1).uniform_(generator=source) + rand(4)\n")
    loaded = tiercel.load(tmp_path / "f.tir")
    for _ in range(2):
        with counting() as gained:
            assert_same(loaded, fn, (torch.ones(4), torch.Generator().manual_seed(3)), exact=True)
    assert (gained.calls, gained.host_ops) == ({"baseline": 1}, {"aten.uniform_.default": 1})


def test_a_replay_draws_natively_and_an_undone_one_draws_nothing():
    def fn(x):
        y = F.dropout(x, 0.5) + torch.randn_like(x)
        return y * 2 if x.sum() > 0 else y

    marked = settled(fn, torch.ones(20))
    assert_replays(marked, torch.ones(20))
    for x in (torch.ones(20), -torch.ones(20)):
        assert_same(with_state(marked), with_state(fn), (x,), exact=True)


def test_threads_draw_different_numbers(tmp_path):
    loaded = tiercel.load(save(tmp_path / "f.pt2", lambda x: torch.rand_like(x), x := torch.ones(20000).double()))
    torch.manual_seed(5)
    with ThreadPoolExecutor(3) as pool:
        got = sorted(y[0].item() for y in pool.map(loaded, [x] * 60))
    torch.manual_seed(5)
    assert got == sorted(torch.rand_like(x)[0].item() for _ in range(60))


@pytest.mark.parametrize("decomposed", [False, True])
def test_with_no_python_a_seed_gives_eagers_numbers(decomposed, tmp_path, monkeypatch):
    def fn(x):
        return F.dropout(x, 0.5) + torch.randn_like(x)

    x = torch.arange(40.0)
    np.save(tmp_path / "x.npy", x.numpy())
    monkeypatch.setenv("TIERCEL_SEED", "11")
    path = save(tmp_path / "f.pt2", fn, x, decomposed=decomposed)
    command("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "out")
    torch.manual_seed(11)
    assert torch.equal(torch.from_numpy(np.load(tmp_path / "out/0.npy")), fn(x))


def test_sampling_from_16_bit_probabilities():
    def fn(p):
        return torch.multinomial(p, 1)

    compiled = torch.compile(fn, backend="tiercel")
    for _ in range(2):
        assert_same(compiled, fn, ((torch.rand(3000, 10) + 1).bfloat16(),), exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_draws_into_a_turned_tensor_in_eagers_order(dynamic):
    def fn(x):
        chances = x.detach()[0].sigmoid()
        masks = torch.empty_like(x).bernoulli_(0.3), torch.empty_like(x).bernoulli_(chances)
        return F.alpha_dropout(x, 0.4, True) + x * masks[0] + x * masks[1] + x * torch.bernoulli(x.detach(), 0.5)

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    compiled = torch.compile(fn, backend="tiercel", dynamic=dynamic)
    with torch.enable_grad():
        for _ in range(2):
            got, want = ((torch.manual_seed(1), f(x))[1] for f in (compiled, fn))
            torch.testing.assert_close(got, want)
