"""Version counters go up where eager's do and nowhere else, so that a backward raises only where eager's would."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compare import assert_same, check, counting


def through_data(w, x):
    w.data.clamp_(-0.1, 0.1)
    w.data.t()[0].add_(x[0])
    torch._foreach_mul_([w.data], 3)
    return w * x


def through_both(w, x):
    w.data.add_(1)
    x.data.add_(1)
    w.detach().mul_(2)
    return w * x


def by_item(w, x):
    w.data[1] = x[0]
    return w * x


def by_operator(w, x):
    w.data -= x
    return w * x


def by_assignment(w, x):
    w.data = x * 2
    return w * x


def of_a_saved_result(w, x):
    y = (w * x).sigmoid()
    y.data.round_()
    return y * w


def after_its_use(w, x):
    y = w * x * w
    w.data.add_(1)
    return y


def test_a_write_through_data_is_native_and_uncounted():
    check(through_data, torch.randn(3, 3), torch.randn(3, 3))


@pytest.mark.filterwarnings("ignore:Tiercel.*by_operator.*Encountered a set_")  # It assigns to `.data`.
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "fn", [through_data, through_both, by_item, by_operator, by_assignment, of_a_saved_result, after_its_use]
)
def test_writes_through_data(fn, trains):
    def history(function):
        torch.manual_seed(0)
        w, x, seen = nn.Parameter(torch.randn(3, 3)), torch.randn(3, 3), []
        for _ in range(2):
            versions = w._version, x._version
            with torch.set_grad_enabled(trains):
                y = function(w, x)
            seen += [y, w.clone(), w._version > versions[0], x._version > versions[1]]
            seen += torch.autograd.grad(y, w, x) if trains else ()
        return seen

    assert_close(history(torch.compile(fn, backend="tiercel")), history(fn))


def test_a_region_writes_through_data():
    clip = torch.compiler.nested_compile_region(lambda w: w.data.clamp_(0, 1) + 1)
    fn = lambda v, w: clip(v) + clip(w)  # noqa: E731
    assert_same(torch.compile(fn, backend="tiercel"), fn, (torch.randn(4), torch.randn(4)))


def test_returned_data_has_a_counter_of_its_own():
    w = torch.randn(4)
    hidden, shared = torch.compile(lambda w: (w.data[1:], w.detach()), backend="tiercel")(w)
    hidden.zero_()
    assert (w._version, w[1:].any()) == (0, False)
    shared.zero_()
    assert w._version == 1


def test_a_counted_write_to_another_view_is_not_hidden():
    x = torch.zeros(4)
    torch.compile(lambda a, b: (a.data.add_(1), b.add_(2))[1], backend="tiercel")(x[:2], x[2:])
    assert (x.tolist(), x._version > 0) == ([1, 1, 2, 2], True)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)])
def test_statistics_leave_an_earlier_backward_whole(norm):
    def history(model, second):
        with torch.enable_grad():
            loss = model(x).square().sum() + second(x * 2).sin().sum() + second(x * 3).cos().sum()
        with torch.no_grad():
            second(x)
        return torch.autograd.grad(loss, model[0].weight), model.state_dict(), [b._version > 0 for b in model.buffers()]

    ours, x = nn.Sequential(nn.Linear(5, 5), norm), torch.randn(8, 4, 5)
    theirs = copy.deepcopy(ours)
    with counting() as gained:
        assert_close(
            history(ours, torch.compile(ours, backend="tiercel")), history(theirs, theirs), atol=1e-4, rtol=1e-4
        )
    assert (sum(gained.calls.values()), gained.host_ops) == (5, {})


def waves(w, x):
    return (x + w).sin().sum() + (w.t() * x).exp().sum()


in_a_region = torch.compiler.nested_compile_region(waves)


@pytest.mark.parametrize("fn", [waves, lambda w, x: in_a_region(w, x) + in_a_region(w, x * 2)])
def test_a_weight_that_is_clipped_between_forward_and_backward(fn):
    """Eager saves what it computed from the weight, so the backward must not compute that again."""

    def gradients(function):
        w, x = nn.Parameter(torch.linspace(-2, 2, 6)), torch.ones(6, requires_grad=True)
        with torch.enable_grad():
            loss = function(w, x)
        w.data.clamp_(-0.5, 0.5)
        return torch.autograd.grad(loss, (w, x))

    assert_close(gradients(torch.compile(fn, backend="tiercel")), gradients(fn))


def test_what_eager_does_not_save_may_be_overwritten():
    def fn(x):
        y = x[:, None] - x * 3
        return y.t(), (y + 1).sin().sum(0)

    def gradient(function):
        x = torch.linspace(0, 1, 5, requires_grad=True)
        with torch.enable_grad():
            h = x * 2
            y, z = function(h)
            h += z
            y *= 2
            return torch.autograd.grad(h.sum() + y.sum(), x)

    assert_close(gradient(torch.compile(fn, backend="tiercel")), gradient(fn))


def test_a_broadcast_is_still_computed_again():
    x, saved = torch.randn(50, requires_grad=True), []
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        torch.compile(lambda x: (x[:, None] - x).sin().sum(), backend="tiercel")(x)
    assert {each.numel() for each in saved} == {50}
