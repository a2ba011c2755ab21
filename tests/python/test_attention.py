"""Attention at the sizes where a vector's width, or eager's runs of keys, could matter."""

import math

import pytest
import torch
import torch.nn.functional as F

from compare import TARGETS, check, check_gradients, counting

attend = F.scaled_dot_product_attention


def causal(q, k, v):
    return attend(q, k, v, is_causal=True, enable_gqa=True)


def operands(heads, queries, keys, width=8, key_heads=None):
    return torch.randn(1, heads, queries, width), *torch.randn(2, 1, key_heads or heads, keys, width)


@pytest.mark.parametrize(("heads", "length"), [(1, 17), (2, 32), (2, 9), (3, 16)])
def test_training_with_few_heads(heads, length):
    check_gradients(lambda *x: attend(*x), *(torch.randn(2, heads, length, 8, requires_grad=True) for _ in range(3)))


@pytest.mark.parametrize(
    ("queries", "keys", "spoiled"),
    [(20, 600, 511), (20, 600, 512), (513, 1030, 1024), (1030, 1030, 600), (1100, 700, 699)],
)
def test_a_hidden_nan_reaches_the_results_that_it_reaches_in_eager(queries, keys, spoiled):
    q, k, v = operands(2, queries, keys, key_heads=1)
    v[..., spoiled:, :4], k[..., queries:, :] = torch.nan, torch.inf
    assert not causal(q, k, v).isnan().all()
    check(causal, q, k, v, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("masking", ["none", "causal", "mask"])
def test_attention_in_groups_of_heads_and_blocks_of_queries(masking):
    mask = torch.rand(1, 3, 1, 4200) < 0.9 if masking == "mask" else None
    q, k, v = (x.requires_grad_() for x in operands(3, 1400, 4200, width=4))
    check_gradients(lambda *x: attend(*x, mask, is_causal=masking == "causal"), q, k, v, targets=TARGETS[:1])


def test_attention_that_eager_does_not_fuse_reads_every_key():
    q, k, v = operands(1, 5, 520)
    k[..., -1, :] = torch.nan
    check(causal, q, k, v[..., :3])


@pytest.mark.parametrize(("queries", "keys"), [(9, 530), (1030, 1540)])
def test_gradients_ignore_the_unused_end_of_a_cache(queries, keys):
    q, k, v = (x.clone() for x in operands(2, queries, keys, key_heads=1))
    k[..., -3:, :] = v[..., -3:, :] = torch.nan
    check_gradients(causal, *(x.requires_grad_() for x in (q, k, v)), targets=TARGETS[:1])


def test_lengths_within_one_run_of_keys_share_a_variant():
    compiled = torch.compile(causal, backend="tiercel", dynamic=True, options={"tier": "baseline"})
    with counting() as gained:
        for length in (530, 700, 1024):
            x = operands(2, length, length)
            torch.testing.assert_close(compiled(*x), causal(*x), rtol=1e-4, atol=1e-5)
    assert gained.calls == {"interpreter": 1, "baseline": 2}


@pytest.mark.parametrize("heads", [1, 2, 3])
def test_a_number_for_each_row_is_ready_for_whatever_reads_it(heads):
    def mixed(q, k, v):
        scores = q @ k.mT
        peak = scores.amax(-1, keepdim=True)
        return (scores - peak).exp() @ v, peak

    args = operands(heads, 17, 33)
    check(lambda *x: ((both := mixed(*x))[0], both[1].flip(2).cumsum(1)), *args)
    check(lambda *x: (both := mixed(*x))[0] + both[1].flip(2), *args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("spoilt", [None, "query", "key", "value", "huge key"])
def test_keys_that_a_mask_hides_are_skipped_only_if_they_could_have_no_effect(dtype, spoilt):
    def fn(q, k, v, window, bias):
        # Each has queries of its own, since a shared product would not fuse.
        spelled = (q @ k.mT / 3).masked_fill(~window, -math.inf).softmax(-1) @ v
        return spelled, attend(q * 0.5, k, v, window), attend(q * 0.25, k, v, bias)

    q, k, v = (torch.randn(1, 2, places, 19, dtype=dtype) for places in (130, 333, 333))
    distances = torch.arange(333) - 2 * torch.arange(130)[:, None]
    window = distances.abs() < 40
    window[:32] = False
    bias = torch.zeros(1, 1, 1, 333, dtype=dtype).masked_fill((torch.arange(333) - 170).abs() > 30, -math.inf)
    if spoilt == "huge key":
        k[0, 1, 330] = torch.finfo(dtype).max
        q[0, 1] = q[0, 1].abs() + 1
    elif spoilt:
        {"query": q, "key": k, "value": v}[spoilt][0, 1, -1, 5] = math.nan
    check(fn, q, k, v, window, bias)


@pytest.mark.parametrize(("keys", "first", "end"), [(7, 0, 7), (2051, 0, 2051), (4300, 2000, 4101), (4300, 2200, 2203)])
def test_keys_in_any_number_of_runs_and_stretches(keys, first, end):
    """As in a model, the heads are interleaved. The mask leaves the keys from `first` to `end`."""
    q, k, v = (torch.randn(1, places, 2, 20).transpose(1, 2) for places in (21, keys, keys))
    places = torch.arange(keys)[None]
    check(lambda *x: attend(*x), q, k, v, (places >= first) & (places < end))
