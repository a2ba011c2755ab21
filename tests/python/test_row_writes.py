"""A write of a few rows stays in place, though training and decomposing turn it into a changed copy of the whole."""

import copy
import random
import re

import pytest
import torch
from torch import nn

import tiercel
from compare import counting
from exporting import save

ROWS = 1 << 14


def by_slice(bank, y, rows):
    bank[1, 2 : 2 + len(y)] = y


def by_index(bank, y, rows):
    bank[0, rows] = y


def through_a_view(bank, y, rows):
    bank[1].index_copy_(0, rows, y)


def into_gaps(bank, y, rows):
    bank[:, 3 : 3 + len(y), 1:] = y[:, 1:]


def added(bank, y, rows):
    bank[0].index_add_(0, rows, y)
    bank[1, : len(y)] += y


def flattened(bank, y, rows):
    bank.view(-1, y.shape[1])[rows] = y


def scattered(bank, y, rows):
    bank.scatter_(1, rows.view(1, -1, 1).expand(1, *y.shape), y[None])


def shifted(bank, y, rows):
    bank[0, 1:4] = bank[0, :3].clone()
    bank[1, 0] = bank[0, 2] + y[0]


def transposed(bank, y, rows):
    bank.transpose(0, 1)[rows, 1] = y


def three_deep(bank, y, rows):
    bank[1][1:][:-1, 0][torch.arange(len(rows))] = y[:, 0]


WRITES = [three_deep, by_slice, by_index, through_a_view, into_gaps, added, flattened, scattered, shifted]


class Bank(nn.Module):
    def __init__(self, writes, rows=ROWS, width=4):
        super().__init__()
        self.writes, self.bank = writes, nn.Buffer(torch.randint(-3, 9, (2, rows, width)).double() ** 3 / 256)

    def forward(self, x, rows):
        y = x * self.bank[0, rows]
        for write in self.writes:
            with torch.no_grad():
                write(self.bank, y.detach(), rows)
            y = y * (self.bank[1, rows] + self.bank[0, :1]).clamp(-2, 2) + x
        return y * y


def arguments(count=3, rows=ROWS, width=4, requires_grad=False):
    return torch.rand(count, width).double().requires_grad_(requires_grad), torch.randperm(min(rows, 8))[:count]


def bytes_moved(work, folder):
    """The most that any one of Tiercel's steps touches, or of PyTorch's ops allocates."""
    with torch.profiler.profile(profile_memory=True) as theirs:
        work()
    with tiercel.profile() as ours:
        work()
    ours.save(folder / "page.html")
    steps = [int(count) for count in re.findall(r'"bytes":(\d+)', (folder / "page.html").read_text())]
    return max(max(steps), *(event.cpu_memory_usage for event in theirs.events()))


@pytest.mark.parametrize("write", WRITES)
def test_in_training(write, tmp_path):
    model = Bank([write])
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="tiercel", fullgraph=True)
    with torch.enable_grad():
        for _ in range(3):
            x, rows = arguments(requires_grad=True)
            with counting() as gained:
                got, want = ((y := f(x, rows), torch.autograd.grad(y.sum(), x)) for f in (compiled, model))
            torch.testing.assert_close((got, twin.bank), (want, model.bank))
        assert (gained.calls, gained.host_ops) == ({"baseline": 2}, {})
        assert bytes_moved(lambda: compiled(x, rows).sum().backward(), tmp_path) < model.bank.nbytes / 16


@pytest.mark.parametrize("write", [*WRITES, transposed])
def test_in_a_decomposed_program(write, tmp_path):
    model = Bank([write])
    loaded = tiercel.load(save(tmp_path / "f.pt2", copy.deepcopy(model), *arguments(), decomposed=True))
    for _ in range(3):
        args = arguments()
        with counting() as gained:
            torch.testing.assert_close(loaded(*args), model(*args))
    assert (gained.calls, gained.host_ops) == ({"baseline": 1}, {})
    assert bytes_moved(lambda: loaded(*args), tmp_path) < model.bank.nbytes / 16


