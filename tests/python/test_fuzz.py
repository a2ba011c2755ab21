import torch

import tiercel
from fuzz import fuzz


def test_a_short_run(tmp_path):
    failures, gained = fuzz(range(300), tmp_path)
    assert not [path.read_text() for path in failures]
    assert min(gained.guard_failures, *(gained.calls[tier] for tier in ("interpreter", "baseline", "optimized"))) > 300


def test_a_failure_is_shrunk_to_a_file_that_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "flip", lambda x, dim: x.clone())  # Eager is now wrong.
    failures, _ = fuzz(range(60), tmp_path)
    assert failures
    for path in failures:
        assert ".flip(" in path.read_text()
        assert tiercel.load(path).__name__ == "fuzzed"
    assert min(path.read_text().count("\n    ") for path in failures) == 2
