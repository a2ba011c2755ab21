"""Bad input raises an exception that names the op and the cause, on every tier, and the next call works."""

import pytest
import torch
import torch.nn.functional as F

from compare import counting

TABLE = torch.arange(12.0).view(4, 3)


@pytest.mark.parametrize("good_calls", [0, 3])
@pytest.mark.parametrize(
    ("fn", "bad", "error", "message"),
    [
        (lambda i: F.embedding(i, TABLE), 4, IndexError, r"embedding.*index 4 is out of range.*size 4"),
        (lambda i: F.embedding(i, TABLE), -1, IndexError, r"embedding.*index -1 is out of range"),
        (lambda i: TABLE[i], -5, IndexError, r"index\.Tensor.*index -5 is out of range"),
        (lambda i: TABLE.index_select(1, i), 2**40, IndexError, rf"index_select.*index {2**40} is out of range"),
        (lambda i: TABLE[0].gather(0, i), 3, RuntimeError, r"gather.*index 3 is out of range"),
        (lambda i: TABLE[0].scatter(0, i, 1.0), 9, RuntimeError, r"scatter.*index 9 is out of range"),
        (lambda i: (TABLE[i].sum(), i + 1)[1], 7, IndexError, r"index 7 is out of range"),
        (lambda i: 7 // i, 0, RuntimeError, r"floor_divide.*ZeroDivisionError"),
    ],
)
def test_bad_data(fn, bad, error, message, good_calls):
    compiled, good = torch.compile(fn, backend="tiercel"), torch.tensor([1, 2, 1])
    for _ in range(good_calls):
        compiled(good)
    with pytest.raises(error, match=message):
        compiled(torch.tensor([1, bad, 1]))
    with counting() as gained:
        torch.testing.assert_close(compiled(good), fn(good))
    assert (gained.calls, gained.host_ops) == ({"baseline": 1}, {})


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda a, b: a + b, r"(?s)add.*(broadcast|must match)"),
        (lambda a, b: a @ b.t(), r"(?s)matmul.*(reduction|mult)"),
    ],
)
def test_mismatched_sizes(fn, message):
    compiled = torch.compile(fn, backend="tiercel", dynamic=True)
    for _ in range(2):
        compiled(torch.ones(2, 3), torch.ones(2, 3))
    with pytest.raises(RuntimeError, match=message):
        compiled(torch.ones(2, 3), torch.ones(2, 4))


def test_writes_before_a_failed_check_land_and_later_ones_do_not():
    def fn(before, after, index):
        before.add_(1)
        after.add_(TABLE[0][index])

    compiled, before, after = torch.compile(fn, backend="tiercel"), torch.zeros(1), torch.zeros(1)
    for call in range(1, 4):
        with pytest.raises(IndexError):
            compiled(before, after, torch.tensor([3]))
        assert (before.item(), after.item()) == (call, 0)


def test_running_out_of_memory():
    compiled = torch.compile(
        lambda x: (x * torch.arange(1 << 20)).expand(1 << 24, -1).sort()[1][0, :2] + 1, backend="tiercel"
    )
    for _ in range(2):
        with pytest.raises(RuntimeError, match="out of memory"):
            compiled(torch.ones(1))
