"""Real architectures replay whole under `tiercel.jit`, at sizes that they have not met."""

import pytest
import torch
import transformers
from torch import nn

import architectures
import tiercel
from compare import check, counting
from marked import assert_as_plain, assert_replays
from suite import NATIVE

ENTRIES = dict(architectures.entries())
NAMED = "bert gpt2 llama llama:step t5 whisper mobilenet_v3_small:torchvision"
LARGE = "resnet50:torchvision vit_tiny_patch16_224:timm"
pytestmark = pytest.mark.filterwarnings("ignore:.*nested")


@pytest.mark.parametrize(
    "name", [*NAMED.split(), *(pytest.param(name, marks=pytest.mark.full) for name in LARGE.split())]
)
def test_an_architecture(name):
    assert architectures.compare(ENTRIES[name], "cpu")[:2] == (NATIVE, "")


@pytest.mark.parametrize("how", [{}, {"num_beams": 2}, {"do_sample": True}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_generate(kind, how, tmp_path):
    head = transformers.AutoModelForCausalLM if kind == "llama" else transformers.AutoModelForSeq2SeqLM
    model = tiercel.jit(architectures.transformer(kind, head).eval())

    def generate(model, length):
        torch.manual_seed(length)
        return model.generate(
            **architectures.tokens(2, length), min_new_tokens=8, max_new_tokens=8, bos_token_id=1, **how
        )

    model.save_pretrained(tmp_path)
    plain = head.from_pretrained(tmp_path)
    for length in (5, 9, 7):
        with counting() as gained:
            torch.testing.assert_close(generate(model, length), generate(plain, length))
    assert sum(gained.calls.values()) >= 8
    assert not gained.host_ops


def sequences(batch, length):
    return torch.randn(batch, length, 16)


def padding(batch, length):
    return torch.arange(length) >= torch.randint(1, length + 1, (batch, 1))


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, **{"batch_first": True} | options), 2)


def attention(**options):
    return nn.MultiheadAttention(16, 4, **options)


LAYERS = {
    "lstm": (lambda: nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True), lambda *sizes: ([sequences(*sizes)], {})),
    "lstm with a projection": (
        lambda: nn.LSTM(16, 8, proj_size=4, bias=False),
        lambda *sizes: ([sequences(*sizes)], {}),
    ),
    "gru with a state": (
        lambda: nn.GRU(16, 16),
        lambda batch, length: ([sequences(batch, length), sequences(1, length)], {}),
    ),
    "rnn of one sequence": (lambda: nn.RNN(16, 8, nonlinearity="relu"), lambda *sizes: ([sequences(*sizes)[0]], {})),
    "cross attention": (attention, lambda *sizes: ([sequences(*sizes) for _ in range(3)], {})),
    "self attention": (
        lambda: attention(batch_first=True),
        lambda *sizes: ([sequences(*sizes)] * 3, {"key_padding_mask": padding(*sizes)}),
    ),
    "encoder": (lambda: encoder(batch_first=False), lambda *sizes: ([sequences(*sizes)], {})),
    "causal encoder": (
        lambda: encoder(norm_first=True, activation="gelu"),
        lambda batch, length: ([sequences(batch, length), nn.Transformer.generate_square_subsequent_mask(length)], {}),
    ),
    "padded encoder": (encoder, lambda *sizes: ([sequences(*sizes)], {"src_key_padding_mask": padding(*sizes)})),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_pytorchs_own_layers_are_native(name):
    make, inputs = LAYERS[name]
    layer = tiercel.jit(make().eval())
    for sizes in [(2, 7), (2, 7), (2, 7), (3, 9), (1, 2), (2, 1), (4, 3), (3, 33)]:
        args, kwargs = inputs(*sizes)
        assert_as_plain(layer, *args, **kwargs)
    args, kwargs = inputs(5, 21)
    assert_replays(layer, *args, **kwargs)


def test_a_recurrent_layer_compiles_nothing_for_a_new_length():
    layer = tiercel.jit(nn.LSTM(16, 8, batch_first=True))
    for length in range(3, 8):
        layer(sequences(2, length))
    with counting() as gained:
        for length in range(20, 40):
            assert_as_plain(layer, sequences(2, length))
    assert (gained.variants_compiled, sum(gained.calls.values())) == (0, 20)


@pytest.mark.parametrize("sizes", [(1, 1, 2), (2, 3, 1), (3, 2, 3), (2, 17, 2)])
@pytest.mark.parametrize("mask_type", [None, 0, 1, 2])
def test_the_fused_ops_on_every_tier(sizes, mask_type):
    batch, length, heads = sizes
    width = 3 * heads
    shape = {0: (length, length), 1: (batch, length), 2: (batch, heads, length, length)}.get(mask_type)
    mask = shape and torch.rand(shape) < 0.4

    def fused(x, mask, qkv, qkv_bias, square, row):
        shared = width, heads, qkv, qkv_bias, square, row
        return (
            *torch._native_multi_head_attention(x, x + 1, x * 2, *shared, mask, True, length > 2, mask_type),
            torch._transformer_encoder_layer_fwd(
                x, *shared, heads > 1, length > 2, 1e-3, *[row] * 4, square, row, square, row, mask, mask_type
            ),
        )

    weights = (torch.rand(each) - 0.3 for each in ((3 * width, width), (3 * width,), (width, width), (width,)))
    check(fused, torch.rand(batch, length, width) ** 4, mask, *weights, atol=1e-4, rtol=1e-4)
