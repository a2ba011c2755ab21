"""CUDA kernels with no GPU: compiled by NVRTC, and run on the stand-in driver beside the interpreter."""

import re

import pytest
import torch
from torch import nn

from emulate_cuda import emulate, fuzz, spilled_bytes
from exporting import command, save
from stand_in import kernels_in, take_log

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def assert_agrees(folder, script, *signs):
    """Each sign is text that some kernel must have, so that the case takes the schedule that it is meant to."""
    assert emulate(folder, script) == ""
    kernels = kernels_in(folder)
    bodies = [source.rpartition("__global__")[2] for source in kernels]
    assert [sign for sign in signs if not any(sign in body for body in bodies)] == []
    assert {spilled_bytes(source, architecture) for source in kernels for architecture in (80, 90)} == {0}


def calls(parameters, body, *arguments, result="y"):
    """The results must be exactly the interpreter's, unless their name starts with "r"."""
    return f"def f({parameters}):\n    return {body}\n" + "".join(f"{result} = f({each})\n" for each in arguments)


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "signs"),
    [
        # Wide accesses where sizes and addresses allow them, and on a grid that is too small.
        (
            calls(
                "x: float32[n, m], b",
                "gelu(x + b)",
                "randn(3, 8), randn(8)",
                "randn(5, 7), randn(7)",
                "randn(33)[1:].view(4, 8), randn(8)",
                "randn(300, 512), randn(512)",
            ),
            ["Pack<float, 4>", "long long k"],
        ),
        ("y = randn(24, 64, dtype=float16) * randn(24, 1) + randn(64, 24, dtype=bfloat16).T", ["Pack<Half, 8>"]),
        (
            "r = randn(70, 40).softmax(1), randn(9, 700).log_softmax(1), randn(300, 5).softmax(1)",
            ["reduce_team<8, false>", "reduce_team<256, false>"],
        ),
        (
            calls(
                "x: float32[n, m]",
                "layer_norm(x.exp(), x.shape[1:]).softmax(1)",
                "randn(5, 1500)",
                "randn(3, 37)",
                "randn(2, 12000)",
                result="r",
            ),
            ["dynamic_shared()"],
        ),
        # Rows in registers: with a ragged last turn, in 16 bits, out of line with their packs, and written to.
        (
            "r = randn(3, 16000).log_softmax(1), layer_norm(randn(20, 200, dtype=float16), [200])\n"
            + calls("x: float32[20, 72]", "x.sub_(x.amax(1, True))", "randn(20, 72)", "randn(1441)[1:].view(20, 72)"),
            ["[turn] = *(const Pack<float, 4>*)", "[turn] = *(const Pack<Half, 8>*)"],
        ),
        # Packs under a mask, and those that a window's steps fill.
        (
            calls(
                "x: float32[2, 3, 8, 16]",
                "avg_pool2d(x.relu(), 3, 2, 1), constant_pad_nd(x, [0, 0, 1, 2]), x[..., ::2] - x[..., 1::2]",
                "randn(2, 3, 8, 16)",
                "randn(769)[1:].view(2, 3, 8, 16)",
                result="r",
            ),
            [" ? *(const Pack<float, 4>*)"],
        ),
        (
            "x = randn(90, 50)\nr = x.sum(0), x.argmax(0), x.var(0), x.softmax(0), (x > 2).any(1)",
            ["reduce_team<8, true>"],
        ),
        ("x = randint(9, (1502, 40))\ny = x.sum(0), x.float().amax(0)", ["reduce_team<8, true>", "t_min<"]),
        (
            calls("x: float32[n]", "x.abs().sum(), x.max()", "randn(70001)", "randn(5)", "randn(40000)", result="r"),
            ["t_min<"],
        ),
        (
            "x = randn(11, 75)\nr = x.cumsum(1), x.cumsum(0), x.cummax(1), (x > 0).cumsum(1)",
            ["scan_team<32>", "scan_team<1>"],
        ),
        (
            "y = embedding(randn(50, 16), randint(50, (3, 9))), randn(6, 9).gather(1, randint(9, (6, 4)))",
            ["Pack<float, 4>"],
        ),
        (
            "x = randn(2, 3, 9, 11)\nr = max_pool2d(x, 3, 2, 1), avg_pool2d(x, 5), "
            "constant_pad_nd(x, [2, 1]), x.roll(3, 2)",
            [" ? widen("],
        ),
        (
            "x = randn(16, 600)\ny = x.sub_(x.amax(1, True))\nx[2:9, ::3] *= 2\n"
            "x[1:] = x[:-1] + 1\ny = x[:8].add_(x[8:])",
            [],
        ),
        (
            "x = rand(99) + 0.1\ny = x.tan(), x.lgamma(), x.pow(x), x.atan2(x + 1), "
            "x.fmod(0.3), x.double().erfc(), x.round()",
            ["lgammaf("],
        ),
        (
            "i = randint(-9, 9, [99])\ny = i // 3, i % -4, i ** 3, i << i, i >> 2, i.abs(), "
            "(i * 2e8).int(), arange(99) + (1 << 40)",
            ["t_shl("],
        ),
    ],
)
def test_each_schedule(tmp_path, script, signs):
    assert_agrees(tmp_path, script, *signs)


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype(tmp_path, dtype):
    script = f"x = randint(2, (5, 48), dtype={dtype})\ni = randint(5, (5, 48))\n"
    assert_agrees(tmp_path, script + "y = x * x + x, x.amax(1), x.scatter_add(0, i, x), x.double()", "Pack<", "tomic")


