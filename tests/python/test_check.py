"""options={"check": True}"""

import contextlib

import pytest
import torch

from compare import assert_same, counting


def program(x, total):
    y = (x * 2).cos()
    total.add_(y.sum() + torch.rand(()))
    z = torch.hypot(y, x)  # The culprit.
    return z.exp() + 1


@contextlib.contextmanager
def another_hypot():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("hypot", lambda a, b: a + b, "CPU")
        yield


def checked(fn):
    return torch.compile(fn, backend="tiercel", options={"check": True})


def test_checking_changes_no_write_and_no_draw():
    compiled = checked(program)
    with counting() as gained:
        for _ in range(3):
            assert_same(
                lambda *args: (compiled(*args), torch.rand(2)),
                lambda *args: (program(*args), torch.rand(2)),
                (torch.randn(9), torch.zeros(())),
            )
    assert gained.calls == {"interpreter": 1, "baseline": 2}


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize(("good_calls", "tier"), [(0, "interpreter"), (1, "baseline")])
def test_the_first_op_that_differs_is_named_with_its_line(good_calls, tier):
    compiled, args = checked(program), (torch.randn(9), torch.zeros(()))
    for _ in range(good_calls):
        compiled(*args)
    message = rf"(?s){tier} tier differs.*aten\.hypot\.default.*test_check\.py:14 \(z = torch\.hypot"
    with another_hypot(), pytest.raises(RuntimeError, match=message):
        compiled(*args)
