"""Work that crosses from one layer into the next. Whole numbers make every order of addition exact."""

import random

import pytest
import torch
import torch.nn.functional as F

from compare import check, threads
from exporting import dump_of
from test_contractions import whole
from test_division import compiled_result


def expansion(rng, dtype=torch.float32, sizes=None):
    narrow, wide = rng.choice([1, 2, 3, 5, 16]), rng.choice([2, 3, 7, 24, 50])
    sizes = sizes or rng.choices([1, 2, 3, 4, 7, 8, 9, 14, 17, 33], k=2)
    stem, taps = rng.choice([1, 1, 3]), rng.choices([1, 2, 3, 3, 3, 5], k=2)
    dilation, stride = rng.choices([1, 1, 1, 2], k=2), rng.choices([1, 1, 2, 2, 3], k=2)
    padding = [step * (n // 2) + rng.choice([0, 0, 1, 3]) for step, n in zip(dilation, taps, strict=True)]

    def fn(x, first, bias, second):
        y = F.conv2d(x, first, bias, min(stem, 2), stem // 2).clamp(-20, 20)
        return F.conv2d(y, second, bias, stride, padding, dilation, wide).relu()

    shapes = (rng.choice([1, 1, 2, 3]), narrow, *sizes), (wide, narrow, stem, stem), (wide,), (wide, 1, *taps)
    return fn, [whole(*shape, dtype=dtype) for shape in shapes]


def check_together(cases, **options):
    functions, args = zip(*cases, strict=True)
    check(lambda args: [f(*each) for f, each in zip(functions, args, strict=True)], args, exact=True, **options)


@pytest.mark.parametrize("seed", range(4))
def test_expansions_of_any_size(seed):
    rng = random.Random(seed)
    dtype = torch.float64 if seed == 0 else torch.float32
    check_together([*(expansion(rng, dtype) for _ in range(5)), expansion(rng, dtype, [rng.choice([97, 128]), 250])])


def test_an_expansion_is_one_kernel_in_bands(tmp_path):
    program = """def f(x: float32[1, 16, 112, 112], a: float32[96, 16, 1, 1], b: float32[96, 1, 3, 3]):
    return torch.conv2d(torch.conv2d(x, a).relu(), b, None, 2, 1, 1, 96)
"""
    assert "in bands of 14 lines" in dump_of(tmp_path, program, "loops")


def test_a_nan_stays_in_its_own_windows():
    x, first, second = whole(2, 3, 9, 7), whole(13, 3, 1, 1), whole(13, 1, 3, 3)
    x[0, 0, 4, 0] = x[0, 1, 0, 6] = first[5, 0] = torch.nan
    check(lambda x, a, b: F.conv2d(F.conv2d(x, a), b, padding=1, groups=13), x, first, second, exact=True)


def test_an_expansion_with_a_residual_and_a_second_reader():
    def fn(x, a, b, r):
        y, z = F.conv2d(x, a) + r, F.conv2d(x, -a)
        return F.conv2d(y, b, padding=1, groups=8) - r, F.conv2d(z, b, padding=1, groups=8) + z

    args = whole(2, 4, 130, 140), whole(8, 4, 1, 1), whole(8, 1, 3, 3), whole(2, 8, 130, 140)
    check(fn, *args, exact=True)


def test_threads_do_not_change_the_bits_of_a_block():
    def fn(x, a, b, c):
        y = F.silu(F.conv2d(F.silu(F.conv2d(x, a)), b, padding=1, groups=192))
        return F.conv2d(y * y.mean((2, 3), keepdim=True).sigmoid(), c) + x

    args, results = [torch.randn(s) for s in ((1, 80, 7, 7), (192, 80, 1, 1), (192, 1, 3, 3), (80, 192, 1, 1))], []
    for count in (1, 2, 5):
        with threads(count):
            results.append(compiled_result(fn, args))
    assert all(torch.equal(results[0], each) for each in results)
    torch.testing.assert_close(results[0], fn(*args), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pointwise_convolution_computes_its_operand(dynamic):
    def fn(x, gate, w):
        return F.conv2d((x * gate).relu(), w), F.conv2d(x.bfloat16().float() - gate, w), F.conv2d(x.mT * 2, w)

    shapes = [(2, 5, 3, 3, 4), (1, 96, 14, 14, 24), (1, 1, 2, 17, 3)]
    cases = [(fn, (whole(n, c, h, w), whole(n, c, 1, 1), whole(o, c, 1, 1))) for n, c, h, w, o in shapes]
    check_together(cases, dynamic=dynamic)


def test_a_gate_makes_no_pass_of_its_own(tmp_path):
    program = """def f(x: float32[2, 24, 9, 9], gate: float32[2, 24, 1, 1], w: float32[8, 24, 1, 1]):
    return torch.conv2d(x * gate, w)
"""
    assert dump_of(tmp_path, program, "loops").count("# mul_conv2d\n") == 1


def test_an_operand_is_computed_before_its_source_is_written():
    def fn(x, w):
        y = x * 2
        x[:, 0] = 7
        return F.conv2d(y, w)

    check(fn, whole(1, 4, 6, 6), whole(5, 4, 1, 1), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_layers_that_narrow(dtype):
    def fn(x, w, image, filters):
        return F.linear(x, w), x @ w.T.contiguous() + 1, F.conv2d(image, filters, stride=2).relu()

    args = [whole(*s, dtype=dtype) for s in ((2, 19, 260), (33, 260), (1, 196, 15, 13), (30, 196, 1, 1))]
    check(fn, *args, exact=True)


def test_layers_of_a_video_that_are_all_padding_are_skipped():
    def fn(x, w):
        return [F.conv3d(x, w, None, (s, 1, 1), (p, 1, 1), (d, 1, 1)) for s, p, d in ((1, 1, 1), (2, 4, 1), (1, 3, 3))]

    check_together([(fn, (whole(2, 3, depth, 4, 16), whole(5, 3, 3, 3, 3))) for depth in (1, 2, 5)])


def stencil(rng):
    sizes = rng.choice([(150_000,), (rng.randint(400, 440), 257), (rng.randint(130, 150), 31, 33), (90_000, 3)])
    reach = [rng.randint(1, min(3, n // 2)) for n in sizes]

    def window(offsets):
        return tuple(slice(r + offset, n - r + offset) for r, offset, n in zip(reach, offsets, sizes, strict=True))

    inner, *others = window([0] * len(sizes)), *(window([rng.randint(-r, r) for r in reach]) for _ in range(3))

    def fn(u):
        for _ in range(2):
            u[inner] = u[others[0]] - u[others[1]] * 2 + u[others[2]]
        return u.sum()

    return fn, [whole(*sizes, dtype=rng.choice([torch.float64, torch.int64]))]


@pytest.mark.parametrize("seed", range(3))
def test_stencils_read_only_old_values(seed):
    rng = random.Random(seed)
    check_together([stencil(rng) for _ in range(3)])


def test_a_stencil_is_copied_back_block_by_block(tmp_path):
    program = "def f(u: float64[1024, 1024]):\n    u[1:-1] = u[2:] + u[:-2]\n    return u\n"
    assert "for i1 < 2, i2 < 1, i3 < 1024" in dump_of(tmp_path, program, "loops")


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_products_of_any_length(dtype):
    def fn(a, b):
        return a * b, a * b[:1].conj(), a[:, 1:] * b[:, :-1], a * b.real, a.cfloat() * b.cdouble()

    pairs = [[torch.view_as_complex(whole(3, n, 2)).to(dtype) for _ in range(2)] for n in (1, 2, 3, 16, 45)]
    check_together([(fn, pair) for pair in pairs])
