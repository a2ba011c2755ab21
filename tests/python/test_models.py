"""Real models, with no op in PyTorch. MiniLM is the one that the quick tests download."""

import copy
import functools

import pytest
import timm
import torch
import transformers

from compare import counting, relative_error
from detector import Detector

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A tiercel is a male falcon, smaller and quicker than the female.", "It stoops."]


def assert_matches(model, *args, highest="baseline", **kwargs):
    want, compiled = (
        model(*args, **kwargs)[0],
        torch.compile(model, backend="tiercel", fullgraph=True, options={"tier": highest}),
    )
    for tier in ("interpreter", highest):
        with counting() as gained:
            got = compiled(*args, **kwargs)[0]
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {})
        assert relative_error(got, want) < 1e-4


def compiled_calls(gained):
    return gained.calls.get("baseline", 0) + gained.calls.get("optimized", 0)


both_compilers = pytest.mark.parametrize("tier", ["baseline", "optimized"])


@both_compilers
def test_minilm(tier):
    inputs = transformers.AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    assert_matches(transformers.AutoModel.from_pretrained(MINILM), highest=tier, **inputs)


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_small_random_gpt2(use_cache):
    config = transformers.GPT2Config(n_embd=48, n_layer=1, n_head=2, vocab_size=500, use_cache=use_cache)
    assert_matches(transformers.GPT2LMHeadModel(config).eval(), torch.randint(500, (2, 9)))


def test_a_small_random_resnet():
    assert_matches(timm.create_model("test_resnet").eval(), torch.randn(1, 3, 48, 48))


@pytest.mark.full
@both_compilers
def test_distilgpt2(tier):
    name = "distilbert/distilgpt2"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    assert_matches(transformers.AutoModelForCausalLM.from_pretrained(name), highest=tier, **inputs)


@pytest.mark.full
@both_compilers
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_resnet18(layout, tier):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval().to(memory_format=layout)
    assert_matches(model, torch.randn(1, 3, 224, 224).to(memory_format=layout), highest=tier)


@pytest.mark.full
def test_minilm_at_twenty_lengths_compiles_at_most_two_variants():
    model = transformers.AutoModel.from_pretrained(MINILM)
    compiled = torch.compile(model, backend="tiercel", dynamic=True)
    with counting() as gained:
        for length in range(3, 123, 6):
            ids = torch.randint(1000, 20000, (1, length))
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            assert relative_error(compiled(**inputs)[0], model(**inputs)[0]) < 1e-4
    assert gained.variants_compiled <= 2
    assert compiled_calls(gained) >= 18
    assert not gained.host_ops


@pytest.mark.full
def test_a_detector_whose_heads_cache_their_grids():
    model = Detector(width=4, depths=(1, 1, 1, 1, 1), classes=3).calibrated()
    compiled = torch.compile(copy.deepcopy(model), backend="tiercel", options={"fallback": False})
    with counting() as gained:
        for side in (64, 64, 64, 96, 96, 96, 64):
            image = torch.randn(1, 3, side, side + 32)
            assert relative_error(compiled(image), model(image)) < 1e-4
    assert compiled_calls(gained) >= 2


@pytest.mark.full
def test_generation_is_compiled_from_the_fifth_token():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    want, compiled, steps = (
        model.generate(**inputs, max_new_tokens=12),
        torch.compile(model.forward, backend="tiercel"),
        [],
    )

    @functools.wraps(model.forward)
    def forward(*args, **kwargs):
        with counting() as gained:
            steps.append(gained)
            return compiled(*args, **kwargs)

    model.forward = forward
    assert torch.equal(model.generate(**inputs, max_new_tokens=12), want)
    assert [(compiled_calls(step), step.host_ops) for step in steps[4:]] == [(1, {})] * 8


def text_and_mask():
    ids = torch.randint(100, 2000, (2, 17))
    return {"input_ids": ids, "attention_mask": (torch.arange(17) < torch.tensor([[17], [12]])).long()}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "task", "make_inputs"),
    [
        (
            "google-t5/t5-small",
            "Seq2SeqLM",
            lambda: text_and_mask() | {"decoder_input_ids": torch.randint(2000, (2, 5))},
        ),
        ("google/vit-base-patch16-224", "ImageClassification", lambda: {"pixel_values": torch.randn(1, 3, 224, 224)}),
        (
            "openai/whisper-tiny",
            "SpeechSeq2Seq",
            lambda: {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.randint(2000, (1, 5))},
        ),
        ("facebook/detr-resnet-50", "ObjectDetection", lambda: {"pixel_values": torch.randn(1, 3, 224, 320)}),
    ],
)
def test_other_architectures(name, task, make_inputs):
    assert_matches(getattr(transformers, f"AutoModelFor{task}").from_pretrained(name), **make_inputs())


@pytest.mark.full
def test_three_encoders_serve_padded_requests_within_the_recompile_limit():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    configs = [transformers.AutoConfig.for_model(kind, **sizes) for kind in ("bert", "roberta", "electra")]
    models = [transformers.AutoModel.from_config(config).eval() for config in configs]
    served = [torch.compile(model, backend="tiercel", dynamic=True, isolate_recompiles=True) for model in models]
    shapes = [
        *[(1, 1), (5, 1), (1, 7), (16, 256)] * 3,
        *(torch.rand(188, 2) * torch.tensor([16, 256]) + 1).long().tolist(),
    ]
    with counting() as gained, torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        for k, (batch, length) in enumerate(shapes):
            mask = torch.arange(length) <= torch.randint(length, (batch, 1))
            request = {"input_ids": torch.randint(5, 2000, (batch, length)), "attention_mask": mask.long()}
            assert relative_error(served[k % 3](**request)[0], models[k % 3](**request)[0]) < 1e-4
    assert (compiled_calls(gained), gained.host_ops) == (188, {})


def test_a_bfloat16_llama_decodes_natively():
    sizes = {"hidden_size": 128, "intermediate_size": 200, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=2, vocab_size=500, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    compiled, ids, caches = torch.compile(model, backend="tiercel"), torch.randint(500, (1, 9)), [None, None]
    with counting() as gained:
        for _ in range(8):
            got, want = compiled(ids, past_key_values=caches[0]), model(ids, past_key_values=caches[1])
            assert relative_error(got.logits, want.logits) < 2**-6
            ids, caches = want.logits[:, -1:].argmax(-1), [got.past_key_values, want.past_key_values]
    assert compiled_calls(gained) >= 5
    assert not gained.host_ops
