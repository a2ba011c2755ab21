"""Weights that are integers until a product reads them: PyTorch's own ops, and torchao's layers."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.utils import unwrap_tensor_subclass

import tiercel
from compare import check, counting, relative_error
from exporting import dump_of, save
from marked import assert_replays, settled

aten = torch.ops.aten
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig,
    "int8 in groups": lambda: ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
    "dynamic int8": ao.Int8DynamicActivationInt8WeightConfig,
    "packed int4": lambda: PrototypeInt4WeightOnlyConfig(group_size=32),
    "int4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "dynamic int4": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}


def quantized(name, dtype=torch.float32):
    layer = nn.Sequential(nn.Linear(64, 96, dtype=dtype), nn.ReLU()).eval()
    ao.quantize_(layer, CONFIGS[name]())
    return layer


@pytest.mark.parametrize("name", CONFIGS)
def test_torchao_through_the_backend(name):
    check(quantized(name), torch.randn(2, 5, 64), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CONFIGS)
def test_torchao_under_jit(name, dtype):
    layer = quantized(name, dtype)
    marked = tiercel.jit(lambda x: layer(x), fallback=False)
    for first, later in (([1, 64], [1, 64]), ([2, 3, 64], [5, 9, 64])):
        for _ in range(2):
            marked(torch.randn(first, dtype=dtype))
        x = torch.randn(later, dtype=dtype)
        assert relative_error(assert_replays(marked, x), layer(x)) < (1e-5 if dtype == torch.float32 else 1e-2)


@pytest.mark.parametrize(
    ("dtype", "decomposed"), [(torch.float32, True), (torch.float32, False), (torch.bfloat16, False)]
)
@pytest.mark.parametrize("name", CONFIGS)
def test_torchao_from_a_file(name, dtype, decomposed, tmp_path):
    layer, x = quantized(name, dtype), torch.randn(3, 64, dtype=dtype)
    plain = layer if decomposed else unwrap_tensor_subclass(copy.deepcopy(layer))
    loaded = tiercel.load(save(tmp_path / "model.pt2", plain, x, decomposed=decomposed), {"fallback": False})
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            assert relative_error(loaded(x), layer(x)) < (1e-5 if dtype == torch.float32 else 1e-2)
        assert gained.calls == {tier: 1}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
@pytest.mark.parametrize(("block", "keepdim"), [((1, 1, 12), True), ((1, 2, 4), False), ((1, 4, 12), False)])
def test_torchaos_affine_ops_give_its_bits(block, keepdim, mapping, dtype, tmp_path):
    source = f"""def f(x):
    scale, zero = torchao.choose_qparams_affine.default(
        x, "{mapping}", {block}, torch.int8, -8, 7, 1e-7, torch.float32, torch.int8, {keepdim})
    codes = torchao.quantize_affine.default(x, {block}, scale, zero, torch.int8, -8, 7)
    return scale, zero, codes, torchao.dequantize_affine.default(codes, {block}, scale, zero, torch.int8)"""
    (tmp_path / "f.tir").write_text(source)
    exec(source, scope := {"torch": torch, "torchao": torch.ops.torchao})
    loaded, x = tiercel.load(tmp_path / "f.tir", {"fallback": False}), torch.randn(1, 4, 12).add(0.5).to(dtype)
    x[0, 1] = 0
    for _ in range(2):
        torch.testing.assert_close(loaded(x), scope["f"](x), rtol=0, atol=0)


@pytest.mark.parametrize("engine", [settled, lambda fn, _: torch.compile(fn, backend="tiercel")])
def test_a_change_to_a_wrapped_weight_is_seen(engine):
    layer, x = quantized("int8"), torch.randn(3, 64)
    compiled = engine(lambda x: layer(x), x)
    compiled(x)
    weight = layer[0].weight
    changes = [
        lambda: weight.scale.mul_(2),
        lambda: setattr(weight, "qdata", weight.qdata.flip(0)),
        lambda: setattr(weight, "act_pre_scale", torch.rand(64)),
        lambda: setattr(layer[0], "weight", quantized("dynamic int8")[0].weight),
    ]
    for change in changes:
        change()
        for _ in range(2):
            torch.testing.assert_close(compiled(x), layer(x))


@pytest.mark.parametrize("rows", [1, 3, 20])
@pytest.mark.parametrize("width", [16, 64, 112])
def test_pytorchs_packed_products(rows, width):
    x, ranges = torch.randn(rows, 128), torch.randn(2, width, 2)
    packed = aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (width, 128), dtype=torch.int32), 1)
    weight, scales = torch.randint(-128, 128, (width, 128), dtype=torch.int8), torch.rand(width) / 100

    def fn(x):
        return aten._weight_int4pack_mm_for_cpu(x, packed, 64, ranges), aten._weight_int8pack_mm(x, weight, scales)

    check(fn, x, rtol=1e-4, atol=1e-4)


def test_weights_that_are_written_after_their_conversion_keep_their_old_values():
    def fn(x, codes):
        weights = codes.float()
        codes[:3] = 7
        return x @ weights, x @ codes.float(), codes.add_(1)

    check(fn, torch.randn(2, 32), torch.randint(-9, 9, (32, 48), dtype=torch.int8), rtol=1e-4, atol=1e-4)


def test_compiled_code_holds_no_float_copy(tmp_path):
    program = """def f(x: float32[9, 64], w: int8[48, 2, 32], s: float32[48, 2, 1]):
    return x @ (w.float() * s).reshape(48, 64).t()"""
    assert dump_of(tmp_path, program, "loops").count("\nfor ") == 1


def test_the_interpreter_holds_no_float_copy(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x, w):\n    return x @ w.t().float()")
    script = f"""
import resource, torch, tiercel
x, w = torch.ones(2, 4096), torch.ones(8192, 4096, dtype=torch.int8)
function = tiercel.load({str(tmp_path / "f.tir")!r})
function(x, w[:64])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert function(x, w).eq(4096).all() and tiercel.stats()["calls"]["interpreter"] == 2
assert (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 < w.nbytes
"""
    subprocess.run([sys.executable, "-c", script], check=True)