def test_a_bad_index_raises_before_it_is_used(tmp_path):
    assert "index 900 is out of range" in emulate(tmp_path, "x = zeros(9)\nx[tensor([1, 900])] = 1\n")


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES[-4:])
def test_products_go_to_cublas_in_any_layout(tmp_path, dtype):
    script = f"x = randint(-3, 4, (2, 3, 5, 8), dtype={dtype})\nw = randint(-3, 4, (8, 8), dtype={dtype})\n"
    products = ["x @ w", "x @ w.T", "x @ x.mT", "x.mT @ x", "w @ x[0].mT", "x[0, 0] @ w[0]", "w[0] @ w[:, 1]"]
    products += ["x[..., ::2] @ w[::2]", "x.transpose(0, 1) @ x[0, 0].T", "x[:, :1] @ x.mT", "x[:, :, :1] @ w[:, :3]"]
    assert_agrees(tmp_path, script + f"y = {', '.join(products)}, w[:1].expand(4, 1, 8) @ w\n")
    assert take_log(tmp_path)[f"product of {dtype}"] == len(products) + 1


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES[-4:])
def test_convolutions_go_to_cudnn_in_any_layout(tmp_path, dtype):
    script = f"x = randint(-2, 3, (2, 4, 6, 7), dtype={dtype})\nw = randint(-2, 3, (4, 2, 3, 2), dtype={dtype})\n"
    script += "last = x.contiguous(memory_format=channels_last)\n"
    script += (
        "y = conv2d(last, w, w[:, 0, 0, 0], [2, 1], [1, 0], [1, 2], 2), conv1d(x[:, 1:3, 0], w[..., 0], None, 2)\n"
    )
    script += "y = conv3d(x[None], w[:, :, None]), convolution(x, w, None, [2, 2], [0, 0], [1, 1], True, [1, 0], 1)\n"
    settings = "[4], [1, 1], [0, 0], [1, 1], False, [0, 0], 2, [True, True, True]"
    assert_agrees(tmp_path, script + f"y = convolution_backward(x[:, :, :4, :6], x, w, {settings})\n")
    log = take_log(tmp_path)
    assert log[f"convolution of {dtype}"] >= 3
    assert any(line.startswith("filter gradient") for line in log)


