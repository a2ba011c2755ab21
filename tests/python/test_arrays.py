"""NumPy arrays whose memory, or whose meaning, a tensor cannot share."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tiercel


@pytest.fixture
def load(tmp_path):
    def from_body(body):
        (path := tmp_path / "f.tir").write_text(f"def f(x, y):\n    {body}\n")
        return tiercel.load(path)

    return from_body


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


VIEWS = {
    "plain and reversed": lambda a: (a, a[::-1]),
    "reversed and plain": lambda a: (a[::-1], a),
    "both reversed": lambda a: (a[::-1], a[::-1]),
    "a part": lambda a: (a[:2], a[2:0:-1]),
    "read-only and reversed": lambda a: (a, read_only(a)[::-1]),
    "a tensor": lambda a: (torch.from_numpy(a), a[::-1]),
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("inference", [False, True])
def test_a_copied_array_may_overlap_another_only_if_neither_is_written(load, views, inference):
    array = np.arange(4, dtype="f4")
    with torch.inference_mode(inference):
        x, y = views(array)
        assert load("return x + y")(x, y).tolist() == (np.asarray(x) + y).tolist()
        for body in ("return x.add_(10) + y", "return y.add_(10) + x", "return x.add_(10), y.add_(100)"):
            with pytest.raises(ValueError, match="memory that two of its arguments share"):
                load(body)(x, y)
            assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("inference", [False, True])
def test_writes_to_copies_that_do_not_overlap_all_land(load, inference):
    function, array = load("return x.add_(1).unsqueeze_(0), y.add_(10)"), np.zeros(4, "f4")
    with torch.inference_mode(inference):
        for _ in range(3):
            function(array[::-2], array[::2])
    assert array.tolist() == [30, 3, 30, 3]


def test_a_write_to_a_read_only_array_is_an_error(load):
    array = np.zeros(2, "f4")
    with pytest.raises(ValueError, match="read-only"):
        load("return x.add_(y)")(read_only(array), 1)
    assert not array.any()


def test_a_read_only_array_shows_a_write_through_another(load):
    array = np.arange(2, dtype="f4")
    assert load("return x.add_(10) + y")(array, read_only(array)).tolist() == [20, 22]


def test_a_masked_array_is_refused_wherever_it_is(load):
    masked = np.ma.array([1.0, 99.0], mask=[False, True])
    for body, x in [("x", masked), ("x[0]", [masked]), ("x.field", SimpleNamespace(field=masked)), ("x", np.ma.masked)]:
        with pytest.raises(TypeError, match="a masked array would lose its mask"):
            load(f"return sum({body}) * y")(x, 2)
