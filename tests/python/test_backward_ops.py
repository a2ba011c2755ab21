"""The gradient of each op family against eager, on every tier."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from compare import TARGETS, assert_near, check_gradients, gradients


def leaf(*sizes, dtype=torch.float32):
    return torch.randn(sizes).to(dtype).requires_grad_()


def each_on_its_own(functions):
    """So that no gradient hides in a sum with the others."""
    return lambda x: [f(part) for f, part in zip(functions, x.unbind(), strict=True)]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14), (torch.bfloat16, 1e-2)]
)
def test_activations(dtype, tolerance):
    functions = [F.relu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.silu, F.leaky_relu, F.relu6, F.hardswish]
    functions += [torch.tanh, torch.sigmoid, F.elu, F.mish, F.softplus, F.logsigmoid, F.glu]
    functions += [lambda x: x.softmax(-1), lambda x: x.log_softmax(0)]
    x = (leaf(len(functions), 5, 38, dtype=dtype) * 3).requires_grad_()
    check_gradients(each_on_its_own(functions), x, tolerance=tolerance)


def test_activations_at_their_corners():
    functions = [F.relu, F.leaky_relu, F.relu6, F.hardswish, F.hardsigmoid, F.hardtanh]
    x = torch.tensor([-6.0, -3, -1, -0.0, 0, 1, 3, 6]).repeat(len(functions), 1).requires_grad_()
    check_gradients(each_on_its_own(functions), x, tolerance=1e-7)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dynamic", [False, True])
def test_norms(layout, dynamic):
    def fn(x, y, z, w, b, mean, variance):
        by_batch = F.batch_norm(x, None, None, w, b, True), F.batch_norm(y, mean, variance, w, b), F.instance_norm(z)
        by_row = F.layer_norm(x, (6,), w, b), F.layer_norm(y, y.shape[1:]), F.rms_norm(z, (6,), w)
        return by_batch, by_row, F.group_norm(x, 2, w, b), F.group_norm(y, 3)

    images = [torch.randn(3, 6, 5, 6).contiguous(memory_format=layout).requires_grad_() for _ in range(3)]
    check_gradients(fn, *images, leaf(6), leaf(6), torch.randn(6), torch.rand(6) + 0.5, dynamic=dynamic)


def test_losses():
    def fn(x, planes, y, labels, weight):
        losses = [F.cross_entropy(x, labels, weight, ignore_index=2, reduction=how) for how in ("none", "mean", "sum")]
        losses += [F.cross_entropy(x[0], labels[0]), F.cross_entropy(planes, labels.view(2, 3, 2), label_smoothing=0.1)]
        losses += [f(x, y) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)]
        return losses, F.binary_cross_entropy_with_logits(x, y), F.binary_cross_entropy(x.sigmoid(), y)

    check_gradients(fn, leaf(12, 19), leaf(2, 19, 3, 2), torch.rand(12, 19), torch.arange(12) % 5, torch.rand(19))


def test_lookups_and_views():
    def fn(table, x, ids):
        looked_up = F.embedding(ids, table, padding_idx=1), table[ids], table.index_select(0, ids[0]), x.gather(1, ids)
        padded = (
            F.pad(x[None], (2, 1), mode="reflect"),
            F.pad(x[None], (3, 0), mode="replicate"),
            F.pad(x[None, None], (1, 2, 1, 1), mode="circular"),
            F.pad(x, (1, 2)),
        )
        return looked_up, padded, x[1], x[:, 1::2], x.diagonal(), x.t().flatten(), x.max(1)[0], x.cumsum(1), x.chunk(2)

    check_gradients(fn, leaf(7, 20), leaf(4, 9), torch.randint(7, (3, 5)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooling_and_resizing(layout):
    functions = [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2), nn.MaxPool2d(3, 1, 1, 2), nn.MaxPool2d(3, 2, ceil_mode=True)]
    functions += [nn.AvgPool2d(3, 2), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(3), nn.Upsample(scale_factor=2)]
    x = torch.randn(2, 3, 11, 20).relu().contiguous(memory_format=layout).requires_grad_()  # With ties.
    check_gradients(lambda x: [f(x) for f in functions], x)


CONVOLUTIONS = {
    "plain": (lambda: nn.Conv2d(5, 14, 3, padding=1), (2, 5, 13, 11)),
    "pointwise": (lambda: nn.Conv2d(16, 9, 1, bias=False), (3, 16, 7, 7)),
    "skipping": (lambda: nn.Conv2d(8, 16, 1, 2), (2, 8, 9, 10)),
    "strided": (lambda: nn.Conv2d(16, 8, 3, 2, 1), (3, 16, 8, 9)),
    "stem": (lambda: nn.Conv2d(3, 16, 7, 2, 3), (2, 3, 40, 36)),
    "dilated groups": (lambda: nn.Conv2d(6, 4, (2, 3), (1, 3), (3, 1), 2, groups=2), (2, 6, 9, 14)),
    "wide padding": (lambda: nn.Conv2d(2, 1, 1, padding=2), (1, 2, 4, 5)),
    "depthwise": (lambda: nn.Conv2d(6, 12, 3, 2, 1, groups=6), (2, 6, 9, 12)),
    "transposed": (lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), (2, 6, 5, 7)),
    "1-D": (lambda: nn.Conv1d(3, 7, 5, 2, 1), (2, 3, 37)),
    "3-D": (lambda: nn.Conv3d(2, 5, (1, 2, 3), (2, 1, 2), (0, 1, 1)), (2, 2, 5, 4, 9)),
    "wide": (lambda: nn.Conv2d(48, 56, 3, padding=1), (3, 48, 15, 14)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name):
    make, sizes = CONVOLUTIONS[name]
    check_gradients(make(), leaf(*sizes))
    check_gradients(make(), leaf(*sizes), dynamic=True, targets=TARGETS[:1])
    check_gradients(make().double(), leaf(*sizes, dtype=torch.float64), tolerance=1e-14, targets=TARGETS[:1])
    if len(sizes) == 4:
        check_gradients(make().to(memory_format=torch.channels_last), leaf(*sizes), targets=TARGETS[:1])


def test_a_filter_gradient_spreads_no_nan():
    layer, x = nn.Conv2d(48, 48, 3), torch.randn(2, 48, 18, 18)
    x[0, 5, 0, 0] = torch.inf
    compiled = torch.compile(layer, backend="tiercel", options={"tier": "baseline"})
    want = gradients(layer, layer, (x,))[1]
    for _ in range(2):
        got = gradients(compiled, layer, (x,))[1]
        assert torch.equal(got[0].isfinite(), want[0].isfinite())
        assert_near([g.nan_to_num(0, 0, 0) for g in got], [g.nan_to_num(0, 0, 0) for g in want], 1e-5)


@pytest.mark.parametrize("sizes", [(300, 130, 70), (1000, 50, 41), (7, 9, 3)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_products(sizes, dynamic):
    rows, depth, columns = sizes
    check_gradients(F.linear, leaf(2, rows, depth), leaf(columns, depth), leaf(columns), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention(dynamic):
    def fn(q, k, v, mask):
        shared = F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True, scale=0.2)
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, mask),
            shared,
        )

    mask = torch.rand(2, 1, 21, 21) > 0.3
    mask[0, 0, 3] = False
    check_gradients(fn, *(leaf(2, 4, 21, 16) for _ in range(3)), mask, dynamic=dynamic)


def test_dropout_draws_what_eager_draws():
    def fn(x, q):
        attended = F.scaled_dot_product_attention(q, q, q, dropout_p=0.2)
        return F.dropout(x, 0.3), F.dropout(x.t(), 0.5), F.dropout(x, 1.0), F.dropout(x, 0.0) * 2, attended

    check_gradients(fn, leaf(9, 20), leaf(1, 2, 9, 8))


def test_a_large_transposed_operand_in_a_kernel_with_few_lanes():
    """A symbolic stride is gathered with 64-bit indices, which halves the lanes."""
    x, y = nn.Parameter(torch.randn(300, 250)), torch.randn(300, 40, 3)
    check_gradients(lambda x, y: x.t() @ y[..., 0], x, y, dynamic=True)


@pytest.mark.parametrize("training", [False, True])
def test_a_float32_bias_of_a_16_bit_batch_norm_with_no_weight(training):
    def normalize(x, bias):
        return F.batch_norm(x, mean.clone(), variance.clone(), None, bias, training)

    mean, variance = torch.randn(3), torch.rand(3) + 1
    x, bias = torch.randn(5, 3, 7).bfloat16(), leaf(3)
    compiled = torch.compile(normalize, backend="tiercel", fullgraph=True, options={"fallback": False})
    for _ in range(2):
        (_, got), (_, want) = (gradients(fn, normalize, (x, bias)) for fn in (compiled, normalize))
        assert_near(got, want, 1e-5)
