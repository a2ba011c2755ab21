"""Rows that are cut where a pad or a join changes its choice, pairs of bfloat16s, and costly arms of a choice."""

import random

import pytest
import torch
import torch.nn.functional as F

from compare import check, check_gradients
from exporting import dump_of


def kernels_of(tmp_path, parameter, expression):
    return dump_of(tmp_path, f"def f(x: {parameter}):\n    return {expression}\n", "kernels")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("dynamic", [False, True])
def test_pads_rolls_and_joins(dtype, dynamic):
    def fn(*batches):
        return [
            (
                F.pad(x, (2, 9), value=7),
                F.pad(x, (1, 4, 1, 0), "replicate") + 1,
                F.pad(x, (x.shape[2] - 1, x.shape[2] // 2), "reflect"),
                x.roll(5, 2),
                torch.cat([x[..., 1:], x * 2, x[..., :1]], 2) + 1,
            )
            for x in batches
        ]

    rng = random.Random(f"{dtype} {dynamic}")
    widths = [rng.choice([1, 2, 3]), rng.choice([8, 17, 37, 70]), 40_000]
    check(fn, *(torch.randint(100, (1, 2, n)).to(dtype) for n in widths), dynamic=dynamic, exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_bfloat16s_in_pairs(dynamic):
    def fn(*batches):
        return [(-x, x.copysign(x[:1]), (x * x[:, :1] + 0.3).relu(), x[:, 1:] - x[:, :-1], x.mul_(3)) for x in batches]

    every = torch.arange(-(2**15), 2**15, dtype=torch.int16)[torch.randperm(2**16)].view(torch.bfloat16)
    widths = (1, 2, 3, 33, 100, 2**15)
    check(fn, *(every[: 2 * n].view(2, n).clone() for n in widths), dynamic=dynamic, exact=True)


def test_bfloat16s_are_read_two_to_a_lane(tmp_path):
    text = kernels_of(tmp_path, "bfloat16[256]", "-x")
    assert "Load int32" in text
    assert "int16" not in text


def test_a_piece_that_is_written_in_place_takes_each_element_once():
    check(lambda x, y: x.add_(F.pad(y, (2, 1))), torch.rand(5, 40), torch.rand(5, 37), exact=True)


def test_a_padded_row_needs_no_mask(tmp_path):
    text = kernels_of(tmp_path, "bfloat16[4, 9, 45]", "aten.reflection_pad2d.default(x, [1, 1, 1, 1])")
    assert "mask" not in text
    assert "Gather" not in text


def test_gradients_of_pads_of_a_view_with_changing_sizes():
    def fn(x):
        return F.pad(x[..., 1::2], (3, 5)), F.pad(x, (-2, -1), "replicate")

    base = torch.randn(2, 5, requires_grad=True)
    compiled = torch.compile(fn, backend="tiercel", dynamic=True, options={"fallback": False})
    with torch.enable_grad():
        got, want = (torch.autograd.grad(sum(y.sum() for y in f(base[:, 1:])), base) for f in (compiled, fn))
    torch.testing.assert_close(got, want)
    check_gradients(fn, torch.randn(3, 9, requires_grad=True), dynamic=True)


@pytest.mark.parametrize("length", [1, 2, 3, 100])
@pytest.mark.parametrize("share", [0, 0.05, 1])
def test_a_costly_arm_runs_wherever_a_lane_takes_it(length, share):
    def fn(x, takes, scale):
        return torch.where(takes, (x**x).erfc() * scale.exp(), x), torch.where(takes, x, x.erfinv() + x**1.5)

    check(fn, torch.rand(3, length).double(), torch.rand(3, length) < share, torch.rand(3, 1).double())


def test_a_far_series_is_behind_a_branch(tmp_path):
    assert "AnyLane" in kernels_of(tmp_path, "float64[100]", "x.erfinv()")
