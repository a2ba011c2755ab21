"""What Tiercel cannot translate costs one op, and the rest of the graph is compiled."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops.map import map as map_rows
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from compare import assert_near, assert_same, check, check_gradients, counting, gradients


def energy(x):
    return (x.sin() * x).sum()


def dual(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x * 2).sin()).tangent


def pulled_back(x):
    y, pull = torch.func.vjp(torch.sin, x)
    return pull(y * 2)[0]


def writes_inside(x):
    torch.vmap(lambda row: row.mul_(2))(x)
    return x


PARTS = {
    "vmap": lambda x: torch.vmap(torch.dot)(x, x + 1),
    "vmap that writes": writes_inside,
    "vmap that draws": lambda x: torch.vmap(lambda row: row + torch.rand(()), randomness="different")(x),
    "grad": torch.func.grad(energy),
    "vmap of grad": torch.vmap(torch.func.grad(energy)),
    "jvp": lambda x: torch.func.jvp(torch.sin, (x,), (x * 2,))[1],
    "vjp": pulled_back,
    "jacrev": lambda x: torch.func.jacrev(torch.sin)(x[0]),
    "hessian": lambda x: torch.func.hessian(energy)(x[0]),
    "dual": dual,
    "associative_scan": lambda x: associative_scan(torch.add, x, dim=0, combine_mode="generic"),
    "scan": lambda x: scan(lambda total, row: (total + row, total * row), x[0].clone(), x)[1],
    "map": lambda x: map_rows(lambda row, first: row * first, x, x[0].clone()),
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("error:Tiercel")
def test_the_ops_around_it_are_compiled(part, dynamic):
    def fn(x):
        return part(x.tanh() * 2).cos() + 1

    compiled = torch.compile(fn, backend="tiercel", fullgraph=True, dynamic=dynamic)
    for _ in range(2):
        with counting() as gained:
            assert_same(compiled, fn, (torch.randn(4, 3),))
    assert gained.calls == {"baseline": 1}
    assert gained.host_ops
    assert all(op.startswith("part.") for op in gained.host_ops)


@pytest.mark.parametrize("name", ["vmap", "associative_scan", "scan"])
@pytest.mark.filterwarnings("error:Tiercel")
def test_in_training(name):
    def fn(x):
        return PARTS[name](x.tanh() * 2).cos() + 1

    compiled, args = torch.compile(fn, backend="tiercel", fullgraph=True), (torch.randn(4, 3, requires_grad=True),)
    for _ in range(2):
        with counting() as gained:
            got = gradients(compiled, fn, args)
        assert_near(got, gradients(fn, fn, args), 1e-5)
    assert gained.calls == {"baseline": 2}


def test_a_part_runs_under_the_graphs_autocast():
    def fn(x):
        with torch.autocast("cpu"):
            y = torch.vmap(torch.mm)(x, x)
        return y + 1, torch.vmap(torch.mm)(x, x) + 1

    check(fn, torch.randn(2, 3, 3), hosted=["part.vmap"])


def test_a_size_that_tiercel_cannot_compute():
    check(lambda x: x[: round(x.shape[0] / 3)] * 2, torch.randn(11), hosted=["part.RoundToInt"], dynamic=True)


@pytest.mark.parametrize("backends", [[SDPBackend.MATH], [SDPBackend.FLASH_ATTENTION]])
def test_a_choice_of_attention_kernel(backends):
    def fn(q):
        with sdpa_kernel(backends):
            inside = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return inside, F.scaled_dot_product_attention(q, q, q)

    q = torch.randn(2, 5, 3, 8).transpose(1, 2)
    check(fn, q)
    check_gradients(fn, q.requires_grad_())
    assert torch.backends.cuda.flash_sdp_enabled()
    assert torch.backends.cuda.math_sdp_enabled()
