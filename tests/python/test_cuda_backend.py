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
import tiercel
from compare import counting
from gpu_features import TiedModel
from tiercel import _devices
from tiercel._quantizing import codes as format
from tiercel._quantizing import op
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


@pytest.mark.parametrize("current", [0, 1])
def test_plain_cuda_is_the_current_one_of_several_gpus(monkeypatch, current):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    translation = translated(lambda x: [x.new_ones(3, device="cuda")], (2, 3))
    assert re.findall(r"device=([^,)]+)", str(translation.graph)) == [f'"cuda:{current}"']
    names = [_devices.name_of_plain_gpu(each) for each in ("cuda", torch.device("cuda"), "cuda:0", "cpu", None)]
    assert names == [f"cuda:{current}"] * 2 + [None] * 3


def test_dropout_stays_whole_for_pytorch_to_draw():
    translation = translated(lambda x: [torch.nn.functional.dropout(x * 2, 0.5)], (2, 3))
    assert re.findall(r"aten\.(\w*(?:dropout|bernoulli)\w*)", str(translation.graph)) == ["dropout"]


def onto_a_fake_gpu(model, mode):
    """As `cuda()` does. An op on a fake GPU refuses a tensor that has stayed on the CPU."""
    with mode:
        return model._apply(lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda"))


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_model_moves_to_a_gpu_whole(bits):
    model = tiercel.quantize(TiedModel(), bits)
    assert model.head.weight.device.type == "cpu"
    onto_a_fake_gpu(model, mode := FakeTensorMode(allow_non_fake_inputs=True))
    with mode:
        logits = model(torch.zeros(2, 5, dtype=torch.int64, device="cuda"))
    assert (logits.device.type, logits.shape, model.head.weight.device.type) == ("cuda", (2, 5, 70), "cuda")


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_made_and_multiplied_on_their_gpu(bits):
    with FakeTensorMode():
        weight, x = torch.empty(1, 45, 70, device="cuda"), torch.empty(2, 3, 70, dtype=torch.float16, device="cuda")
        codes, scales = format.encode(weight, bits)
        result = op.in_pytorch(x, codes, scales, 70, 45, x.new_empty(45))
    assert [each.device.type for each in (codes, scales, result)] == ["cuda"] * 3
    assert (result.shape, result.dtype) == ((2, 3, 45), torch.float16)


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
