"""A short run of the fuzzer, and proof that it notices what it is there to notice."""

import math
import os
import signal
from collections import Counter

import pytest
import torch
import torch.nn.functional as F

import tiercel
from fuzz import Case, run
from fuzz_layers import FAMILIES
from fuzz_routes import Expectation, Trial
from fuzz_workers import outcomes


def fuzzed(cases, folder):
    answers = [run(case, folder) for case in cases]
    return [report for report, _ in answers if report], sum((tally for _, tally in answers), Counter())


def test_a_short_run_of_mixed_programs(tmp_path):
    reports, totals = fuzzed((Case.of(seed, "mixed") for seed in range(50)), tmp_path)
    assert not reports
    assert min(totals[name] for name in ("guard_failures", "interpreter", "baseline")) > 100
    assert totals["optimized"] > 40


def test_a_short_run_of_loops(tmp_path):
    reports, totals = fuzzed((Case.of(seed, "loops") for seed in range(30)), tmp_path)
    assert not reports
    assert min(totals[tier] for tier in ("interpreter", "baseline", "optimized")) > 20


def test_a_short_run_of_quantised_products(tmp_path):
    reports, totals = fuzzed((Case.of(seed, "quantized") for seed in range(30)), tmp_path)
    assert not reports
    assert min(totals[tier] for tier in ("interpreter", "baseline", "optimized")) >= 30


def test_a_short_run_of_layers(tmp_path):
    cases = [
        Case.of(seed, family, route)
        for family in FAMILIES
        for route, count in (("text", 6), ("listed", 4))
        for seed in range(count)
    ]
    cases += [
        Case.of(0, "attention", "compiled"),
        Case.of(0, "convolution", "exported"),
        Case.of(0, "norm", "decomposed"),
        Case.of(109272, "convolution", "listed"),  # An image that repeats along its lines, and a panel past its end.
    ]
    reports, totals = fuzzed(cases, tmp_path)
    assert not reports
    assert min(totals[tier] for tier in ("interpreter", "baseline", "optimized")) >= len(cases)
    assert totals["bounded"] > 0.8 * totals["elements"]


def test_a_failure_is_shrunk_to_a_file_that_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "flip", lambda x, dim: x.clone())  # Eager is now wrong.
    cases = [case for seed in range(30) if ".flip(" in (case := Case.of(seed, "mixed")).program().text()]
    reports, _ = fuzzed(cases, tmp_path)
    assert reports
    for report in reports:
        assert report.startswith("# python fuzz.py --first ")
        assert ".flip(" in report
        (tmp_path / "report.tir").write_text(report)
        assert tiercel.load(tmp_path / "report.tir").__name__ == "fuzzed"
    assert min(report.count("\n    ") for report in reports) == 2


def test_the_run_goes_on_after_a_crash_and_a_hang():
    def work(seed):
        if seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while seed == 3:
            pass
        return seed * 2

    assert sorted(outcomes(work, range(5), jobs=2, patience=0.3)) == [
        (0, 0, None),
        (1, None, "It crashes with SIGKILL"),
        (2, 4, None),
        (3, None, "It hangs"),
        (4, 8, None),
    ]


def image_with_a_hole():
    x = torch.randn(1, 8, 12, 12)
    x[..., 2:9, 2:9] = 0
    return x, torch.randn(8, 8, 3, 3)


def by_fourier(x, weight):
    """Its error is tiny, but is spread over the whole image."""
    spectra = torch.fft.rfft2(x.double())[:, None] * torch.fft.rfft2(weight.double(), x.shape[2:]).conj()
    return torch.fft.irfft2(spectra.sum(2))[..., :-2, :-2].float()


def cache_with_an_unused_end():
    query, key, value = (torch.randn(1, 2, places, 8) for places in (4, 600, 600))
    value[:, :, 550:] = math.nan
    return query, key, value


def causal_by_hand(query, key, value):
    seen = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
    return (query @ key.mT / math.sqrt(8)).masked_fill(~seen, -math.inf).softmax(-1) @ value


# Eager's function, its arguments, another right way to the result, and a wrong one.
VERDICTS = {
    "an error from outside the window": (
        F.conv2d,
        image_with_a_hole,
        lambda x, weight: F.conv2d(x.flip(1), weight.flip(1)),
        by_fourier,
    ),
    "a scatter that saturates": (
        lambda x, index: x.new_zeros(1, 16).scatter_add(0, index, x),
        lambda: (torch.ones(600, 16, dtype=torch.bfloat16), torch.zeros(600, 16, dtype=torch.int64)),
        lambda x, index: x.sum(0, keepdim=True),
        lambda x, index: sum(x)[None],
    ),
    "a variance that cancels": (
        lambda x: x.var(1, correction=0),
        lambda: (torch.randn(4, 100) + 100,),
        lambda x: (x - x[:, :1]).var(1, correction=0),
        lambda x: (x * x).mean(1) - x.mean(1) ** 2,
    ),
    "a constant row whose mean is off by a unit": (
        lambda x: F.layer_norm(x, [48], eps=1e-12),
        lambda: (torch.randn(4, 1).repeat(1, 48),),
        torch.zeros_like,
        lambda x: (x - x.nextafter(x + 1)) * 1e6,
    ),
    "a value that a causal query never reads": (
        lambda *operands: F.scaled_dot_product_attention(*operands, is_causal=True),
        cache_with_an_unused_end,
        lambda query, key, value: causal_by_hand(query, key[:, :, :4], value[:, :, :4]),
        causal_by_hand,
    ),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_the_judge_tells_rounding_from_a_fault(name):
    eager, make_arguments, right, wrong = VERDICTS[name]
    arguments = make_arguments()
    expected = Expectation(Trial("", arguments, lambda *args: [eager(*args)], None), Counter())
    assert expected.fault_in([right(*arguments)]) is None
    assert "elements are wrong" in expected.fault_in([wrong(*arguments)])
