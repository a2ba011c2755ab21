"""A size that is a fraction of a symbolic one stays symbolic, and is rounded as Python rounds it."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import tiercel
from compare import counting


@pytest.mark.parametrize(
    ("scale", "mode"), [(1.5, "bilinear"), (0.7, "nearest"), (1 / 3, "bicubic"), (2**0.5, "nearest")]
)
def test_resizing_settles_on_compiled_code(scale, mode):
    def fn(x):
        return F.interpolate(x, scale_factor=scale, mode=mode).relu()

    compiled = torch.compile(fn, backend="tiercel", dynamic=True)
    images = [torch.rand(1, 2, 20 + i, 11 + 3 * i) for i in range(16)]
    for _ in range(3):
        with counting() as gained:
            torch.testing.assert_close(list(map(compiled, images)), list(map(fn, images)))
    assert "interpreter" not in gained.calls


@pytest.mark.parametrize("seed", range(30))
def test_random_roundings(seed, tmp_path):
    chance = random.Random(seed)
    first, second = (chance.choice([0.1, 0.7, 1.5, 1 / 3, 2.2, 0.29, math.pi, 1e-9, 3e9]) for _ in "ab")
    real = chance.choice(["n * {}", "n / {}", "n * {} + {}", "{} - n * {}", "(n + 1) * {} * {}", "-n / 7"])
    body = f"{chance.choice(['int', 'math.floor', 'math.ceil'])}({real.format(first, min(second, 3))})"
    (tmp_path / "f.tir").write_text(f"def f(n: int):\n    return {body}\n")
    loaded, numbers = tiercel.load(tmp_path / "f.tir"), [1, 2, 3, *range(10, 400, 10)]
    for _ in range(3):
        with counting() as gained:
            assert list(map(loaded, numbers)) == [eval(body, {"math": math, "n": n}) for n in numbers]
    assert "interpreter" not in gained.calls or first in (1e-9, 3e9)


def test_resizing_along_a_size_that_a_later_op_fixes():
    def fn(x):
        return F.interpolate(x, scale_factor=2), x.view(-1, 17)

    compiled = torch.compile(fn, backend="tiercel", dynamic=True, options={"fallback": False})
    for rows in (8, 8, 9):
        x = torch.randn(1, 4, rows, 17)
        torch.testing.assert_close(compiled(x), fn(x))
