"""`guard_failures` counts the calls that no variant fitted."""

import pytest
import torch
from torch import nn

import tiercel
from compare import counting


def test_a_call_counts_once_however_many_segments_it_has_and_though_it_raises(tmp_path):
    (path := tmp_path / "f.tir").write_text(
        "def f(x):\n" + "    x = x.sin() * x.sum().item()\n" * 4 + "    return x[0]\n"
    )
    function = tiercel.load(path)
    with counting() as gained:
        for x in (torch.ones(4), torch.ones(4), torch.ones(4).double(), torch.ones(4, 2)):
            function(x)
    assert gained.guard_failures == 2
    with counting() as gained:
        with pytest.raises(IndexError):
            function(torch.ones(0))
        function(torch.ones(2, 2, 2))
    assert gained.guard_failures == 2


def test_changed_weights_in_several_segments_count_once():
    class Scaled(nn.Linear):
        def forward(self, x):
            return (x * self.weight.lgamma()).digamma() * self.bias.lgamma()

    model = Scaled(3, 3)
    fn = torch.compile(model, backend="tiercel", options={"freeze": True})
    for _ in range(3):
        fn(torch.ones(3))
    model.weight.add_(1), model.bias.add_(1)
    with counting() as gained:
        fn(torch.ones(3))
    assert gained.guard_failures == 1
