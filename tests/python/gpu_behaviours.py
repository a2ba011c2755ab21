"""What Tiercel must do with a GPU's tensors. `./dev gpu-check` runs these on a GPU, and the tests on the stand-in.

Each makes its tensors on the default device, and needs nothing but PyTorch.
"""

import contextlib
import copy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tiercel
from compare import assert_near, assert_same, counting, gradients
from fuzz_exact import fault_of
from fuzz_programs import random_program

BEHAVIOURS = []
# Under the second, no op runs in PyTorch: the first call waits for NVRTC, and Tiercel calls the libraries itself.
BOTH_WAYS = ({}, {"fallback": False})


def behaviour(fn):
    BEHAVIOURS.append(fn)
    return fn


def settled(fn, *arguments, options=None, dynamic=False, hosted=(), **comparison):
    """Compares each call with eager, on the way to the cuda tier and on it. Gives the compiled function."""
    torch._dynamo.reset()
    compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=dynamic, options=options)
    for args in arguments:
        for _ in range(3):
            tiercel.wait()
            with counting() as gained:
                assert_same(compiled, fn, args, **comparison)
        assert gained.calls == {"cuda": 1}, gained.calls
        in_pytorch = {op.split(".")[1] for op in gained.host_ops}
        assert hosted is None or in_pytorch == set(() if options == BOTH_WAYS[1] else hosted), in_pytorch
    return compiled


def fuzzed_programs_agree(seeds, device):
    """With eager on the CPU."""
    with tempfile.TemporaryDirectory() as folder, counting() as gained:
        faults = {seed: fault_of(random_program(seed), Path(folder, "f.tir"), "optimized", device) for seed in seeds}
    assert not any(faults.values()), "\n".join(f"seed {seed}: {fault}" for seed, fault in faults.items() if fault)
    assert gained.calls["cuda"] > 2 * len(seeds)


def error_of(fn, *args):
    try:
        fn(*args)
    except Exception as error:
        return error
    return None


@contextlib.contextmanager
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def whole(*sizes, dtype=torch.float32):
    """Their sums and products are exact in any order."""
    return torch.randint(-3, 4, sizes).to(dtype)


@behaviour
def the_first_call_runs_pytorchs_kernels_and_a_hot_graph_tiercels():
    compiled, x, tiers = torch.compile(lambda x: (x * 3 + 1).relu(), backend="tiercel"), whole(100), []
    for _ in range(3):
        tiercel.wait()
        with counting() as gained:
            assert torch.equal(compiled(x), (x * 3 + 1).relu())
        tiers += [*gained.calls, *gained.host_ops]
    assert tiers[::2] == ["interpreter", "cuda"]


@behaviour
def sizes_are_arguments():
    def fn(x, gain):
        return F.layer_norm(x.exp(), x.shape[1:], gain).softmax(1), x.sum(0), x.cumsum(1)

    sizes = [(5, 37), (3, 1500), (64, 8), (2, 13000)]
    settled(fn, *((whole(*each), whole(each[1])) for each in sizes), dynamic=True, rtol=1e-4, atol=1e-5)


@behaviour
def writes_land_whether_or_not_inputs_overlap():
    def fn(a, b):
        before = b * 1
        a[1:].add_(10)
        return before, b * 2, b[1:], a

    pool = whole(20)
    for options in BOTH_WAYS:
        settled(fn, (whole(8), whole(8)), (pool[:8], pool[3:11]), (pool[:8], pool[:8]), options=options, exact=True)


@behaviour
def outputs_belong_to_the_caller():
    def fn(x):
        for dim in (0, 1, 0, 1, 0):
            x = x + x.amax(dim, keepdim=True).flip(1 - dim)
        return x, torch.ones(3)

    x = whole(40, 300)
    compiled, kept = settled(fn, (x,), exact=True), []
    for call in range(12):
        x.add_(1)
        results = compiled(x)
        kept += [(results, fn(x))] * (call % 4 == 0)
        torch.testing.assert_close(results, fn(x), rtol=0, atol=0)
        del results
    torch.testing.assert_close(*zip(*kept, strict=True), rtol=0, atol=0)


@behaviour
def a_transformer_layer():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm, self.mix = nn.Embedding(50, 32), nn.LayerNorm(32), nn.Linear(32, 96)

        def forward(self, ids):
            x = self.table(ids)
            heads = self.mix(self.norm(x)).view(*ids.shape, 3, 4, 8).permute(2, 0, 3, 1, 4)
            return F.gelu(x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))

    hosted = ("linear", "scaled_dot_product_attention")
    for options in BOTH_WAYS:
        settled(Layer(), (torch.randint(50, (2, 19)),), options=options, hosted=hosted, rtol=1e-4, atol=1e-4)


