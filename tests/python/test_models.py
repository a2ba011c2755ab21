"""Real models with their real weights, and no op in PyTorch."""

import pytest
import timm
import torch
import transformers

from compare import counting, relative_error

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A tiercel is a male falcon, smaller and quicker than the female.", "It stoops."]


def assert_matches_on_both_tiers(model, *args, **kwargs):
    want, compiled = model(*args, **kwargs)[0], torch.compile(model, backend="tiercel", fullgraph=True)
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            got = compiled(*args, **kwargs)[0]
        assert (gained.calls, gained.host_ops) == ({tier: 1}, {})
        assert relative_error(got, want) < 1e-4


def test_minilm():
    inputs = transformers.AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    assert_matches_on_both_tiers(transformers.AutoModel.from_pretrained(MINILM), **inputs)


def test_distilgpt2():
    name = "distilbert/distilgpt2"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    assert_matches_on_both_tiers(transformers.AutoModelForCausalLM.from_pretrained(name), **inputs)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_resnet18(layout):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval().to(memory_format=layout)
    assert_matches_on_both_tiers(model, torch.randn(1, 3, 224, 224).to(memory_format=layout))


def test_minilm_at_twenty_lengths_compiles_at_most_two_variants():
    model = transformers.AutoModel.from_pretrained(MINILM)
    compiled = torch.compile(model, backend="tiercel", dynamic=True)
    with counting() as gained:
        for length in range(3, 123, 6):
            ids = torch.randint(1000, 20000, (1, length))
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            assert relative_error(compiled(**inputs)[0], model(**inputs)[0]) < 1e-4
    assert gained.variants_compiled <= 2
    assert gained.calls["baseline"] >= 18
    assert not gained.host_ops
