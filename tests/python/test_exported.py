"""Programs from torch.export.save, against the modules that they came from."""

import collections
import copy
import dataclasses
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils._pytree import _register_namedtuple, tree_leaves, tree_structure

import tiercel
from compare import counting
from exporting import command, rewritten, save

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(params=[False, True], ids=["default", "decomposed"])
def export(request, tmp_path):
    def saved(model, *args, **settings):
        path = save(
            tmp_path / "model.pt2", copy.deepcopy(model), *copy.deepcopy(args), decomposed=request.param, **settings
        )
        return tiercel.load(path, {"tier": "baseline", "fallback": False})

    return saved


def assert_follows(loaded, model, *args, tolerance=CLOSE, **kwargs):
    with counting() as gained:
        for _ in range(3):
            ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
            got, want = loaded(*ours[0], **ours[1]), model(*theirs[0], **theirs[1])
            torch.testing.assert_close(tree_leaves((got, ours)), tree_leaves((want, theirs)), **tolerance)
    assert gained.calls.get("baseline", 0) >= 2


def test_a_network_at_every_size_of_its_range(export):
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    net[1].running_var.uniform_(0.5, 2)
    loaded = export(net, torch.randn(2, 3, 9, 9), dynamic=({0: Dim("batch", max=8), 2: Dim("rows", min=5, max=40)},))
    for sizes in [(2, 3, 9, 9), (1, 3, 5, 9), (8, 3, 40, 9)]:
        assert_follows(loaded, net, torch.randn(sizes))
    assert_follows(loaded, net, torch.randn(3, 3, 7, 9).to(memory_format=torch.channels_last))


Pair = collections.namedtuple("Pair", "left right")
_register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Scored:
    score: torch.Tensor
    label: torch.Tensor | None = None


torch.export.register_dataclass(Scored, serialized_type_name="tests.Scored")


def test_inputs_and_results_nest(export):
    def fn(batch, pair, scored, count, *, scale, negate):
        total = batch["ids"][0] + batch[7] * pair.left + pair.right + scored.score
        return {
            "sum": [total * scale, None, count + 1],
            "best": total.max(0),
            "in": Scored(-total if negate else total),
        }

    def arguments(count):
        x = torch.randn(5, 3)
        return ({"ids": [x[0]], 7: x[1]}, Pair(x[2], 2), Scored(x[3]), count), {"negate": True, "scale": x[4]}

    dynamic = {"batch": {"ids": [None], 7: None}, "pair": Pair(None, None), "scored": [None], "count": Dim.DYNAMIC}
    args, kwargs = arguments(4)
    loaded = export(fn, *args, dynamic=dynamic | {"scale": None, "negate": None}, **kwargs)
    args, kwargs = arguments(9)
    assert_follows(loaded, fn, *args, **kwargs)
    want = fn(*args, **kwargs)
    assert tree_structure(loaded(*args, **kwargs)) == tree_structure(want)
    by_name = loaded(
        collections.OrderedDict(reversed(args[0].items())), count=9, scored=args[2], pair=args[1], scale=kwargs["scale"]
    )
    torch.testing.assert_close(by_name["sum"], want["sum"])


def test_tied_weights_are_one_tensor(export):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
            self.head.weight = self.embed.weight
            self.register_buffer("shift", torch.randn(30)[7:18], persistent=False)
            self.register_buffer("nothing", torch.empty(0))
            self.table = torch.randn(3, 11).T

        def forward(self, ids):
            logits = self.head(self.embed(ids)) + self.shift + self.table[:, 1] + self.nothing.sum()
            return logits * torch.tensor([2.0]), self.embed.weight.detach(), self.head.weight.detach()

    model, ids = Tied(), torch.randint(11, (2, 5))
    loaded = export(model, ids)
    assert_follows(loaded, model, ids)
    assert loaded(ids)[1].data_ptr() == loaded(ids)[2].data_ptr()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("cache", torch.zeros(3, 4))

    def forward(self, x, step):
        self.cache[1].add_(x.mul_(2).sum(0))
        if_positive = torch.cond(step.add_(1) > 0, torch.sin, torch.cos, (x,))
        return x, self.norm(if_positive) @ self.cache.exp().T + self.norm.running_mean.sum()


