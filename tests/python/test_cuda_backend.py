"""CUDA tensors under PyTorch, with no GPU: calls on the stand-in driver, and tracing on fake tensors."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.runtime.interpreter import InterpretedFunction

import stand_in
from compare import counting
from tiercel._tracer import translate
from triton_kernels import add_in_place, double_and_add


@pytest.mark.full
@pytest.mark.parametrize("tests", ["on_pretended_gpu.py", "test_mutation.py"])
def test_on_the_stand_in_under_address_sanitizer(tmp_path, tests):
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    here = Path(__file__).parent
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "pretend_gpu",
        "-p",
        "no:cacheprovider",
        "--tb=short",
        here / tests,
    ]
    stand_in.run(tmp_path, *command, LD_PRELOAD=":".join(libraries), STAND_IN_SHARES_MEMORY="1", PYTHONPATH=str(here))


def translated(fn, *sizes, dtype=torch.float32):
    with FakeTensorMode():
        inputs = [torch.empty(each, dtype=dtype, device="cuda") for each in sizes]
    return translate("f", torch.fx.symbolic_trace(fn), inputs)


def test_a_graph_keeps_its_devices():
    def fn(x):
        return [torch.rand_like(x) + x.new_ones(3, device="cuda"), x.cpu()]

    translation = translated(fn, (2, 3))
    assert translation.drawn_on == {torch.device("cuda", 0)}
    assert re.findall(r"device=([^,)]+)", str(translation.graph)) == ['"cuda:0"', "cpu"]


@pytest.mark.parametrize("differentiable", [False, True])
def test_a_triton_kernel_is_one_op_between_tiercels_own(monkeypatch, differentiable):
    """Triton's own interpreter runs it, on the CPU."""
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    monkeypatch.setattr(add_in_place, "run", InterpretedFunction(add_in_place.fn).run)
    compiled = torch.compile(double_and_add, backend="tiercel", fullgraph=True, dynamic=True)
    for size in (20, 20, 33, 33):
        x, y = torch.randn(size, requires_grad=differentiable), torch.randn(size)
        with counting() as gained, torch.enable_grad():
            torch.testing.assert_close(compiled(x, y), (x * 2 + y) * x)
    assert gained.calls == {"baseline": 1}
    # AOTAutograd gives the kernel copies of its tensors, which it takes through a view of their whole storage.
    assert gained.host_ops == {"triton.launch": 1} | ({"aten.as_strided.default": 1} if differentiable else {})
