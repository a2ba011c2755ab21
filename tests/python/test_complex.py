"""Complex tensors, which the trace sees as pairs of reals."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tiercel
from compare import assert_same, check, check_gradients, counting
from exporting import command, save
from marked import assert_replays, settled

COMPLEX = [torch.complex64, torch.complex128]
both_dtypes = pytest.mark.parametrize("dtype", COMPLEX)


def normal(*sizes, dtype=torch.complex64):
    return torch.randn(*sizes, dtype=dtype)


@both_dtypes
def test_arithmetic(dtype):
    def fn(z, w):
        powers = z**2, z**0.5, z**-1
        functions = z.exp(), z.log(), z.sqrt(), z.rsqrt(), z.sgn(), z.abs(), z.angle()
        return z + w, z.sub(w, alpha=2j), 1 - z, z * w, z / w, -z, z * z.conj(), z == w, powers, functions

    check(fn, normal(3, 21, dtype=dtype), normal(21, dtype=dtype))


def test_general_powers_run_in_pytorch():
    hosted = ["aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor", "aten.pow.Scalar"]
    check(lambda z, w: z**1.5 + z**w + 2**z, normal(3, 21), normal(21), hosted=hosted)


def test_a_masked_scatter_in_place():
    args = normal(3, 4), torch.rand(3, 4) < 0.5, normal(12)
    check(lambda z, mask, w: (z * 2).masked_scatter_(mask, w), *args, hosted=["aten.masked_scatter_.default"])


def test_type_promotion():
    def fn(*xs):
        return [[x * y for y in xs] + [x * 2j, x + 0.5, x * xs[0][0], x * xs[1][0], x * xs[3][0]] for x in xs]

    dtypes = [*COMPLEX, torch.float32, torch.float64, torch.int64, torch.bool]
    check(fn, *(torch.arange(3).to(dtype) for dtype in dtypes))


@both_dtypes
def test_values_at_the_ends_of_the_range(dtype):
    most, least = torch.finfo(dtype).max, torch.finfo(dtype).tiny
    parts = [0.0, -0.0, 1.5, -2.0, most, -most / 3, least, math.log(most) + 0.5, math.inf, -math.inf, math.nan]
    z = torch.tensor([complex(*pair) for pair in itertools.product(parts, parts)], dtype=dtype)

    def fn(z):
        functions = z.exp(), z.log(), z.sqrt(), z.reciprocal(), z[:, None] / z, 1.5 + z, z * 2, z * (2 - 1j)
        return z.abs(), z.angle(), z.isnan(), z.isinf(), [torch.view_as_real(y) for y in functions]

    check(fn, z, rtol=8 * torch.finfo(dtype).eps, atol=least)


def test_views_share_memory_with_their_reals():
    def fn(x, z):
        pairs = torch.view_as_complex(x[1:])
        pairs.mul_(z)
        z.imag.zero_()
        made = z * 2
        torch.view_as_real(made)[::2, 0] += 1
        return pairs, z.real, torch.view_as_real(z), made.imag, made, torch.view_as_complex(x * 2).T

    check(fn, torch.randn(4, 5, 2), normal(5))


def test_the_conjugate_stays_lazy():
    def fn(z, lazy):
        view = z.conj()
        z.add_(1j)
        lazy.mul_(2 + 1j)
        return view, view * 2, lazy.conj(), lazy.real, lazy.resolve_conj(), (z * 2).mH

    z = normal(2, 3)
    compiled = torch.compile(lambda z: fn(z.clone(), z.conj()), backend="tiercel", options={"fallback": False})
    for _ in range(2):
        assert_same(compiled, lambda z: fn(z.clone(), z.conj()), (z,))
    assert [y.is_conj() for y in compiled(z)] == [True, False, False, False, False, True]


def test_the_lazy_bit_of_an_input_is_guarded(tmp_path):
    (tmp_path / "f.tir").write_text("def f(z):\n    return z * complex(1, 2), z.real.to(torch.complex128)\n")
    loaded, z = tiercel.load(tmp_path / "f.tir", {"fallback": False}), normal(5)
    for given in (z, z, z.conj(), z.conj(), z):
        torch.testing.assert_close(loaded(given), (given * (1 + 2j), given.real.cdouble()))


def test_a_variable_may_have_the_name_of_a_complex_dtype(tmp_path):
    (tmp_path / "f.tir").write_text("def f(complex64):\n    complex128 = complex64 + 1\n    return complex128\n")
    assert tiercel.load(tmp_path / "f.tir")(torch.ones(1)).item() == 2


def test_moving_elements():
    def fn(z, x, places):
        written = z.clone()
        written[places] = 2j
        written[1:3, ::2] = x[1:3, ::2]
        joined = torch.cat([z, x]), torch.stack([z, z.conj(), z], -1), F.pad(z, (1, 2)), F.pad(z, (2, 1), "reflect")
        picked = z[places], z.gather(0, places.expand(5, 2).T), torch.where(x > 0, z, 1j), z.masked_fill(x > 0, 3)
        return written, joined, picked, z.T.reshape(-1), z.flip(0), z.roll(2, 1), z.tril(), z.repeat(2, 1)

    check(fn, normal(4, 5), torch.randn(4, 5), torch.tensor([3, 0]), exact=True)


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_conversions_and_factories():
    def fn(z, x):
        made = torch.zeros_like(z), z.new_full((2,), 1 - 2j), torch.full((3,), 1j), torch.eye(2, dtype=z.dtype)
        return made, z.cdouble(), z.float(), (z * 1j).bool(), x.cfloat(), torch.complex(x, x * 2), torch.polar(x, x + 1)

    check(fn, normal(4, 3).T, torch.randn(2, 19))


@both_dtypes
def test_sums_and_products(dtype):
    def fn(z, w, v):
        products = z @ w, z.mH @ z, z @ v, torch.vdot(v, v), torch.addmm(w[0], z, w, beta=1j), F.linear(z, w.T, w[0])
        return products, z.sum(), z.sum(0), z.mean(1, keepdim=True), z.cumsum(1), torch.linalg.vector_norm(z)

    check(fn, normal(9, 17, dtype=dtype), normal(17, 5, dtype=dtype), normal(17, dtype=dtype))


def test_sizes_that_change():
    def rotate(x, turns):
        return torch.view_as_real(torch.view_as_complex(x) * turns).flatten(-2)

    compiled = torch.compile(rotate, backend="tiercel", dynamic=True, options={"fallback": False, "tier": "baseline"})
    with counting() as gained:
        for rows, width in [(3, 8), (5, 33), (4, 17)]:
            assert_same(compiled, rotate, (torch.randn(rows, width, 2), normal(width)))
    assert gained.calls == {"interpreter": 1, "baseline": 2}


def test_an_op_that_has_not_opted_in_runs_in_pytorch():
    check(lambda z: ((z + 1).asin() * 2, z.conj().prod()), normal(7), hosted=["aten.asin.default", "aten.prod.default"])


def test_gradients():
    def fn(z, x):
        return ((z * torch.polar(x.abs(), x)).exp() @ z.mH).abs(), torch.view_as_real(z / (x + 3j))

    check_gradients(fn, normal(3, 4).requires_grad_(), torch.randn(3, 4, requires_grad=True))


def test_a_marked_function():
    def fn(z, x):
        return (torch.exp(1j * x) * z.conj()).imag, z.cdouble().sum()

    args = normal(3, 4), torch.randn(4)
    torch.testing.assert_close(assert_replays(settled(fn, *args), *args), fn(*args))


class Rotating(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns = nn.Buffer(normal(4, 3).T[1:, 1:])

    def forward(self, z):
        return (z * self.turns * (1 + 2j)).abs(), z.conj(), torch.view_as_real(z)


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_program_needs_no_pytorch(decomposed, tmp_path):
    model, z = Rotating(), normal(3)
    path = save(tmp_path / "f.pt2", model, z, decomposed=decomposed)
    loaded = tiercel.load(path, {"fallback": False})
    for _ in range(2):
        torch.testing.assert_close(loaded(z), model(z))
    np.save(tmp_path / "z.npy", z)
    command("run", path, f"--input=z={tmp_path}/z.npy", "-o", tmp_path / "out")
    for place, want in enumerate(model(z)):
        torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / f"out/{place}.npy")), want)
    command("run", path)


def test_the_shell_shows_them():
    script = "z = complex(tensor([1.0, -2.5]), tensor([0.5, 3.0]))\nz.conj()\n"
    assert "tensor([ 1.0-0.5j, -2.5-3.0j], dtype=complex64)" in command("shell", script=script).stdout
