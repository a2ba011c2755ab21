"""Training gives what eager's kernels give, where PyTorch's Python forms of them do not."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from compare import TARGETS, check_gradients, counting, gradients


def resize_images(x):
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
    return [F.interpolate(x, scale_factor=(1.3, 2.1), mode=mode) for mode in modes]


def resize_lines_and_volumes(x):
    return [
        F.interpolate(y, scale_factor=1.3, mode=mode)
        for y, linear in ((x[0].mT, "linear"), (x[None], "trilinear"))
        for mode in ("nearest", "nearest-exact", linear)
    ]


@pytest.mark.parametrize(("fn", "dynamic"), [(resize_images, False), (resize_lines_and_volumes, True)])
def test_resizing_picks_eagers_pixels(fn, dynamic):
    check_gradients(fn, torch.randn(1, 2, 3, 4, requires_grad=True), dynamic=dynamic, targets=TARGETS[:1])


def test_resizing_keeps_sizes_symbolic():
    compiled = torch.compile(lambda x: resize_images(x)[1:], backend="tiercel", dynamic=True)
    for stance, width in (("default", 4), ("fail_on_recompile", 7)):
        x = torch.randn(1, 2, 3, width, requires_grad=True)
        with torch.compiler.set_stance(stance):
            got = gradients(compiled, None, (x,))
        assert_close(got, gradients(lambda x: resize_images(x)[1:], None, (x,)))


def test_pytorchs_tables_are_left_as_they_were():
    op = torch.ops.aten.upsample_nearest2d.default
    before = dict(op.py_kernels)
    with torch.enable_grad():
        torch.compile(torch.sin, backend="tiercel")(torch.ones(2, requires_grad=True))
    assert op.py_kernels == before


def test_gradients_at_ties_and_at_nan():
    def fn(x, scores, labels, weight):
        x = x.unbind()
        return (
            *(F.smooth_l1_loss(x[0], torch.zeros(16), reduction="none"), F.smooth_l1_loss(x[1], x[2] * 2, beta=0.5)),
            *(F.elu(x[3], 0.7), F.celu_(x[4].clone(), 2), F.hardshrink(x[5][:7], 1), F.softshrink(x[6][:7], 1)),
            F.multi_margin_loss(scores, labels),
            F.multi_margin_loss(scores, labels, p=2, weight=weight, reduction="none"),
            F.multi_margin_loss(scores[0], labels[0], reduction="sum"),
        )

    x = torch.tensor([0, 1, -1, 0.5, -0.25, 3, -3, torch.nan]).repeat(7, 2).requires_grad_()
    scores = torch.tensor([[1.0, 0, 2], [0, 3, 2.5]], requires_grad=True)
    args = x, scores, torch.tensor([0, 1]), torch.rand(3)
    with counting() as gained:
        got = gradients(torch.compile(fn, backend="tiercel"), fn, args)
    assert_close(got, gradients(fn, fn, args), equal_nan=True)
    assert (gained.calls, gained.host_ops) == ({"interpreter": 2}, {})