@pytest.mark.parametrize("write", [*WRITES, transposed])
def test_a_second_derivative_sees_the_rows_as_each_call_did(write):
    def second(f):
        total = f(x, rows).sum() + f(x * 2, rows.flip(0)).sum()
        return torch.autograd.grad(torch.autograd.grad(total, x, create_graph=True)[0].square().sum(), x)

    model, (x, rows) = Bank([write]), arguments(requires_grad=True)
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="tiercel", fullgraph=True)
    with torch.enable_grad(), pytest.warns(RuntimeWarning, match="its own gradient"):
        got = [(second(compiled), twin.bank.clone()) for _ in range(2)]
    with torch.enable_grad():
        torch.testing.assert_close(got, [(second(model), model.bank.clone()) for _ in range(2)])


@pytest.mark.parametrize("alias", [torch.detach, lambda bank: bank.data])
def test_a_second_derivative_after_another_write_is_an_error(alias):
    model, (x, rows) = Bank([by_index]), arguments(requires_grad=True)
    with torch.enable_grad():
        y = torch.compile(model, backend="tiercel")(x, rows).sum()
        alias(model.bank).zero_()
        with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="modified in place"):
            torch.autograd.grad(y, x, create_graph=True)


def old_value_read_later(bank, y, rows):
    changed = bank.index_copy(1, rows, y.expand(2, -1, -1))
    total = bank.sum(0)
    bank.copy_(changed)
    return total


def another_row_replaced(bank, y, rows):
    bank.copy_(bank.select_scatter(bank[0].index_copy(0, rows, y), 0, 1))
    return y


def source_in_the_bank(bank, y, rows):
    bank.copy_(bank.index_copy(1, rows, bank[:, : len(rows)]))
    return y


def moved_on_the_way_back(bank, y, rows):
    bank.copy_(bank.index_fill(1, rows, 7).transpose(1, 2))
    return y


def result_kept(bank, y, rows):
    changed = bank.index_add(1, rows, y.expand(2, -1, -1))
    bank.copy_(changed)
    return changed[0]


def earlier_state_kept(bank, y, rows):
    first = bank.index_fill(1, rows, 7)
    bank.copy_(first.index_fill(2, rows, 9))
    return first


@pytest.mark.parametrize(
    "fn",
    [
        old_value_read_later,
        another_row_replaced,
        source_in_the_bank,
        moved_on_the_way_back,
        result_kept,
        earlier_state_kept,
    ],
)
@pytest.mark.parametrize("decomposed", [False, True])
def test_a_copy_that_is_needed_stays(fn, decomposed, tmp_path):
    bank = torch.randn(2, 4, 4).double()
    loaded = tiercel.load(save(tmp_path / "f.pt2", fn, bank.clone(), *arguments(rows=4), decomposed=decomposed))
    ours, got, want = bank.clone(), [], []
    for _ in range(3):
        args = arguments(rows=4)
        got.append(loaded(ours, *args)), want.append(fn(bank, *args))
    torch.testing.assert_close((got, ours), (want, bank))


@pytest.mark.parametrize("seed", range(8))
def test_random_writes(seed, tmp_path):
    chance = random.Random(seed)
    count, width = chance.choice([1, 2, 3]), chance.choice([1, 2, 3, 9])
    model = Bank(chance.choices([*WRITES, transposed], k=3), 7, width)
    path = save(tmp_path / "f.pt2", copy.deepcopy(model), *arguments(count, 7, width), decomposed=True)
    loaded, compiled = tiercel.load(path), torch.compile(copy.deepcopy(model), backend="tiercel", fullgraph=True)
    for _ in range(4):
        x, rows = arguments(count, 7, width, requires_grad=True)
        with torch.enable_grad(), counting() as gained:
            got, want = ((y := f(x, rows), torch.autograd.grad(y.sum(), x)) for f in (compiled, model))
            torch.testing.assert_close((got, loaded(x.detach(), rows)), (want, want[0]))
    assert gained.calls == {"baseline": 3}