@pytest.mark.full
def test_sorting(tmp_path):
    script = "x = randn(3, 333).round()\nx[0, ::7] = nan\nz = randn(5, 70)\n"
    script += "y = x.sort(stable=True), x.sort(stable=True, dim=0, descending=True), x[1].long().sort(stable=True)\n"
    script += "y = z.topk(9), z.topk(2, 0, False), z.kthvalue(4), z.median(1), z[:, :1].sort()\n"
    assert_agrees(tmp_path, script, "tiercel_merge")


@pytest.mark.full
def test_data_decides(tmp_path):
    script = "def f(x):\n    while x.sum() < 99:\n        x = x[x > 0] * 2\n    return x, x.max().item()\n"
    assert_agrees(tmp_path, script + "y = f(randint(-3, 4, (40,)))\n")


@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        (lambda: nn.TransformerEncoderLayer(32, 4, 48, activation="gelu", batch_first=True), (2, 19, 32)),
        (
            lambda: nn.Sequential(
                nn.Conv2d(3, 8, 3),
                nn.BatchNorm2d(8),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Conv2d(8, 8, 3, groups=8),
                nn.GroupNorm(2, 8),
                nn.AdaptiveAvgPool2d(1),
            ),
            (2, 3, 20, 20),
        ),
    ],
)
def test_small_models(tmp_path, make, sizes):
    save(tmp_path / "model.pt2", make().eval(), torch.randn(sizes))
    assert emulate(tmp_path, ":load model.pt2\n" + f"r = model(randn{sizes})\n" * 12) == ""
    assert len(kernels_in(tmp_path)) >= 3
    assert take_log(tmp_path)["graph"] > 0


@pytest.mark.full
@pytest.mark.parametrize("first", [0, 5])
def test_random_programs(tmp_path, first):
    assert fuzz(range(first, first + 5), tmp_path) > 10


def kernels_of(folder, parameters, body):
    (path := folder / "f.tir").write_text(calls(parameters, body))
    return command("dump", path, "--stage=cuda").stdout.split("__global__")[1:]


@pytest.mark.parametrize(("length", "body"), [(16000, "x.logsumexp(1)"), (1024, "x / x.square().sum(1, True)")])
def test_a_row_comes_from_memory_once(tmp_path, length, body):
    (kernel, *_) = kernels_of(tmp_path, f"x: float32[300, {length}]", body)
    assert kernel.count("*(const Pack<float, 4>*)&") == 1


def test_a_cheap_map_is_not_stored_for_a_window_to_read(tmp_path):
    (kernel,) = kernels_of(tmp_path, "x: float32[2, 3, 16, 16]", "avg_pool2d(x.relu(), 3, 2, 1)")
    assert kernel.count("*(const Pack<float, 4>*)&") == 6


def test_checks_that_go_first_keep_their_order(tmp_path):
    body = "x.softmax(0)[i], x[j], x[(x > 9).long() + 700], x[k]"
    cases = ("x, good, good + 500, good + 800", "x, good + 400, good + 500, good", "x, good, good, good + 800")
    errors = emulate(tmp_path, "x = randn(9)\ngood = zeros(2).long()\n" + calls("x, i, j, k", body, *cases))
    assert list(dict.fromkeys(re.findall(r"index (\d+) is out of range", errors))) == ["500", "400", "700"]


def test_the_stages_need_no_device(tmp_path):
    (path := tmp_path / "f.tir").write_text("def f(x: float32[n, 64], y: float32[64]):\n    return x * y + x\n")
    assert "__global__ void __launch_bounds__(256) tiercel_mul_add(" in command("dump", path, "--stage=cuda").stdout
    ptx = command("dump", path, "--stage=ptx", "--sm=80").stdout
    assert ".target sm_80" in ptx
    assert re.search(r"ld\.global\.v4\.\w32", ptx)
    assert "mul.rn.f32" in ptx
    assert not re.search(r"fma\.|\.ftz|\.approx", ptx)
