"""Random programs of complex ops and transforms, on odd sizes, layouts and data. A seed names each."""

import random

import pytest
import torch
from torch import fft

import tiercel
from compare import counting, observe

SIZES = [1, 2, 3, 4, 5, 7, 12, 16, 17, 31, 33]
LENGTHS = [*SIZES, 48, 64, 67, 97, 100, 134, 256]
NORMS = [None, "ortho", "forward"]
# Each is well conditioned, and keeps a complex tensor complex and of rank 3.
STEPS = [
    "{z} * complex({w}.abs().mean(), {w}.real.mean())",
    "{z} + {z}.conj().sum({d}, True).mean({e}, True).mean({f}, True)",
    "{z} + {z}.flip({d}) * complex(0.5, -2)",
    "{z} / ({z}.abs() + 1)",
    "{z}.conj()",
    "{z} * ({z}.conj() + {z}.abs() * 2)[:1]",
    "{z}.transpose({d}, {e})",
    "{z}[:, ::2]",
    "{z}.roll({n}, {d})",
    "{z}.cumsum({d})",
    "cat([{z}, {z}.real], {d})",
    "view_as_complex(view_as_real({z}.resolve_conj()).flip(3).contiguous())",
    "complex({z}.real, {z}.resolve_conj().imag * 2)",
    "{z}.clone().mul_({z}.flip({d}))",
    "{z} @ {z}.mH()",
    "fft_fft({z}, {length}, {d}, {norm})",
    "fft_ifft({z}, None, {d}, {norm})",
    "fft_fft2({z}, None, [{d}, {e}], {norm})",
    "fft_rfft({z}.real, {length}, {d}, {norm})",
    "fft_ihfft({z}.real, None, {d}, {norm})",
    "fft_rfftn({z}.real, None, [{d}, {e}], {norm})",
    "fft_irfft({z}, {length}, {d}, {norm}) * complex(0, 1)",
    "fft_hfft2({z}, [{n}, {length}], [{d}, {e}], {norm}) + complex(1, 1)",
]
IN_EAGER = {
    "cat": torch.cat,
    "view_as_real": torch.view_as_real,
    "view_as_complex": torch.view_as_complex,
    "complex": lambda x, y: torch.complex(x, y) if isinstance(x, torch.Tensor) else complex(x, y),
    **{f"fft_{name}": getattr(fft, name) for name in dir(fft)},
}


def random_input(rng):
    sizes, order = [rng.choice(SIZES) for _ in range(3)], rng.sample(range(3), 3)
    z = torch.randn(sizes, dtype=torch.complex128)
    z = rng.choice([z, z + 100, z * 1e3, z * 1e-3, z * (z.real > 1), torch.full_like(z, 2 - 1j), z * z.real**8])
    z = z.to(rng.choice([torch.complex64, torch.complex64, torch.complex128]))
    return rng.choice([z, z.permute(order), z[:, 1:] if sizes[1] > 1 else z, z[..., ::2], z[:1].expand(3, -1, -1)])


def random_program(rng):
    names, lines = ["z0"], []
    for _ in range(rng.randint(1, 4)):
        d, e, f = rng.sample(range(3), 3)
        choices = {"n": rng.randint(1, 5), "length": rng.choice(LENGTHS), "norm": repr(rng.choice(NORMS))}
        step = rng.choice(STEPS).format(z=names[-1], w=rng.choice(names), d=d, e=e, f=f, **choices)
        names.append(f"z{len(names)}")
        lines.append(f"    {names[-1]} = {step}\n")
    return f"def f(z0):\n{''.join(lines)}    return {', '.join(names[1:])},\n"


def run_seed(seed, folder):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    text, z = random_program(rng), random_input(rng)
    tier = "optimized" if seed % 8 == 0 else "baseline"
    (folder / "f.tir").write_text(text)
    loaded, scope = tiercel.load(folder / "f.tir", {"fallback": False, "tier": tier}), dict(IN_EAGER)
    exec(text.replace(".mH()", ".mH"), scope)
    (eager, facts), exact = observe(scope["f"], (z,)), scope["f"](z.cdouble())
    for expected in ("interpreter", tier):
        with counting() as gained:
            seen, our_facts = observe(loaded, (z,))
        assert (gained.calls, our_facts) == ({expected: 1}, facts), text
        floor = 0
        for got, theirs, want, operand in zip(seen["result"], eager["result"], exact, (z, *exact), strict=False):
            assert (got.dtype, got.shape, got.is_conj()) == (theirs.dtype, theirs.shape, theirs.is_conj()), text
            if not theirs.isfinite().all():
                break
            # An earlier step's rounding carries over, and counts for more where this step cancels.
            growth = max(1, operand.cdouble().norm() / want.norm()) if want.any() else 1
            floor = (floor + 8 * torch.finfo(z.dtype).eps) * growth
            allowed = 4 * (theirs - want).norm() + floor * (want if want.any() else operand.cdouble()).norm()
            assert (got - want).norm() <= allowed, text


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs(first, tmp_path):
    for seed in range(first, first + 30):
        run_seed(seed, tmp_path)
