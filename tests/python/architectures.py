"""Runs small random models from Transformers, timm and torchvision through `tiercel.jit`, with changing sizes.

Each call is compared with eager's. A model replays whole if its last call, at sizes that it has not met, runs none of
its Python and no op in PyTorch. For any other it prints the reason.
"""

import sys
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch.utils._pytree import tree_leaves

import tiercel
from compare import assert_near
from marked import incidents_of, replays_whole, traced_call
from suite import HOSTED, IN_PYTHON, NATIVE, WRONG, Case, Outcome, parser_for, run_suite

# The batch, and the length or the side of an image.
SIZES = [(2, 7), (2, 7), (3, 9), (2, 12), (4, 10), (3, 11), (5, 13)]
SMALL = {
    **dict.fromkeys(
        ("hidden_size", "d_model", "n_embd", "dim", "embedding_size", "emb_dim", "word_embed_proj_dim"), 32
    ),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"), 64),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "n_layer", "n_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_key_value_heads", "num_experts_per_tok"), 2),
    **dict.fromkeys(("num_attention_heads", "num_heads", "n_head", "n_heads", "num_local_experts", "rotary_dim"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("head_dim", "d_kv"), 8),
    "vocab_size": 99,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "image_size": 32,
    "patch_size": 8,
    "num_mel_bins": 8,
    "max_source_positions": 10,
}
ENCODERS = """bert roberta distilbert albert electra xlm-roberta mpnet deberta deberta-v2 modernbert convbert roformer
    ernie mobilebert"""
DECODERS = """gpt2 llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt_neox gptj opt bloom falcon olmo olmo2
    stablelm starcoder2 granite cohere gpt_bigcode mixtral mamba"""
TRANSLATORS = "t5 mt5 bart marian pegasus m2m_100"
VISION = "vit deit beit dinov2 clip_vision_model siglip_vision_model"
TIMM = """vit_tiny_patch16_224 deit_tiny_patch16_224 swin_tiny_patch4_window7_224 eva02_tiny_patch14_224 mixer_s32_224
    convnext_atto convnextv2_atto efficientnet_b0 mobilenetv4_conv_small regnety_002 resnest14d ghostnet_050
    mobilevit_xxs poolformer_s12 edgenext_xx_small repvgg_a0 xcit_nano_12_p16_224 levit_128s nf_regnet_b0"""
TORCHVISION = """resnet50 resnext50_32x4d mobilenet_v2 mobilenet_v3_small efficientnet_b0 densenet121 squeezenet1_1
    shufflenet_v2_x0_5 mnasnet0_5 regnet_y_400mf convnext_tiny googlenet alexnet swin_t vit_b_32"""


def transformer(kind, head=transformers.AutoModel):
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    return head.from_config(
        transformers.AutoConfig.for_model(kind, **{k: v for k, v in SMALL.items() if k in defaults})
    )


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}


def decode_step(model, batch, length):
    with tiercel.disabled():
        cache = model(torch.randint(3, 99, (batch, length))).past_key_values
    return {"input_ids": torch.randint(3, 99, (batch, 1)), "past_key_values": cache}


def translation(batch, length):
    return tokens(batch, length) | {"decoder_input_ids": torch.randint(3, 99, (batch, length - 2))}


def speech(batch, length):
    return {"input_features": torch.randn(batch, 8, 20), "decoder_input_ids": torch.randint(3, 99, (batch, length))}


def from_timm(name):
    is_fixed = timm.get_pretrained_cfg(name).fixed_input_size
    side = (lambda _: 224) if is_fixed else (lambda size: 32 * (size // 3))
    return timm.create_model(name, num_classes=10), lambda batch, size: {
        "x": torch.randn(batch, 3, side(size), side(size))
    }


def from_torchvision(name):
    model = torchvision.models.get_model(
        name, num_classes=10, **({"init_weights": False} if name == "googlenet" else {})
    )
    side = (lambda _: 224) if name.startswith("vit") else (lambda size: 56 + 2 * size)
    return model, lambda batch, size: {"x": torch.randn(batch, 3, side(size), side(size))}


def stepping(kind):
    model = transformer(kind, transformers.AutoModelForCausalLM)
    return model, partial(decode_step, model)


def entries():
    causal = transformers.AutoModelForCausalLM
    pixels = lambda batch, _: {"pixel_values": torch.randn(batch, 3, 32, 32)}  # noqa: E731
    families = [
        (ENCODERS, "", lambda kind: (transformer(kind), tokens)),
        (DECODERS, "", lambda kind: (transformer(kind, causal), tokens)),
        ("gpt2 llama qwen3 gemma2", ":step", stepping),
        (TRANSLATORS, "", lambda kind: (transformer(kind, transformers.AutoModelForSeq2SeqLM), translation)),
        ("whisper", "", lambda kind: (transformer(kind), speech)),
        (VISION, "", lambda kind: (transformer(kind), pixels)),
        (TIMM, ":timm", from_timm),
        (TORCHVISION, ":torchvision", from_torchvision),
    ]
    return [(name + suffix, partial(make, name)) for names, suffix, make in families for name in names.split()]


def contents_of(value):
    """The tensors in a result, and in the cache that it holds."""
    if isinstance(value, transformers.Cache):
        parts = (
            [value.self_attention_cache, value.cross_attention_cache] if hasattr(value, "cross_attention_cache") else []
        )
        return contents_of(parts or [list(vars(layer).values()) for layer in value.layers])
    leaves = tree_leaves(value)
    return [
        part
        for x in leaves
        for part in (contents_of(x) if isinstance(x, transformers.Cache) else [x])
        if isinstance(part, torch.Tensor)
    ]


@torch.no_grad()
def compare(make, device):
    torch.manual_seed(0)
    model, inputs_of = make()

    def inputs(*sizes):
        with torch.device(device):
            return inputs_of(*sizes)

    tiercel.jit(model.to(device).eval())
    for call, sizes in enumerate(SIZES):
        torch.manual_seed(call)
        if device == "cuda":
            tiercel.wait()
        got, gained, entered = traced_call(model, **inputs(*sizes))
        torch.manual_seed(call)
        with tiercel.disabled():
            want = model(**inputs(*sizes))
        try:
            assert type(got) is type(want)
            assert_near(contents_of(got), contents_of(want), 1e-4)
        except AssertionError as error:
            return Outcome(WRONG, f"call {call}: {error}")
    if replays_whole(gained, entered):
        return Outcome(NATIVE)
    if sum(gained.calls.values()) == 1 and gained.host_ops and type(model).forward.__code__ not in entered:
        return Outcome(HOSTED, " ".join(gained.host_ops), host_ops=frozenset(gained.host_ops))
    return Outcome(IN_PYTHON, "; ".join(incidents_of(model, **inputs(6, 14))[:2]))


def cases_of(make, options):
    return [Case("jit", "forward", partial(compare, make, options.device))]


def main(arguments):
    parser = parser_for(__doc__, ["jit"])
    parser.set_defaults(shown=(HOSTED, IN_PYTHON))
    return run_suite(parser, arguments, entries, cases_of)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
