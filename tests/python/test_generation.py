"""Generating text under `tiercel.jit`: the cache that grows in place, and the first calls of a 16-bit model."""

import contextlib
import copy
import re
import subprocess
import sys
from unittest import mock

import pytest
import torch
import transformers
from torch import nn

import architectures
import tiercel
from compare import counting, relative_error
from exporting import EXAMPLES
from marked import assert_replays, settled
from tiercel import _slow_products


def step(cache, x):
    keys, values = cache.update(x, x * 2, 0)
    return keys.sum(2) + values.amax(2)


def place(batch=2):
    return torch.randn(batch, 3, 1, 4)


def warm(function=step):
    """The marked function, a cache that it has lengthened, and one that plain Python has."""
    marked, caches = tiercel.jit(function), (transformers.DynamicCache(), transformers.DynamicCache())
    for _ in range(6):
        x = place()
        torch.testing.assert_close(marked(caches[0], x), function(caches[1], x))
    return marked, *caches


def address(cache):
    return cache.layers[0].keys.data_ptr()


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_the_cache_is_seldom_moved(mode):
    with mode():
        marked, cache, plain = warm()
        moves = 0
        for _ in range(300):
            x, before = place(), address(cache)
            torch.testing.assert_close(assert_replays(marked, cache, x), step(plain, x))
            moves += address(cache) != before
    assert moves == 2
    assert torch.equal(cache.layers[0].values, plain.layers[0].values)


HOLDS = [lambda keys: keys, lambda keys: keys[..., -1:, :], lambda keys: keys.data, lambda keys: keys.numpy()]


@pytest.mark.parametrize("hold", HOLDS)
def test_whoever_holds_the_old_cache_keeps_it(hold):
    marked, cache, _ = warm()
    held = hold(cache.layers[0].keys)
    before = torch.as_tensor(held).clone()
    cache.crop(-2)
    marked(cache, place()), marked(cache, place())
    cache.layers[0].keys.zero_()
    assert torch.equal(torch.as_tensor(held), before)


def test_two_caches_with_one_past_go_their_own_ways():
    marked, cache, plain = warm()
    fork, plain_fork = copy.copy(cache), copy.deepcopy(plain)
    fork.layers = [copy.copy(cache.layers[0])]
    for ours, theirs in [(cache, plain), (fork, plain_fork)] * 2:
        x = place()
        torch.testing.assert_close(marked(ours, x), step(theirs, x))


def test_memory_that_is_not_tiercels_is_never_written():
    marked, cache, _ = warm()
    array = torch.ones(2, 3, 50, 4).numpy()
    cache.layers[0].keys = torch.from_numpy(array)[:, :, :6]
    assert_replays(marked, cache, place())
    assert (array == 1).all()


def test_a_call_that_fails_leaves_the_cache_as_it_was():
    def looks_up(cache, x, where=torch.tensor([0])):  # noqa: B008
        return step(cache, x)[where]

    marked, cache, plain = warm(looks_up)
    looks_up.__defaults__[0][0] = 9
    x = place()
    for function, own in ((marked, cache), (looks_up, plain)):
        with pytest.raises(IndexError):
            function(own, x)
        with pytest.raises(RuntimeError):
            function(own, place(batch=1))
    assert torch.equal(cache.layers[0].keys, plain.layers[0].keys)


@pytest.mark.parametrize(
    "use",
    [
        lambda keys: keys.view(-1).sum(),
        lambda keys: keys.mul_(0.5).sum(),
        lambda keys: torch.tensor(keys.is_contiguous()),
    ],
)
def test_a_program_that_needs_eagers_layout_still_replays(use):
    def function(cache, x):
        return use(cache.update(x, x, 0)[0])

    marked, cache, plain = warm(function)
    x = place()
    torch.testing.assert_close(assert_replays(marked, cache, x), function(plain, x))
    assert cache.layers[0].keys.is_contiguous()


WAYS = [{}, {"num_beams": 3}, {"do_sample": True}, {"cache_implementation": "static"}]


@pytest.mark.parametrize("how", WAYS)
def test_a_quantised_model_gives_eagers_tokens(how):
    plain = tiercel.quantize(architectures.transformer("llama", transformers.AutoModelForCausalLM).eval(), 4)
    marked = tiercel.jit(copy.deepcopy(plain))

    def generate(model, batch, length):
        torch.manual_seed(length)
        return model.generate(**architectures.tokens(batch, length), min_new_tokens=8, max_new_tokens=8, **how)

    for sizes in ((1, 5), (2, 9), (2, 7)):
        want = generate(plain, *sizes)
        with counting() as gained:
            assert torch.equal(generate(marked, *sizes), want)
    assert sum(gained.calls.values()) == 8
    assert not gained.host_ops


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("queries", "heads", "shared"), [(1, 6, 2), (5, 6, 2), (1, 4, 1), (2, 4, 1), (1, 18, 1)])
def test_attention_reads_a_shared_cache_where_it_lies(queries, heads, shared, dtype):
    def attend(query, cache):
        return nn.functional.scaled_dot_product_attention(query, cache, cache, enable_gqa=True)

    operands = torch.randn(2, heads, queries, 16, dtype=dtype), torch.randn(2, shared, 500, 16, dtype=dtype)
    marked = settled(attend, *operands)
    with counting() as gained:
        assert relative_error(marked(*operands), attend(*operands)) < 1e-2
    assert gained.calls == {"baseline": 1}
    # Two products and a softmax, and perhaps the queries' and the result's conversions.
    assert int(re.findall(r"kernels: (\d+)", tiercel.explain(marked, *operands))[0]) <= 5


@pytest.mark.parametrize("is_slow", [False, True])
def test_the_first_calls_take_over_only_slow_products(is_slow, monkeypatch):
    monkeypatch.setattr(_slow_products, "_is_slow", lambda dtype: is_slow and dtype == torch.bfloat16)
    monkeypatch.setattr(_slow_products, "on_rows", kernels := mock.Mock(wraps=_slow_products.on_rows))
    layers = nn.Linear(256, 512), transformers.pytorch_utils.Conv1D(256, 512), nn.Linear(256, 4)
    model, x = nn.Sequential(*layers).bfloat16(), torch.randn(2, 40, 256).bfloat16()
    want = model(x)
    tiercel.jit(model)
    for _ in range(2):
        assert relative_error(model(x), want) < 1e-2
    assert kernels.call_count == 4 * is_slow
    assert relative_error(assert_replays(model, x), want) < 1e-2
    with torch.enable_grad():
        assert model(x).requires_grad
    assert kernels.call_count == 4 * is_slow


@pytest.mark.full
def test_the_chat_example():
    command = [sys.executable, EXAMPLES / "chat.py", "--max-new-tokens", "12"]
    done = subprocess.run(command, input="What is the capital of France?\n", capture_output=True, text=True, check=True)
    assert "Paris" in done.stdout
    assert re.search(r"tokens a second: prompt \d+, decoding \d+", done.stdout)