def test_buffers_and_inputs_are_mutated_and_the_file_is_not(export, tmp_path):
    model, x, step = Stateful(), torch.randn(5, 4) / 9, torch.tensor(0)
    loaded = export(model, x, step)
    before = (tmp_path / "model.pt2").read_bytes()
    assert_follows(loaded, model, x, step)
    assert loaded(x, step)[0] is x
    assert (tmp_path / "model.pt2").read_bytes() == before
    assert_follows(tiercel.load(tmp_path / "model.pt2"), Stateful(), x, step)


def test_a_decomposed_program_refuses_inputs_that_it_would_get_wrong(tmp_path):
    def fn(x, y):
        return x.add_(1) * y

    x = torch.ones(3)
    assert tiercel.load(save(tmp_path / "a.pt2", fn, torch.ones(3), torch.ones(3)))(x, x).tolist() == [4, 4, 4]
    with pytest.raises(ValueError, match="x is written to and shares memory with y"):
        tiercel.load(save(tmp_path / "b.pt2", fn, torch.ones(3), torch.ones(3), decomposed=True))(x, x)


def test_inputs_with_other_strides(export):
    def fn(x):
        return x.contiguous().view(-1) + 1, (x * 2).diagonal(1) + 0, (x * 3).unfold(1, 2, 1) + 0

    assert_follows(export(fn, torch.randn(4, 5)), fn, torch.randn(5, 4).T)


def test_branches_loops_and_sizes_from_data(export):
    def fn(x, limit):
        with torch.no_grad():
            y = torch.cond(x.sum() > 0, lambda a: (a + 1, a * 2), lambda a: (a - 1, a * 3), (x,))
        turns, z = while_loop(lambda i, _: i < limit, lambda i, a: (i + 1, a * 1.5), (torch.tensor(0), y[0]))
        return turns, z, x[x > 0].sum() + y[1] * limit.item(), x.nonzero().shape[0]

    loaded = export(fn, torch.randn(3, 4), torch.tensor(2))
    for sign, limit in ((1, 3), (-1, 0)):
        assert_follows(loaded, fn, sign * torch.rand(3, 4), torch.tensor(limit))


def test_map_and_scan(export):
    def fn(xs, w):
        last, sums = scan(lambda total, x: (total + x * w, total.sin()), torch.zeros(3), xs)
        return last, sums, map_rows(lambda x, v: x.cos() * v, xs, w)

    def eager(xs, w):
        totals = torch.cat([torch.zeros(1, 3), (xs * w).cumsum(0)])
        return totals[-1], totals[:-1].sin(), xs.cos() * w

    assert_follows(export(fn, torch.randn(4, 3), torch.randn(3)), eager, torch.randn(4, 3), torch.randn(3))


def test_regions(export):
    block = torch.compiler.nested_compile_region(lambda x: x.sin() + 1)

    class Repeated(nn.Module):
        def forward(self, x):
            return block(block(x) * 2)

    assert_follows(export(Repeated(), torch.randn(4), strict=True), Repeated(), torch.randn(4))


def test_autocast(export):
    def fn(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.linear(x, w).relu()
            with torch.autocast("cpu", enabled=False):
                exact = x @ w
            return y, y + x, F.mse_loss(y, y * 2), torch.cat([y, x]), exact

    args = torch.randint(4, (3, 8)).float() / 3, torch.randint(4, (8, 8)).float() / 3
    assert_follows(export(fn, *args), fn, *args, tolerance={})


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(4, 6, bias=False, proj_size=3),
        lambda: nn.GRU(4, 5, 2, bidirectional=True),
        lambda: nn.RNN(4, 5, nonlinearity="relu"),
        lambda: nn.RNN(4, 5),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(4, 5), nn.RNNCell(5, 3), nn.LSTMCell(3, 2)),
        lambda: nn.Sequential(
            nn.ConvTranspose1d(3, 2, 3, 2), nn.InstanceNorm1d(2), nn.SELU(inplace=True), nn.RMSNorm(9)
        ),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 2, 2, padding="same", padding_mode="circular")),
    ],
)
def test_layers_that_a_default_export_keeps_whole(make, tmp_path):
    layer, x = make().eval(), torch.randn(2, 3, 4)
    assert_follows(tiercel.load(save(tmp_path / "layer.pt2", layer, x), {"fallback": False}), layer, x)