@behaviour
def a_convolutional_network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 2, 1, groups=8)]
    model = nn.Sequential(*layers, nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(1)).eval()
    for options in BOTH_WAYS:
        settled(model, (torch.randn(2, 3, 20, 20),), options=options, hosted=("conv2d",), rtol=1e-4, atol=1e-4)


@behaviour
def the_libraries_take_each_float():
    def fn(x, w):
        return x @ w.mT, x.transpose(0, 1)[::2] @ w[0].T, F.conv1d(x, w, stride=2, padding=3)

    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        settled(fn, (whole(3, 4, 7, dtype=dtype), whole(3, 4, 7, dtype=dtype)), options=BOTH_WAYS[1], atol=1e-3, rtol=0)


@behaviour
def data_decides():
    def fn(x):
        ordered = x.sort(descending=True, stable=True)[1]
        return ordered * 2, x[x > 0] + 1, torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    hosted = ("sort", "index", "truth")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for options in BOTH_WAYS:
            settled(fn, (whole(300) + 1,), (whole(300) - 1,), options=options, hosted=hosted)


@behaviour
def a_bad_index_raises_and_leaves_the_gpu_usable():
    table, good = whole(9, 4), torch.tensor([1, 8])
    compiled = settled(lambda table, ids: table[ids] * 2, (table, good), exact=True)
    error = error_of(compiled, table, good + 1)
    assert isinstance(error, IndexError)
    assert "index 9 is out of range" in str(error)
    assert torch.equal(compiled(table, good), table[good] * 2)


@behaviour
def gradients_and_random_draws():
    layers = [nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.GELU(), nn.Flatten(), nn.Linear(30, 8), nn.LayerNorm(8)]
    for options, model in zip(BOTH_WAYS, (nn.Sequential(*layers, nn.Dropout()), nn.Sequential(*layers)), strict=True):
        # A bias before a batch norm has no gradient but rounding's.
        model[0].bias.requires_grad_(False)
        args, twin = (torch.randn(5, 4, 7),), copy.deepcopy(model)
        compiled = torch.compile(model, backend="tiercel", fullgraph=True, options=options)
        for _ in range(3):
            tiercel.wait()
            with counting() as gained:
                assert_near(gradients(compiled, model, args), gradients(twin, twin, args), 1e-4)
            assert_near(list(model.buffers()), list(twin.buffers()), 1e-5)
        assert gained.calls == {"cuda": 2}


@behaviour
def a_view_after_contiguous_holds_for_any_of_attentions_kernels():
    def fn(q):
        return F.scaled_dot_product_attention(q, q, q).transpose(1, 2).contiguous().view(2, 8, 48) * 2

    q = torch.randn(2, 8, 3, 16).transpose(1, 2)
    compiled = settled(fn, (q,), hosted=("scaled_dot_product_attention",))
    with sdpa_kernel(SDPBackend.MATH):
        for _ in range(4):
            tiercel.wait()
            assert_same(compiled, fn, (q,))


@behaviour
def deterministic_algorithms_keep_pytorchs_scatters():
    def fn(x, places):
        return torch.zeros(3).index_add(0, places, x * 2)

    x, places = torch.randn(5000), torch.randint(3, (5000,))
    leaning, alone = (torch.compile(fn, backend="tiercel", options=options) for options in BOTH_WAYS)
    with deterministic_algorithms(), counting() as gained:
        assert all(torch.equal(leaning(x, places), fn(x, places)) for _ in range(4))
        assert "no deterministic form" in str(error_of(alone, x, places))
    assert gained.calls["interpreter"] >= 4


@behaviour
def overridden_ops():
    x, out = whole(50), torch.empty(50)
    want = x.clamp(-1, 2)
    with tiercel.override_ops(["clamp"]), counting() as gained:
        got = x.clamp(-1, 2), torch.clamp(x, -1, 2, out=out), x.clamp_(-1, 2)
    assert all(torch.equal(each, want) for each in got)
    assert (gained.calls, gained.host_ops) == ({"cuda": 3}, {})


@behaviour
def threads_share_a_function_while_it_is_promoted():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "f.tir")).write_text("def f(x: float32[n, 9]):\n    return (x * 7).sum(1) + x.amax()\n")
        functions = [tiercel.load(path, options) for options in BOTH_WAYS]

    def agrees(x):
        return all(torch.equal(f(x), (x * 7).sum(1) + x.amax()) for f in functions for _ in range(5))

    with ThreadPoolExecutor(4) as pool, counting() as gained:
        for _ in range(2):
            assert all(pool.map(agrees, [whole(rows, 9) for rows in range(2, 10)]))
            tiercel.wait()
    assert gained.calls["cuda"] >= 120
