"""The harness of PyTorch's suites reports what is wrong, and lets only rounding pass."""

import math
import os
import signal
import time

import pytest
import torch

from calls import compare_call
from reference import Reference
from suite import NATIVE, WRONG, Case, Outcome, parser_for, run_suite


def test_the_run_goes_on_after_a_crash_and_a_hang(capsys):
    def cases_of(entry, options):
        yield Case("way", "first", lambda: Outcome(NATIVE))
        yield Case("way", "second", entry)
        yield Case("way", "third", lambda: Outcome(NATIVE))

    entries = [("dies", lambda: os.kill(os.getpid(), signal.SIGKILL)), ("hangs", signal.pause)]
    assert run_suite(parser_for("", ["way"]), ["--jobs=2", "--timeout=3"], lambda: entries, cases_of)
    printed = capsys.readouterr().out
    assert "crashed: dies, way, second" in printed
    assert "crashed: hangs, way, second" in printed
    assert "2 crashed, 4 native" in printed


def test_an_entry_with_no_end_is_left_when_time_runs_out_and_its_cases_are_counted(capsys):
    def cases_of(entry, options):
        while True:
            yield Case("way", "another", lambda: time.sleep(0.05) or Outcome(NATIVE))

    assert not run_suite(parser_for("", ["way"]), ["--seconds=1"], lambda: [("endless", None)], cases_of)
    printed = capsys.readouterr().out
    assert "Time ran out with 1 of the 1 entries unfinished" in printed
    assert " native (" in printed


def test_a_sum_in_another_order_passes_and_a_sloppy_one_does_not():
    x = torch.randn(64, 300)
    reference = Reference(lambda convert: convert(x).sum(1))
    assert not torch.equal(x.flip(1).sum(1), x.sum(1))
    assert reference.fault(x.flip(1).sum(1)) is None
    assert "elements differ" in reference.fault(((x + 1000) - 1000).sum(1))


@pytest.mark.parametrize("wrong", [[2e-9, 1e20, math.inf], [1e-9, math.nan, math.inf], [1e-9, 1e20, 1e38]])
def test_each_element_is_judged_at_its_own_size(wrong):
    x = torch.tensor([1e-9, 1e20, math.inf])
    assert "1 of 3 elements differ" in Reference(lambda convert: convert(x) * 1.1, is_one_op=True).fault(
        torch.tensor(wrong) * 1.1
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "detail"),
    [
        (lambda x: x.double(), lambda x: x + 0, "float64"),
        (lambda x: x.add_(1), lambda x: x + 1, "inputs"),
        (lambda x: x, lambda x: x.clone(), "aliasing"),
        (lambda x: x, lambda x: x[5], "it returned"),
        (lambda x: x.view(7), lambda x: x[5], "where eager raises IndexError"),
    ],
)
def test_a_call_that_differs_is_wrong(ours, theirs, detail):
    outcome = compare_call(ours, theirs, [torch.ones(3)], "baseline")
    assert outcome.kind == WRONG
    assert detail in outcome.detail
