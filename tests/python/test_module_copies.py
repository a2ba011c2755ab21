"""Copies of a module after `Module.compile`, which must run their own weights."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

from compare import counting


class OwnState(nn.Linear):
    """As Lightning's modules are."""

    def __getstate__(self):
        return dict(self.__dict__)


def pickled(module):
    return pickle.loads(pickle.dumps(module))


@pytest.mark.parametrize(
    ("make", "duplicate"),
    [
        (lambda: OwnState(4, 4), copy.deepcopy),
        (lambda: OwnState(4, 4), pickled),
        (lambda: nn.utils.parametrizations.weight_norm(OwnState(4, 4)), copy.deepcopy),
        (lambda: nn.RNN(4, 4), copy.deepcopy),
        (lambda: nn.RNN(4, 4), pickled),
    ],
)
def test_a_copy_runs_its_own_weights(make, duplicate):
    model, x = make(), torch.ones(3, 4)
    eager = duplicate(model)
    model.compile(backend="tiercel")
    twin = duplicate(model)
    with torch.no_grad():
        torch.testing.assert_close(model(x), eager(x))
        for weight in (*twin.parameters(), *eager.parameters()):
            weight.add_(1)
        torch.testing.assert_close(twin(x), eager(x), rtol=0, atol=0)


def test_a_shallow_copy_has_its_own_mode():
    model, x = nn.RNN(4, 4, 2, dropout=0.9), torch.ones(3, 4)
    model.compile(backend="tiercel")
    twin = copy.copy(model).eval()
    torch.testing.assert_close(twin(x), twin.forward(x), rtol=0, atol=0)


def test_a_saved_module_loads_with_only_its_own_class_allowed(tmp_path):
    model = OwnState(4, 4)
    model.compile(backend="tiercel")
    torch.save(model, tmp_path / "model.pt")
    with torch.serialization.safe_globals([OwnState]):
        assert torch.equal(torch.load(tmp_path / "model.pt").weight, model.weight)


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_compiled_module_is_still_part_of_its_parents_graph(has_hook):
    class Scaled(nn.Module):
        def forward(self, x):
            return x.sin() * 2

    model, x = nn.Sequential(Scaled(), nn.ReLU()), torch.arange(4.0)
    if has_hook:
        model[0].register_forward_hook(lambda module, args, y: y + 1)
    want = model(x)
    model[0].compile(backend="tiercel")
    torch.testing.assert_close(model(x), want)
    with counting() as gained:
        torch.testing.assert_close(torch.compile(model, backend="tiercel", fullgraph=True)(x), want)
    assert gained.calls == {"interpreter": 1}


@pytest.mark.full
def test_the_call_that_first_names_the_backend_is_covered():
    script = """
import copy, torch
model = torch.nn.RNN(4, 4)
model.compile(backend="tiercel")
print(copy.deepcopy(model)._compiled_call_impl)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None\n"
