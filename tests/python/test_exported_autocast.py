"""Autocast in exported programs: in their blocks, and around their calls."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import tiercel
from compare import counting
from exporting import Wrapped, command, save
from tiercel import _core

aten = torch.ops.aten
CLOSE = {"rtol": 0.03, "atol": 0.03}


def unsqueezed(x, rank):
    return x[(None,) * (rank - 2)]


def calls(x, y, places):
    """By op. `x` and `y` are 4 x 4 and in (0, 1), and `places` is an order of their rows."""
    x3, x4, x5, y3, y4, y5 = (unsqueezed(each, rank) for each in (x, y) for rank in (3, 4, 5))
    grid = places.expand(4, 4) + places[:, None] * 4
    unary = ("acos", "asin", "cosh", "exp", "expm1", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sinh")
    binary = ("mm", "matmul", "linear", "l1_loss", "mse_loss", "huber_loss", "smooth_l1_loss", "soft_margin_loss")
    more_binary = ("binary_cross_entropy_with_logits", "kl_div", "atan2", "pow", "dist", "cosine_similarity")
    of_a_matrix = ("inverse", "linalg_inv", "linalg_inv_ex", "linalg_cholesky", "linalg_cholesky_ex")
    systems = ("linalg_solve", "cholesky_solve", "triangular_solve")
    widened = y if x.is_cuda else x  # For the ops that only the CPU's autocast widens.
    positive = widened + widened.T + 8 * torch.eye(4, dtype=widened.dtype, device=y.device)

    return {
        **{
            name: lambda name=name: getattr(aten, name)(x)
            for name in (*unary, "tan", "softplus", "sum", "prod", "trace")
        },
        **{name: lambda name=name: getattr(aten, name)(x, y) for name in (*binary, *more_binary)},
        **{name: lambda name=name: getattr(aten, name)(x, y, y) for name in ("addmm", "addcmul", "addcdiv")},
        **{
            name: lambda name=name: getattr(aten, name)(x, 1)
            for name in ("softmax", "log_softmax", "cumsum", "cumprod", "logsumexp")
        },
        **{
            f"{kind}{dims}d": lambda kind=kind, dims=dims: getattr(F, f"{kind}{dims}d")(
                unsqueezed(x[:1], dims + 2), unsqueezed(y[:1], dims + 2)
            )
            for kind in ("conv", "conv_transpose")
            for dims in (1, 2, 3)
        },
        **{
            f"{kind}_pad{dims}d": lambda kind=kind, dims=dims: getattr(aten, f"{kind}_pad{dims}d")(
                unsqueezed(x, dims + 2), [1, 1] + [0, 0] * (dims - 1)
            )
            for kind in ("reflection", "replication")
            for dims in (1, 2, 3)
        },
        **{
            name: lambda name=name: getattr(aten, name)(x5, [1, 2, 2])
            for name in ("avg_pool3d", "max_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d")
        },
        **{name: lambda name=name: getattr(aten, name)(positive) for name in (*of_a_matrix, "cholesky_inverse")},
        **{name: lambda name=name: getattr(aten, name)(positive, positive) for name in systems},
        **{
            name: lambda name=name: getattr(aten, name)(x4, y.view(1, 2, 4, 2), 0, 0, False)
            for name in ("grid_sampler", "grid_sampler_2d")
        },
        "grid_sampler_3d": lambda: aten.grid_sampler_3d(unsqueezed(widened, 5), y5[..., :3], 0, 0, False),
        "fractional_max_pool2d": lambda: aten.fractional_max_pool2d(widened[None, None], [2, 2], [2, 2], y3[:, :1, :2]),
        "fractional_max_pool3d": lambda: aten.fractional_max_pool3d(
            widened.expand(1, 1, 4, 4, 4), [2] * 3, [2] * 3, y3[:, :1, :3]
        ),
        "multilabel_margin_loss_forward": lambda: aten.multilabel_margin_loss_forward(widened[0], places - 1, 1),
        "multilabel_margin_loss": lambda: F.multilabel_margin_loss(x[0], places - 1),
        **{
            f"fft_{name}": lambda name=name: getattr(torch.fft, name)(widened).abs()
            for name in [
                "fft",
                "fft2",
                "fftn",
                "ifft",
                "ifft2",
                "ifftn",
                "rfft",
                "rfft2",
                "rfftn",
                "irfft",
                "irfft2",
                "irfftn",
                "hfft",
                "ihfft",
            ]
        },
        "polar": lambda: torch.polar(widened, y).abs(),
        "stft": lambda: torch.stft(widened, 2, 1, window=y[0, :2], center=False, return_complex=True).abs(),
        "view_as_complex": lambda: torch.view_as_complex(widened.view(8, 2)).abs(),
        "cdist": lambda: torch.cdist(x, y),
        "bilinear": lambda: F.bilinear(x, x, x3),
        "addbmm": lambda: torch.addbmm(x, x3, y3),
        "baddbmm": lambda: torch.baddbmm(x, x3, y3),
        "bmm": lambda: x3.bmm(y3),
        "cat": lambda: torch.cat([x, y]),
        "stack": lambda: torch.stack([y, x]),
        "index_copy": lambda: x.index_copy(0, places, x if x.is_cuda else y),
        "prelu": lambda: F.prelu(x - 0.5, y[0]),
        "scaled_dot_product_attention": lambda: F.scaled_dot_product_attention(x4, y4, y4),
        "_native_multi_head_attention": lambda: (
            x
            if x.is_cuda
            else torch._native_multi_head_attention(x3, y3, y3, 4, 2, y.repeat(3, 1), y[:3].flatten(), y, y[0])
        ),
        "binary_cross_entropy": lambda: x if x.is_cuda else F.binary_cross_entropy(x, y),  # A GPU refuses it.
        "cross_entropy_loss": lambda: F.cross_entropy(x, places),
        "multi_margin_loss": lambda: F.multi_margin_loss(x, places),
        "max_unpool2d": lambda: aten.max_unpool2d(x4, unsqueezed(grid, 4), [4, 4]),
        "max_unpool3d": lambda: aten.max_unpool3d(x5, unsqueezed(grid, 5), [1, 4, 4], [1, 1, 1], [0, 0, 0]),
        "same": lambda: F.conv3d(x5, y5[..., :3, :3], padding="same"),
        "layer_norm": lambda: F.layer_norm(x, [4]),
        "group_norm": lambda: F.group_norm(x, 2),
        "norm": lambda: x.norm(dim=1),
        "nll_loss": lambda: F.nll_loss(x, places),
        "interpolate": lambda: F.interpolate(x4, scale_factor=2.0, mode="bilinear"),
        "untouched": lambda: (x.sigmoid() + 1, x.double() @ y.double(), F.pad(x, (1, 1)), places.prod()),
    }


def calls_inside_others(x, y):
    return (
        torch.einsum("ij,jk->ik", x, y),
        torch.einsum("ij,ij->ij", x, x),
        torch.tensordot(x, x, 1),
        F.pad(x[None], (1, 1, 1, 1), "reflect"),
        torch.gru_cell(x, x, x.repeat(3, 1), x.repeat(3, 1)),
        torch.lstm_cell(x, [x, x], x.repeat(4, 1), x.repeat(4, 1)),
    )


def samples(dtype, device="cpu"):
    x, y = (torch.rand(4, 4, device=device) * 0.8 + 0.1 for _ in range(2))
    return x.to(dtype), y, torch.arange(4, device=device).flip(0)


def everything(x, y, places):
    return {name: call() for name, call in calls(x, y, places).items()}


def in_block(fn, device, dtype):
    def run(*args):
        with torch.autocast(device, dtype):
            return fn(*args)

    return run


def assert_follows(loaded, fn, *args):
    for _ in range(2):
        torch.testing.assert_close(loaded(*args), fn(*args), **CLOSE)


def test_each_native_op_that_autocast_lists_is_called_here():
    native = {name.split(".")[1] for name in _core.op_signatures() if name.startswith("aten.")}
    listed = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    assert {name.removeprefix("aten::").split(".")[0] for name in listed} & native <= set(
        calls(*samples(torch.float32))
    )


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16])
def test_each_of_them_in_a_block(given, tmp_path):
    fn, args = in_block(everything, "cpu", torch.bfloat16), samples(given)
    assert_follows(tiercel.load(save(tmp_path / "f.pt2", fn, *args), {"fallback": False}), fn, *args)


def test_each_of_them_in_a_block_that_was_exported_on_a_gpu(tmp_path):
    def all_that_the_cpu_has(*args):
        return {name: call() for name, call in calls(*args).items() if name != "avg_pool3d"}

    with pytest.raises(NotImplementedError, match="Half"):
        calls(*samples(torch.float16))["avg_pool3d"]()
    fn = in_block(all_that_the_cpu_has, "cuda", torch.float16)
    with FakeTensorMode():
        examples = samples(torch.float16, "cuda")
    with mock.patch("torch.cuda.is_available", return_value=True):
        program = torch.export.export(Wrapped(fn), examples)
    declared = [node.meta["val"].dtype for node in program.graph.output_node().args[0]]
    program.example_inputs = None
    torch.export.save(program, tmp_path / "f.pt2")
    got = tiercel.load(tmp_path / "f.pt2", {"fallback": False})(*samples(torch.float16))
    assert [tensor.dtype for tensor in torch.utils._pytree.tree_leaves(got)] == declared
    assert (got["mm"].dtype, got["softmax"].dtype) == (torch.float16, torch.float32)


def test_ops_that_call_listed_ones_need_no_pytorch_in_a_block(tmp_path):
    fn, args = in_block(calls_inside_others, "cpu", torch.bfloat16), samples(torch.float32)[:2]
    path = save(tmp_path / "f.pt2", fn, *args)
    assert_follows(tiercel.load(path), fn, *args)
    command("run", path)


def test_ops_that_run_in_pytorch_and_blocks_within_blocks(tmp_path):
    def fn(x, y):
        with torch.autocast("cpu", torch.bfloat16):
            chain = torch.linalg.multi_dot([x, y, x])
            with torch.autocast("cpu", enabled=False):
                exact = torch.linalg.multi_dot([x, y, x]), x @ y
                with torch.autocast("cpu", torch.float16):
                    inner = x @ y
            return chain, exact, inner, torch.fft.rfft(chain), torch.vmap(lambda row: row @ y)(x), chain @ y

    args = samples(torch.float32)[:2]
    assert_follows(tiercel.load(save(tmp_path / "f.pt2", fn, *args)), fn, *args)


class Mixed(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4))

    def forward(self, x):
        y = super().forward(x)
        with torch.autocast("cpu", enabled=False):
            exact = x @ x
        return y, exact, F.mse_loss(y, x), calls_inside_others(x, y), torch.linalg.multi_dot([x, x, x])


@pytest.mark.parametrize("exported_under_it", [False, True])
def test_a_call_follows_the_autocast_that_is_around_it(exported_under_it, tmp_path):
    model, x = Mixed(), torch.rand(4, 4)
    with torch.autocast("cpu", torch.bfloat16, enabled=exported_under_it):
        loaded = tiercel.load(save(tmp_path / "f.pt2", model, x))
    for dtype in (torch.bfloat16, None, torch.float16):
        with torch.autocast("cpu", dtype, enabled=bool(dtype)), counting() as gained:
            assert_follows(loaded, model, x)
        assert gained.calls["baseline"] == 1
        assert "aten.linear.default" not in gained.host_ops
