"""How threads share products and convolutions, and what a profile says of that."""

import random

import pytest
import torch
import torch.nn.functional as F

import tiercel
from compare import counting, threads
from exporting import command, save
from test_profile import rows


def compiled_result(fn, args):
    torch._dynamo.reset()
    compiled = torch.compile(fn, backend="tiercel", dynamic=False, options={"tier": "baseline"})
    compiled(*args)
    with counting() as gained:
        result = compiled(*args)
    assert (gained.calls, gained.host_ops) == ({"baseline": 1}, {})
    return result


@pytest.mark.parametrize("seed", range(4))
def test_any_count_of_threads_gives_the_same_bits(seed):
    rng, products, images = random.Random(seed), [], []
    for _ in range(5):
        m, n, k = *rng.choices([17, 48, 49, 64, 96, 200, 384], k=2), rng.choice([70, 192, 900])
        products.append((torch.rand(m, k), rng.choice([torch.rand(k, n), torch.rand(n, k).T])))
    for side, taps in ((28, 3), (rng.choice([7, 14, 37]), 3), (rng.choice([7, 12, 28]), 1)):
        channels = rng.choice([64, 128, 150])
        images.append((torch.rand(1, channels, side, side), torch.rand(rng.choice([24, 70]), channels, taps, taps)))

    def fn(products, images):
        return [x @ y for x, y in products] + [F.conv2d(x, w, padding="same") for x, w in images]

    results = []
    for count in (2, 3, 16):
        with threads(count):
            results.append(compiled_result(fn, (products, images)))
    exact = fn(*([(x.double(), y.double()) for x, y in pairs] for pairs in (products, images)))
    torch.testing.assert_close(results[0], [each.float() for each in exact])
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


def division_of(fn, *args, count):
    compiled = torch.compile(fn, backend="tiercel", options={"tier": "baseline"})
    compiled(*args), compiled(*args)
    with tiercel.profile(for_threads=count) as profile:
        compiled(*args)
    return rows(profile, f"On {count} threads")


def test_a_profile_says_how_busy_other_threads_would_be():
    x, w = torch.randn(2, 384, 384)
    every, *kernels = division_of(lambda x, w: (x @ w).relu() @ w @ w, x, w, count=16)
    assert (every["ops"], every["barriers"], len(kernels)) == ("all kernels", "2", 3)
    assert every["busy"] == "100%"
    every, kernel = division_of(lambda x: x.cumsum(1), torch.randn(2, 1 << 18), count=8)
    assert kernel["ops"] == "cumsum"
    assert every["busy"] in ("12%", "13%", "25%")


def test_the_command_reports_the_division(tmp_path):
    path = save(tmp_path / "model.pt2", lambda x: x @ x, torch.randn(384, 384))
    assert rows(command("profile", path, "--for-threads", 4).stdout, "On 4 threads")[0]["busy"] == "100%"


def test_profiles_nest_if_they_ask_about_the_same_threads():
    x = torch.randn(384, 384)
    compiled = torch.compile(lambda x: x @ x @ x, backend="tiercel", options={"tier": "baseline"})
    compiled(x), compiled(x)
    with tiercel.profile(for_threads=4) as outer:
        with tiercel.profile(for_threads=4):
            compiled(x)
        with pytest.raises(ValueError, match="a profile for 4 threads is already"), tiercel.profile(for_threads=8):
            pass
        compiled(x)
    assert rows(outer, "On 4 threads")[0]["barriers"] == "2"


@pytest.mark.parametrize("count", [0, -1, 5000])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(ValueError, match="for_threads must be from 1 to 1024"):
        tiercel.profile(for_threads=count)
