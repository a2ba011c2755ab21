"""Real models with their real weights, and no op in PyTorch."""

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


def test_a_detector_whose_heads_cache_their_grids():
    model = Detector(width=4, depths=(1, 1, 1, 1, 1), classes=3).calibrated()
    compiled = torch.compile(copy.deepcopy(model), backend="tiercel", options={"fallback": False})
    with counting() as gained:
        for side in (64, 64, 64, 96, 96, 96, 64):
            image = torch.randn(1, 3, side, side + 32)
            assert relative_error(compiled(image), model(image)) < 1e-4
    assert gained.calls["baseline"] >= 2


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
    assert [(step.calls, step.host_ops) for step in steps[4:]] == [({"baseline": 1}, {})] * 8
