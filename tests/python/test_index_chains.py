"""Each step of these chains repeats the index before it, so one index for a whole chain would be vast."""

import pytest
import torch
import torch.nn.functional as F

import tiercel
from compare import counting

STEPS = {
    "reflection": "pad(x[None], [2, 2, 1, 1], 'reflect')[0, 1:, :-1]",
    "circle": "pad(x[None], [1, 1, 1, 1], 'circular')[0, 1:, 1:]",
    "roll": "x.roll(5).t() * 1.5",
    "shuffle": "x.t().reshape(x.shape)",
    "flat shuffle": "x.reshape(6, -1).t().reshape(-1)",
    "halves": "cat([x[1::2], x[::2]]).t()",
    "tiles": "x.repeat(2, 1)[3 : 3 + x.shape[0]].t()",
    "every other": "x.reshape(-1).repeat(3)[1::3].reshape(x.shape[1], -1)",
}


@pytest.mark.parametrize("name", STEPS)
def test_a_long_chain_compiles(name, tmp_path):
    source = "def f(x):\n" + f"    x = {STEPS[name]}\n" * 30 + "    return x\n"
    (tmp_path / "chain.tir").write_text(source)
    loaded, scope = tiercel.load(tmp_path / "chain.tir", options={"tier": "baseline"}), {"pad": F.pad, "cat": torch.cat}
    exec(source, scope)
    for sizes in [(18, 35), (30, 77)]:
        x = torch.randn(sizes)
        for _ in range(2):
            with counting() as gained:
                assert torch.equal(loaded(x), scope["f"](x))
        assert (set(gained.calls), gained.host_ops) == ({"baseline"}, {})


@pytest.mark.parametrize("tier", ["baseline", "optimized"])
def test_a_shift_that_float64_cannot_hold(tier, tmp_path):
    (tmp_path / "roll.tir").write_text(
        "def f(x: float32[a, b], n: int):\n    return x.t().roll(n), x.roll(-n, 0), x.roll(2**60 + 1)\n"
    )
    loaded, x = tiercel.load(tmp_path / "roll.tir", options={"tier": tier}), torch.randn(37, 63)
    for n in [3, 2**53 + 1, 2**61 + 12345, -(2**60) - 7]:
        loaded(x, n)
        with counting() as gained:
            torch.testing.assert_close(loaded(x, n), (x.t().roll(n), x.roll(-n, 0), x.roll(2**60 + 1)), rtol=0, atol=0)
        assert set(gained.calls) == {tier}
