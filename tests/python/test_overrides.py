"""Eager calls inside tiercel.override_ops."""

import json
import os
import subprocess
import sys

import pytest
import torch

import tiercel
from compare import counting, observe


def check_overridden(ops, fn, *args, hosted=()):
    want, facts = observe(fn, args)
    for _ in range(3):
        with tiercel.override_ops(ops), counting() as gained:
            got = observe(fn, args)
        torch.testing.assert_close(got[0], want, equal_nan=True)
        assert got[1] == facts
    assert set(gained.host_ops) == set(hosted)
    return gained.calls


def test_each_form_with_numbers_and_with_tensors():
    def fn(x, y, out):
        functional = x.clamp(-0.5, 0.5), x.clamp(min=y), x.t().abs(), x + 1, torch.add(x, y, alpha=2)
        return functional, torch.clamp(x, max=0.1, out=out), x.clamp_(0), y.abs_(), y.add_(2.5)

    calls = check_overridden(
        ["clamp", "abs", torch.ops.aten.add], fn, torch.randn(5, 9), torch.randn(9), torch.empty(5, 9)
    )
    assert calls == {"optimized": 9}


def test_reductions_products_and_several_destinations():
    def fn(x, values, places):
        return x.sum(1, keepdim=True), x @ x.t(), torch.max(x, 1, out=(values, places)), torch.cat([x, x], 1)

    args = torch.randn(5, 9), torch.empty(5), torch.empty(5, dtype=torch.int64)
    assert check_overridden(["sum", "mm", "max", "cat"], fn, *args) == {"optimized": 4}


def test_an_empty_destination_is_resized_and_another_dtype_is_left_to_pytorch():
    assert check_overridden(["exp"], lambda x: torch.exp(x.t(), out=torch.empty(0)), torch.randn(3, 4))
    check_overridden(
        ["mul"],
        lambda x, out: torch.mul(x, 2, out=out),
        torch.randn(3),
        torch.empty(3).double(),
        hosted=["aten.mul.out"],
    )


def test_what_tiercel_lacks_and_what_eager_rejects():
    z = torch.randn(3, dtype=torch.complex64)
    check_overridden(["asin"], torch.asin, z, hosted=["aten.asin.default"])
    with tiercel.override_ops(["add"]), pytest.raises(RuntimeError, match="must match the size"):
        torch.ones(2) + torch.ones(3)


def test_autograd_sees_one_write_and_gives_gradients():
    x = torch.randn(7, requires_grad=True)
    with tiercel.override_ops(["clamp"]), torch.enable_grad():
        y = (x * 2).clamp_(0, 1)
        y.sum().backward()
    assert y._version == 1
    assert torch.equal(x.grad, 2.0 * ((x >= 0) & (x <= 0.5)))


def test_leaving_the_outermost_block_restores_pytorchs_own():
    def calls():
        with counting() as gained:
            torch.ones(2).neg()
        return sum(gained.calls.values())

    seen = []

    def fail_inside():
        with tiercel.override_ops(["neg"]):
            with tiercel.override_ops("neg"):
                seen.append(calls())
            seen.append(calls())
            raise KeyError

    with pytest.raises(KeyError):
        fail_inside()
    assert [*seen, calls()] == [1, 1, 0]


@pytest.mark.parametrize(("name", "message"), [("clmap", "no op named"), ("view", "view"), ("linear", "made of")])
def test_ops_that_cannot_be_overridden(name, message):
    with pytest.raises(ValueError, match=message), tiercel.override_ops(["abs", name]):
        pass


@pytest.mark.full
def test_a_second_process_reads_the_kernels_from_the_cache(tmp_path):
    program = """
import json, torch, tiercel
with tiercel.override_ops(["clamp"]):
    assert [torch.arange(3.0).clamp(1).tolist() for _ in range(2)] == [[1, 1, 2]] * 2
print(json.dumps(tiercel.stats()))
"""
    environment = os.environ | {"TIERCEL_CACHE_DIR": str(tmp_path)}
    runs = [json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment)) for _ in range(2)]
    assert [(run["kernels_compiled"], run["cache_hits"]) for run in runs] == [(1, 0), (0, 1)]
