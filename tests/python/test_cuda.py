"""CUDA kernels with no GPU: compiled by NVRTC, and run on the stand-in driver beside the interpreter."""

import re

import pytest
import torch
from torch import nn

from emulate_cuda import emulate, fuzz, kernels_in, spilled_bytes
from exporting import command, save

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def assert_agrees(folder, script, *signs):
    """Each sign is text that some kernel must have, so that the case takes the schedule that it is meant to."""
    emulate(folder, "shell", script=script)
    kernels = kernels_in(folder)
    bodies = [source.rpartition("__global__")[2] for source in kernels]
    assert [sign for sign in signs if not any(sign in body for body in bodies)] == []
    assert {spilled_bytes(source, architecture) for source in kernels for architecture in (80, 90)} == {0}


def calls(parameters, body, *arguments):
    return f"def f({parameters}):\n    return {body}\n" + "".join(f"y = f({each})\n" for each in arguments)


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
            "y = randn(70, 40).softmax(1), randn(9, 700).log_softmax(1), randn(300, 5).softmax(1)",
            ["reduce_team<8, false>", "reduce_team<256, false>"],
        ),
        (
            calls(
                "x: float32[n, m]",
                "layer_norm(x.exp(), x.shape[1:]).softmax(1)",
                "randn(5, 1500)",
                "randn(3, 37)",
                "randn(2, 12000)",
            ),
            ["dynamic_shared()"],
        ),
        (
            "x = randn(90, 50)\ny = x.sum(0), x.argmax(0), x.var(0), x.softmax(0), (x > 2).any(1)",
            ["reduce_team<8, true>"],
        ),
        (calls("x: float32[n]", "x.abs().sum(), x.max()", "randn(70001)", "randn(5)", "randn(40000)"), ["t_min<"]),
        (
            "x = randn(11, 75)\ny = x.cumsum(1), x.cumsum(0), x.cummax(1), (x > 0).cumsum(1)",
            ["scan_team<32>", "scan_team<1>"],
        ),
        (
            "y = embedding(randn(50, 16), randint(50, (3, 9))), randn(6, 9).gather(1, randint(9, (6, 4)))",
            ["Pack<float, 4>"],
        ),
        (
            "x = randn(2, 3, 9, 11)\ny = max_pool2d(x, 3, 2, 1), avg_pool2d(x, 5), "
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
            "(i * 1e30).int(), arange(99) + (1 << 40)",
            ["t_shl("],
        ),
    ],
)
def test_each_schedule(tmp_path, script, signs):
    assert_agrees(tmp_path, script, *signs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype(tmp_path, dtype):
    script = f"x = randint(2, (5, 48), dtype={dtype})\ni = randint(5, (5, 48))\n"
    assert_agrees(tmp_path, script + "y = x * x + x, x.amax(1), x.scatter_add(0, i, x), x.double()", "Pack<", "tomic")


def test_a_bad_index_raises_before_it_is_used(tmp_path):
    done = emulate(tmp_path, "shell", script="x = zeros(9)\nx[tensor([1, 900])] = 1\nx.sum()", may_raise=True)
    assert ("index 900 is out of range" in done.stderr, done.stdout) == (True, "tensor(0.)\n")


def test_running_out_of_memory_is_an_error_that_leaves_the_device_usable(tmp_path):
    script = "ones(1 << 20)\nones(3) * 2"
    done = emulate(tmp_path, "shell", script=script, may_raise=True, STAND_IN_BYTES="100000")
    assert "CUDA could not allocate 4194304 bytes: out of memory" in done.stderr
    assert done.stdout == "tensor([2., 2., 2.])\n"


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
    emulate(tmp_path, "run", save(tmp_path / "model.pt2", make().eval(), torch.randn(sizes)))
    assert len(kernels_in(tmp_path)) >= 3


@pytest.mark.parametrize("first", [0, 5])
def test_random_programs(tmp_path, first):
    assert fuzz(range(first, first + 5), tmp_path) > 10


def test_the_stages_need_no_device(tmp_path):
    (path := tmp_path / "f.tir").write_text("def f(x: float32[n, 64], y: float32[64]):\n    return x * y + x\n")
    assert "__global__ void __launch_bounds__(256) tiercel_mul_add(" in command("dump", path, "--stage=cuda").stdout
    ptx = command("dump", path, "--stage=ptx", "--sm=80").stdout
    assert ".target sm_80" in ptx
    assert re.search(r"ld\.global\.v4\.\w32", ptx)
    assert "mul.rn.f32" in ptx
    assert not re.search(r"fma\.|\.ftz|\.approx", ptx)
