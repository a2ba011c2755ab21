"""What has special code on the CPU. On a GPU each gets a kernel, or runs in PyTorch.

`./dev gpu-check` runs these on a GPU, and the tests on the stand-in. Each makes its tensors on the default device.
"""

import contextlib
import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import _pop_mode_temporarily

import tiercel
from compare import assert_near, assert_same, counting, gradients
from gpu_behaviours import BOTH_WAYS, error_of, settled, whole

FEATURES = []


def feature(fn):
    FEATURES.append(fn)
    return fn


def no_default_device():
    """A default device is one of PyTorch's modes, under which `tiercel.jit` stays in Python."""
    return _pop_mode_temporarily() if torch._C._len_torch_function_stack() else contextlib.nullcontext()


def replayed(fn, *args, hosted=(), **comparison):
    """Compares each call under `tiercel.jit` with eager, until it is on the cuda tier. Gives the marked function."""
    marked = tiercel.jit(lambda *args: fn(*args))
    with no_default_device():
        for _ in range(6):
            with counting() as gained:
                assert_same(marked, fn, args, **comparison)
        assert gained.calls == {"cuda": 1}, f"{gained.calls}\n{tiercel.explain(marked, *args)}"
    assert hosted is None or {op.split(".")[1] for op in gained.host_ops} == set(hosted), gained.host_ops
    return marked


def compiled_and_replayed(fn, *args, **comparison):
    settled(fn, args, **comparison)
    replayed(fn, *args, **comparison)


class TiedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix, self.head = nn.Embedding(70, 40), nn.Linear(40, 40), nn.Linear(40, 70, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.mix(self.table(ids)).relu())


@feature
def a_model_is_quantised_before_or_after_it_moves():
    ids = torch.randint(70, (2, 5))
    for bits, most_error in ((4, 0.2), (8, 0.03)):
        floats = TiedModel()
        with torch.device("cpu"):
            before = tiercel.quantize(copy.deepcopy(floats).cpu(), bits)
            on_cpu = before(ids.cpu())
        after = tiercel.quantize(copy.deepcopy(floats), bits)
        assert_near(before.to(ids.device)(ids).cpu(), on_cpu, 5e-3)
        assert_near(after(ids), floats(ids), most_error)
        assert before.head.weight.device == after.head.weight.device == ids.device


@feature
def quantised_layers_run_in_pytorch_between_tiercels_kernels():
    for bits in (4, 8):
        model = tiercel.quantize(TiedModel(), bits)
        compiled_and_replayed(model, torch.randint(70, (2, 5)), hosted=("quantized_linear",), exact=True)
    alone = torch.compile(model.mix, backend="tiercel", options=BOTH_WAYS[1])
    assert "quantised weights only on a CPU" in str(error_of(alone, whole(3, 40)))


@feature
def a_quantised_weight_is_decoded_by_a_kernel():
    for bits in (4, 8):
        layer = tiercel.quantize(nn.Linear(70, 45), bits)
        compiled_and_replayed(lambda x, layer=layer: layer.weight * x, whole(70), exact=True)


@feature
def gradients_pass_through_a_quantised_layer():
    layer = tiercel.quantize(nn.Sequential(nn.Linear(70, 45), nn.Tanh()))
    x, compiled = torch.randn(3, 70, requires_grad=True), torch.compile(layer, backend="tiercel", fullgraph=True)
    for _ in range(3):
        with counting() as gained:
            assert_near(gradients(compiled, layer, (x,)), gradients(layer, layer, (x,)), 1e-5)
    assert gained.calls == {"cuda": 2}


@feature
def products_with_integer_weights_are_pytorchs():
    def fn(x, codes, scales):
        decoded = F.linear(x, codes.float() * scales[:, None])
        packed = torch._weight_int8pack_mm(x, codes, scales)
        return decoded, packed + 1, torch._int_mm(x.to(torch.int8), codes.T) * scales

    args = whole(24, 32), whole(48, 32, dtype=torch.int8), whole(48)
    compiled_and_replayed(fn, *args, hosted=("linear", "_weight_int8pack_mm", "_int_mm"), exact=True)


@feature
def torchaos_layers():
    from torchao import quantization as ao

    configs = (
        ao.Int8WeightOnlyConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    )
    for config in configs:
        layer = nn.Sequential(nn.Linear(64, 96), nn.ReLU()).eval()
        ao.quantize_(layer, config)
        compiled_and_replayed(layer, whole(24, 64), hosted=None, rtol=1e-4, atol=1e-4)


@feature
def transformers_generates_with_its_own_cache():
    import transformers

    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, eos_token_id=None, **sizes)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 6, 7]])

    def generate():
        made = model.generate(
            prompt, max_new_tokens=9, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return made.logits, made.past_key_values.layers[0].keys

    wanted = generate()
    tiercel.jit(model)
    for _ in range(3):
        with no_default_device(), counting() as gained:
            torch.testing.assert_close(generate(), wanted, rtol=1e-4, atol=1e-4, check_stride=True)
    assert gained.calls["cuda"] >= 8


@feature
def complex_arithmetic_is_a_kernel_and_a_transform_is_pytorchs():
    def fn(x, angles):
        turned = torch.view_as_complex(x) * torch.polar(torch.ones_like(angles), angles)
        return torch.fft.fft(turned).abs(), torch.fft.irfft(turned) * 2

    args = torch.randn(3, 8, 2), torch.randn(8)
    settled(fn, args, options=BOTH_WAYS[1], rtol=1e-4, atol=1e-4)
    compiled_and_replayed(fn, *args, hosted=None, rtol=1e-4, atol=1e-4)


@feature
def draws_are_pytorchs():
    def fn(x):
        return F.dropout(x + 1) * 2, torch.rand_like(x) - x, torch.randn_like(x) * 3, torch.bernoulli(x * 0 + 0.5)

    compiled_and_replayed(fn, whole(5, 40), hosted=None, exact=True)
    assert "fallback is off" in str(error_of(torch.compile(fn, backend="tiercel", options=BOTH_WAYS[1]), whole(5, 40)))


@feature
def attention_that_the_cpu_takes_in_blocks():
    def fn(q, k):
        return F.scaled_dot_product_attention(q * 2, k, k, is_causal=True, enable_gqa=True) + 1

    args = torch.randn(1, 2, 300, 4), torch.randn(1, 1, 300, 4)
    comparison = {"hosted": ("scaled_dot_product_attention",), "rtol": 1e-4, "atol": 1e-4}
    compiled_and_replayed(fn, *args, **comparison)
    settled(fn, args, options=BOTH_WAYS[1], **comparison)


@feature
def rarer_ops():
    def fn(x, places):
        sampled = F.grid_sample(x[None, None], x.view(1, 2, 4, 2).tanh(), align_corners=False)
        bags, inverse = F.embedding_bag(places, x), torch.linalg.inv_ex(x + 20 * torch.eye(4, device=x.device))[0]
        return sampled, bags, inverse * 2, torch.histc(x, 5, -4, 4), torch.special.i0e(x), torch.cdist(x, x + 1, 1)

    for options in BOTH_WAYS:
        settled(fn, (whole(4, 4), torch.randint(4, (3, 2))), options=options, hosted=None, rtol=1e-4, atol=1e-4)


@feature
def recurrent_and_fused_layers_under_jit():
    layers = nn.LSTM(8, 8, batch_first=True), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    for layer in nn.ModuleList(layers).eval():
        replayed(lambda x, layer=layer: layer(x * 2), torch.randn(2, 3, 8), hosted=None, rtol=1e-3, atol=1e-3)