def test_other_names_for_ops(tmp_path):
    def fn(x, y):
        logic = x.greater(y), x.less_equal(0), x.not_equal(y), *torch.where(x > 0), x.min(y), x.clip(y, y + 1)
        shapes = x.swapaxes(0, 1), x.moveaxis(0, 1), torch.concat([x, y]), x.mT, x.split([1, 3], 1)[1]
        arithmetic = x.divide(y, rounding_mode="floor"), x.multiply(2).subtract_(y).square_(), x.arctan().negative()
        return logic, shapes, arithmetic, torch.special.expit(x), x.absolute().fix()

    args = torch.randn(3, 4), torch.randn(3, 4)
    assert_follows(tiercel.load(save(tmp_path / "f.pt2", fn, *args), {"fallback": False}), fn, *args)


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_attention_that_was_decomposed_on_a_gpu(kernel, tmp_path):
    def fn(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.3) + 1

    def as_on_a_gpu(model):
        (node,) = (node for node in model["graph_module"]["graph"]["nodes"] if "attention" in node["target"])
        op = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention").default
        given = {each["name"]: each for each in node["inputs"]}
        given["attn_bias"] = given.pop("attn_mask") | {"name": "attn_bias"}
        given["compute_log_sumexp"] = {"name": "compute_log_sumexp", "arg": {"as_bool": False}, "kind": 1}
        node["target"] = f"torch.ops.{op}"
        node["inputs"] = [given[each.name] for each in op._schema.arguments if each.name in given]
        node["outputs"] += [{"as_tensor": {"name": f"unused_{i}"}} for i in range(1, len(op._schema.returns))]

    args = torch.randn(2, 2, 3, 5, 8).unbind()
    path = rewritten(save(tmp_path / "f.pt2", fn, *args), {"models/model.json": as_on_a_gpu})
    assert_follows(tiercel.load(path, {"fallback": False}), fn, *args)


@pytest.fixture
def linear(tmp_path):
    layer = nn.Linear(4, 3)
    return layer, save(tmp_path / "linear.pt2", layer, torch.randn(2, 4), dynamic=({0: Dim("batch")},))


def test_arrays_give_arrays(linear):
    layer, path = linear
    x = np.asfortranarray(np.random.default_rng(0).normal(size=(5, 4)).astype(">f4"))
    got = tiercel.load(path)(x)
    assert isinstance(got, np.ndarray)
    np.testing.assert_allclose(got, layer(torch.tensor(x.astype("f4"))), **CLOSE)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again_with_no_sample_inputs(linear, compression):
    layer, path = linear
    assert_follows(tiercel.load(rewritten(path, {"model.pt": b"no pickle"}, compression)), layer, torch.randn(2, 4))


def test_many_threads_call_one_model(linear):
    layer, path = linear
    loaded, batches = tiercel.load(path), [torch.randn(k % 7 + 1, 4) for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(loaded, batches)), [layer(x) for x in batches])


def test_weights_are_frozen_unless_that_is_turned_off(tmp_path):
    net, x = nn.Sequential(nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8)).eval(), torch.randn(1, 4, 9, 9)
    path = save(tmp_path / "net.pt2", net, x)
    assert "sqrt" not in command("dump", path, "--stage=loops").stdout
    assert "sqrt" in command("dump", path, "--stage=loops", "--no-freeze").stdout
    assert_follows(tiercel.load(path, {"freeze": False}), net, x)
