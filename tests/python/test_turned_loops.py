"""Transpositions and scans, whose kernels move values between lanes."""

import math
import random
import subprocess

import pytest
import torch

from compare import check

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int32, torch.int16, torch.uint8, torch.bool]
SIZES = [1, 2, 3, 4, 7, 8, 9, 16, 17, 63, 64, 65, 130]


def values(dtype, *sizes):
    whole = torch.randint(-99, 100, sizes)
    return whole > 0 if dtype == torch.bool else whole.to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_transpositions(dtype, dynamic):
    def fn(*batches):
        return [(x.mT.contiguous(), torch.cat([x.mT, x.mT.flip(0)], 2), x.mT.contiguous() + x[:1].mT) for x in batches]

    rng = random.Random(f"{dtype} {dynamic}")
    batches = [values(dtype, rng.randint(1, 3), rng.choice(SIZES[5:]), rng.choice(SIZES)) for _ in range(3)]
    check(fn, *batches, dynamic=dynamic, exact=True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 9])
@pytest.mark.parametrize("dynamic", [False, True])
def test_images_with_few_channels_change_their_layout(channels, dynamic):
    def fn(x):
        return x.permute(0, 2, 3, 1).contiguous(), x.flip(1).permute(0, 2, 3, 1).contiguous() * 2

    check(fn, values(torch.float32, 3, channels, 70, 33), dynamic=dynamic, exact=True)


def test_a_transposed_copy_gathers_nothing(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x: uint8[70, 90]):\n    return x.t().contiguous()\n")
    text = subprocess.check_output(["tiercel", "dump", tmp_path / "f.tir", "--stage", "kernels"], text=True)
    assert "Shuffle" in text
    assert "Gather" not in text
    assert "Scatter" not in text


@pytest.mark.parametrize("dtype", DTYPES[:-1])
@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dtype, dynamic):
    def fn(*batches):
        return [
            (x.cumsum(2), x.cumsum(1), x.sign().cumprod(2), x.cummax(2), x.cummin(2), (x > 0).cumsum(2))
            for x in batches
        ]

    rng = random.Random(f"{dtype} {dynamic}")
    batches = [values(dtype, rng.randint(1, 3), rng.choice(SIZES[:9]), rng.choice(SIZES)) for _ in range(2)]
    check(fn, *batches, dynamic=dynamic, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [1, 3, 9])
def test_scans_of_floats_go_in_order(dtype, rows):
    def fn(x):
        extremes = [x.cummax(1)[0], x.cummin(1)[0], (x * 0).cummax(1)[0]]
        return x.cumsum(1), x.cumprod(1), extremes, [y.signbit() & (y == 0) for y in extremes]

    choices = torch.tensor([1e30, -1e30, 1, 0.1, 0.0, -0.0, 1e-30] * 9 + [math.nan, math.inf], dtype=dtype)
    check(fn, choices[torch.randint(len(choices), (rows, 37))], exact=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_volume_with_no_batch_is_padded_in_its_own_layout(mode):
    x = torch.randn(2, 5, 5, 5).contiguous(memory_format=torch.channels_last)
    check(lambda x: torch.nn.functional.pad(x, (1, 2, 3, 1, 1, 1), mode), x, exact=True)
