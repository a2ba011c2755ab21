"""Ops on groups whose sizes are data: bags, segments, experts, bins and repeats."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers

import tiercel
from compare import COMPILED, assert_near, assert_same, check, check_gradients, counting
from exporting import save

UNEVEN = [0, 0, 1, 3, 3, 60, 61, 64, 64]


def check_in_segments(fn, *calls, **comparison):
    """For an op that waits for its data. Returns the number of variants that the calls after the first two made."""
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=False, options={"fallback": False})
        for args in calls[:1] * 2:
            assert_same(compiled, fn, args, **comparison)
        with counting() as gained:
            for args in calls:
                assert_same(compiled, fn, args, **comparison)
    assert COMPILED in gained.calls
    assert not gained.host_ops
    return gained.variants_compiled


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("index", [torch.int64, torch.int32])
def test_bags_of_any_length(mode, index):
    def fn(ids, offsets, table):
        return (
            F.embedding_bag(ids, table, offsets, mode=mode),
            F.embedding_bag(ids, table, offsets, mode=mode, include_last_offset=True, padding_idx=-2),
            F.embedding_bag(ids.view(16, 4), table, mode=mode),
        )

    table = torch.randn(9, 19)
    table[3, :4], table[7] = math.nan, math.inf
    check(fn, torch.randint(9, (64,), dtype=index), torch.tensor(UNEVEN, dtype=index), table)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_gradients_of_bags(mode):
    def fn(ids, offsets, table, weights):
        return F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights, padding_idx=1)

    weights = torch.randn(64, requires_grad=True) if mode == "sum" else None
    check_gradients(fn, torch.randint(9, (64,)), torch.tensor(UNEVEN), torch.randn(9, 5, requires_grad=True), weights)


@pytest.mark.parametrize(("ids", "offsets"), [([0, 9], [0]), ([-1, 0], [0]), ([0, 1], [1]), ([0, 1], [0, 3])])
def test_a_bad_index_or_offset_raises_on_every_tier(ids, offsets):
    compiled = torch.compile(lambda *args: F.embedding_bag(*args), backend="tiercel", options={"fallback": False})
    for _ in range(3):
        with pytest.raises(RuntimeError, match=r"out of range|offsets must rise"):
            compiled(torch.tensor(ids), torch.ones(9, 2), torch.tensor(offsets))


def test_max_norm_rewrites_each_row_once():
    check(lambda ids, table: F.embedding(ids, table, max_norm=1.5), torch.tensor([3, 3, 0, 3]), torch.randn(5, 4))


def test_segments():
    def fn(x, lengths):
        return [torch.segment_reduce(x, how, lengths=lengths, axis=1) for how in ("sum", "mean", "min", "prod")]

    check(fn, torch.randn(2, 7, 3), torch.tensor([[0, 6, 1], [3, 4, 0]]))


@pytest.mark.parametrize(("rows", "depth"), [(3, 8), (300, 128)])
def test_one_variant_serves_every_routing_to_experts(rows, depth):
    x, experts = torch.randn(rows, depth).bfloat16(), torch.randn(5, 36, depth).bfloat16().mT
    routings = [[1, 2, 2, 3, rows], [0, 0, 0, 0, rows], [rows] * 5, [0, 1, rows - 1, rows, rows]]
    calls = [(x, experts, torch.tensor(ends, dtype=torch.int32)) for ends in routings]
    assert check_in_segments(lambda x, w, ends: torch._grouped_mm(x, w, ends), *calls) == 0


def test_an_exported_mixture_of_experts_needs_no_pytorch(tmp_path):
    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False)
    model, ids = transformers.MixtralModel(config).eval(), torch.randint(99, (2, 9))
    loaded = tiercel.load(save(tmp_path / "model.pt2", model, ids), {"fallback": False})
    for each in (ids, ids.flip(1), ids * 0):
        with counting() as gained:
            assert_near(loaded(each).last_hidden_state, model(each).last_hidden_state, 1e-5)
    assert COMPILED in gained.calls


def test_elements_on_the_edges_of_bins():
    x = torch.cat([torch.arange(-12, 13) / 10, torch.tensor([math.nan, math.inf])])
    check(lambda x: (x.histc(20, -1, 1), x[:25].histc(8), x[:1].histc(3)), x, exact=True)


def test_counts_whose_sizes_are_data():
    def fn(x):
        return x.bincount(), x.bincount(x * 0.5, 30), x.unique(True, True, True), x.unique_consecutive(True, True)

    check_in_segments(fn, *[(torch.randint(top, (40,)),) for top in (9, 1, 2, 50)], exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_the_mode_has_eagers_place(dtype):
    check_in_segments(lambda x: (x.mode(), x.mode(0, True)), (torch.randint(5, (7, 90)).to(dtype),), exact=True)
