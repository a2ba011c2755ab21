"""Sorts and selections in every dtype, on each side of the lengths where the method changes. Ties go as in eager."""

import math
import random

import pytest
import torch

from compare import check

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.int16]
DTYPES += [torch.int8, torch.uint8]
LENGTHS = [1, 2, 3, 16, 17, 18, 100, 2047, 2048, 5001]


def keys(rng, dtype, *sizes):
    torch.manual_seed(rng.getrandbits(32))
    spread = rng.choice([1, 3, 100, 2**31, 2**62])
    x = torch.randint(-spread, spread, sizes)
    x = (x / rng.choice([1, 7])).to(dtype) if dtype.is_floating_point else x.to(dtype)
    for special in rng.choice([[], [math.nan, -math.nan], [math.inf, -math.inf, -0.0]]) * dtype.is_floating_point:
        x[torch.rand(sizes) < 0.05] = special
    return rng.choice([x, x, x.sort()[0], x.sort(descending=True)[0], x.mT.contiguous().mT])


def orders(x):
    length = x.shape[-1]
    sorts = [x.sort(stable=stable, descending=down) for stable in (False, True) for down in (False, True)]
    tops = [x.topk(k, largest=up) for k in (length // 64, length // 2, length) for up in (False, True)]
    return sorts, tops, x.kthvalue(length // 3 + 1), x.median(-1), x.nanmedian(-1), x.median()


@pytest.mark.parametrize("seed", range(len(DTYPES)))
def test_orders(seed):
    rng, dtype = random.Random(seed), DTYPES[seed % len(DTYPES)]
    rows = [
        keys(rng, dtype, rng.randint(1, 3), length) for length in (rng.choice(LENGTHS[:5]), rng.choice(LENGTHS[5:]))
    ]
    check(lambda *rows: [orders(x) for x in rows], *rows, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_threads_share_a_long_row(dtype):
    check(
        lambda x: (x.sort(stable=True), x.sort(descending=True)), keys(random.Random(5), dtype, 1, 70_001), exact=True
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("length", [127, 128, 1000])
def test_a_few_ties_among_distinct_keys(dtype, length):
    x = torch.stack([torch.randperm(length) for _ in range(40)]).to(dtype)
    for ties, row in enumerate(x):
        row[torch.randint(length, (ties,))] = row[torch.randint(length, (ties,))]
    check(lambda x: (x.sort(), x.sort(descending=True), x.topk(length - 1)), x, exact=True)


def test_a_row_that_defeats_the_median_of_three():
    half = torch.arange(1, 513)
    x = torch.cat([torch.where(half % 2 == 1, half, 511 + half), 2 * half]) // 3
    check(lambda x: x.sort(), x.float(), exact=True)


@pytest.mark.parametrize("length", [1, 2, 3, 9, 70_001])
@pytest.mark.parametrize("share", [0.001, 0.5, 1])
def test_places_of_truths(length, share):
    def fn(mask):
        return [each.nonzero_static(size=n) for each in (mask, mask[::2]) for n in (0, 2, length // 2, length + 2)]

    check(fn, torch.rand(length) < share, exact=True)
