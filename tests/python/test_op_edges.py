"""Calls at the edges of what eager accepts, which PyTorch's own suites turned up."""

import math

import pytest
import torch
import torch.nn.functional as F

from calls import compare_graph
from compare import check
from single_ops import compare_op
from suite import NATIVE, RAISED, RAISED_BY_HOST

aten = torch.ops.aten
IMAGE, PLACES = torch.ones(1, 1, 4, 4), torch.zeros(1, 1, 4, 4, dtype=torch.int64)
FLAGS, WHOLE = torch.ones(3, dtype=torch.bool), torch.ones(3, dtype=torch.int64)
REJECTED = [
    (aten.flipud.default, torch.ones(())),
    (aten.isclose.default, IMAGE, IMAGE, -0.1),
    (aten.isclose.default, IMAGE, IMAGE, 0.1, -0.1),
    (aten.prelu.default, torch.ones(2, 4), torch.ones(2, 2)),
    (aten.prelu.default, torch.ones(2, 1), torch.ones(3)),
    (aten.max_unpool2d.default, IMAGE, PLACES.int(), [4, 4]),
    (aten.max_unpool2d.default, IMAGE, PLACES, [1, 4, 4]),
    (aten.max_unpool2d.default, IMAGE[:, :0], PLACES[:, :0], [4, 4]),
    (aten.max_unpool3d.default, IMAGE, PLACES, [4, 4, 4], [1, 0, 1], [0, 0, 0]),
    (aten.pow.Tensor_Scalar, IMAGE.half(), 1e30),
    (aten.pow.Tensor_Scalar, WHOLE.char(), 300),
    (aten.frac.default, WHOLE),
    (aten.hypot.default, WHOLE, WHOLE),
    (aten.logaddexp.default, WHOLE, WHOLE),
    (aten.logaddexp2.default, WHOLE, WHOLE),
    (aten.positive.default, FLAGS),
    (aten.clamp.Tensor, FLAGS, FLAGS, FLAGS),
    (aten.clamp_max.default, FLAGS, True),
    (aten.bucketize.Tensor, FLAGS, FLAGS),
    (aten.max_pool2d_with_indices.default, IMAGE.bool(), [2, 2]),
    (aten.max_pool2d_with_indices_backward.default, PLACES, PLACES, [1, 1], [1, 1], [0, 0], [1, 1], False, PLACES),
    (aten.adaptive_max_pool2d.default, PLACES, [2, 2]),
    (aten.adaptive_avg_pool2d.default, PLACES, [2, 2]),
    (aten.avg_pool3d.default, IMAGE.half(), [1, 1, 1]),
    (aten.multi_margin_loss.default, torch.ones(3, 2).half(), WHOLE),
    (aten.conv_transpose2d.input, PLACES.int(), PLACES.int()),
    (aten.trace.default, IMAGE[0, 0].bool()),
    (aten.index_reduce.default, FLAGS, 0, WHOLE, FLAGS, "amax"),
    (aten.group_norm.default, torch.ones(1, 0, 2), 1),
    (aten.group_norm.default, torch.ones(1, 2, 0), 1),
    (aten.im2col.default, PLACES, [2, 2], [1, 1], [0, 0], [1, 1]),
    (aten.col2im.default, PLACES[0], [3, 3], [2, 2], [1, 1], [0, 0], [1, 1]),
]


@pytest.mark.parametrize("call", REJECTED, ids=lambda call: str(call[0]))
def test_what_eager_rejects_is_rejected(call):
    outcome = compare_op(call[0], call[1:], {}, "baseline")
    assert outcome.kind == RAISED, outcome.detail


def test_a_running_sum_of_bools_is_rejected():
    outcome = compare_op(aten.cumsum.default, (FLAGS, 0), {"dtype": torch.bool}, "baseline")
    assert outcome.kind == RAISED, outcome.detail


@pytest.mark.parametrize("op", [aten.dropout_, aten.feature_dropout_, aten.alpha_dropout_, aten.feature_alpha_dropout_])
def test_a_dropout_that_drops_nothing_is_no_write(op):
    outcome = compare_op(op.default, (IMAGE, 0.5, False), {}, "baseline")
    assert outcome.kind == NATIVE, outcome.detail


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: torch.take(x[0].long(), i, out=i),
        lambda x, i: torch.cat([x[:0], x], out=x),
        lambda x, i: torch.aminmax(x + 1, dim=0, out=(x[0], x[0])),
    ],
)
def test_a_destination_that_overlaps_is_rejected(fn):
    outcome = compare_graph(fn, (torch.ones(3, 3), torch.tensor([0, 1])), "baseline")
    assert outcome.kind == RAISED_BY_HOST, outcome.detail


def test_the_sign_of_zero():
    def fn(x, y):
        return x.angle(), 1 / x.maximum(y), 1 / x.minimum(y)

    check(fn, torch.tensor([0.0, -0.0]).repeat(16), torch.tensor([-0.0, 0.0]).repeat(16), exact=True)


@pytest.mark.parametrize(("mode", "dims"), [("linear", 1), ("bilinear", 2), ("trilinear", 3)])
def test_interpolation_reads_the_elements_that_eager_does(mode, dims):
    """Output 14 of 29 lies on input 4 of 9, or by one rounding just before it."""
    x = torch.ones(*[1] * (dims + 1), 9)
    x[..., 5] = math.inf
    x[..., 3] = 1e9
    check(lambda x: F.interpolate(x, [*[1] * (dims - 1), 29], mode=mode), x)
