"""options={"freeze": True}"""

import gc
import weakref

import pytest
import torch
from torch import nn

from compare import counting

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def frozen(model):
    return torch.compile(model, backend="tiercel", options={"freeze": True, "tier": "baseline"})


def assert_follows(compiled, model, x, **tolerance):
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(compiled(x), model(x), **tolerance or CLOSE)
    assert gained.calls["baseline"] >= 2
    assert not gained.host_ops
    return gained


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 8, 3, groups=2), nn.BatchNorm2d(8).eval()
        self.table = nn.Parameter(torch.randn(36, 20))
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.norm(self.conv(x)).relu().flatten(2) @ self.table


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.norm.running_var.add_(1),
        lambda net: net.table[3].zero_(),
        lambda net: net.load_state_dict(Net().state_dict()),
        lambda net: net.load_state_dict(Net().state_dict(), assign=True),
        lambda net: setattr(net.table, "data", torch.randn(36, 20)),
    ],
)
def test_a_changed_weight_fails_a_guard_and_is_packed_again(change):
    net, x = Net(), torch.randn(2, 4, 8, 8)
    compiled = frozen(net)
    assert assert_follows(compiled, net, x).guard_failures == 0
    change(net)
    assert assert_follows(compiled, net, x).guard_failures == 1


@pytest.mark.parametrize("weight", [lambda net: net.norm.running_var, lambda net: net.table])
def test_a_write_that_no_version_counts_is_the_users_broken_promise(weight):
    net, x = Net(), torch.randn(2, 4, 8, 8)
    compiled = frozen(net)
    before = [compiled(x) for _ in range(2)][1]
    weight(net).data.zero_()
    assert torch.equal(compiled(x), before)


def test_modules_that_share_a_graph_keep_their_own_weights_and_can_be_freed():
    nets, x, compiled = [Net(), Net()], torch.randn(2, 4, 8, 8), frozen(lambda net, x: net(x))
    with counting() as gained:
        for k in range(8):
            torch.testing.assert_close(compiled(nets[k % 2], x), nets[k % 2](x), **CLOSE)
    assert (gained.variants_compiled, gained.guard_failures) == (1, 0)
    second = weakref.ref(nets.pop().table)
    gc.collect()
    assert second() is None


class Then(nn.Module):
    def __init__(self, layer, after, other):
        super().__init__()
        self.layer, self.after = layer, after
        self.register_buffer("other", other)

    def forward(self, x):
        return self.after(self.layer(x), self.other)


AFTER = [
    lambda y, c: (y.sub(c, alpha=3) * c + 1) / (c.abs() + 1),
    lambda y, c: c - y * c,
    lambda y, c: (y * c).relu() + y,
    lambda y, c: (y * c, y),
    lambda y, c: (y * 2).transpose(-1, 1) * c,
]


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("kind", ["convolution", "linear"])
def test_weights_that_follow_a_layer(kind, after):
    others = [torch.randn(sizes) for sizes in ((), (6,), (6, 1), (6, 1, 1), (1, 6, 6, 6))]
    for other in [*others, torch.randn(6).double(), torch.randint(1, 5, (6, 1, 1))]:
        torch._dynamo.reset()
        model = Then(
            nn.Conv2d(6, 6, 3, padding=1, groups=3) if kind == "convolution" else nn.Linear(6, 6), after, other
        )
        assert_follows(frozen(model), model, torch.randn(1, 6, 6, 6))


EXTREMES = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 3e38, 1e-38, 1e-44, 1e25, -1e-25, 1.0, 2.0])


@pytest.mark.parametrize("kind", ["convolution", "linear"])
def test_infinities_and_nan_are_where_eager_has_them(kind):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(
                nn.Conv1d(5, 12, 1) if kind == "convolution" else nn.Linear(5, 12) for _ in range(5)
            )
            self.norm = nn.BatchNorm1d(12, eps=1e-46).eval()
            self.norm.running_var[::2] = 0
            self.norm.running_mean.normal_()
            self.scale = nn.Buffer(EXTREMES[:, None] if kind == "convolution" else EXTREMES)

        def forward(self, x):
            a, b, c, d, e = (layer(x) for layer in self.layers)
            return (
                a / self.scale,
                b * self.scale,
                c * self.scale * self.scale / self.scale,
                (d + self.scale) * 0,
                self.norm(e),
            )

    model = Scaled()
    compiled = frozen(model)
    for size in (1, 1e-20, 1e20):
        x = torch.randn((2, 5, 9) if kind == "convolution" else (9, 5)) * size
        assert_follows(compiled, model, x, rtol=1e-3, atol=1e-42, equal_nan=True)


def test_a_scale_is_not_folded_across_a_rounding():
    layer = nn.Conv2d(2, 3, 1, bias=False, dtype=torch.bfloat16)
    layer.weight.copy_(torch.tensor([1.0078125, -1]).view(2, 1, 1))
    model = Then(layer, torch.mul, torch.tensor([1.3, 0.7, 3.3]).bfloat16().view(3, 1, 1))
    assert_follows(frozen(model), model, torch.full((1, 2, 4, 4), 384).bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_of_weights_alone(dtype):
    model = Then(
        nn.Identity(), lambda x, w: x + (w @ w.t()).relu() + w[:1] @ w.t(), torch.randint(-2, 3, (30, 20)).to(dtype)
    )
    assert_follows(frozen(model), model, torch.ones(30, dtype=dtype), rtol=0, atol=0)


def test_a_wide_convolution_of_weights_alone_and_of_an_input():
    model = Then(nn.Conv2d(48, 48, 3, padding=1), None, torch.randn(1, 48, 16, 16))
    model.forward = lambda x: model.layer(x) + model.layer(model.other).tanh()
    assert_follows(frozen(model), model, torch.randn(1, 48, 16, 16))


def test_a_buffer_that_the_graph_writes_is_not_frozen():
    model = Then(nn.Identity(), lambda x, total: total.add_(x).exp().log().sum() + x, torch.zeros(3))
    compiled = frozen(model)
    assert [round(compiled(torch.ones(3))[0].item()) for _ in range(4)] == [4, 7, 10, 13]


def test_a_frozen_index_is_still_checked():
    model = Then(nn.Embedding(4, 3), None, torch.tensor([1, 2]))
    model.forward = lambda x: model.layer(model.other).softmax(1) + x
    compiled = frozen(model)
    assert_follows(compiled, model, torch.ones(3))
    model.other[0] = 1 << 40
    with pytest.raises(IndexError):
        compiled(torch.ones(3))


@pytest.mark.parametrize("width", [16, 640])
def test_weights_that_meet_a_folded_constant(width):
    class Masked(nn.Linear):
        def forward(self, x):
            return x @ (self.weight * torch.arange(float(width)).sin().cumsum(0))

    model = Masked(width, width)
    assert_follows(frozen(model), model, torch.randn(8, width))
