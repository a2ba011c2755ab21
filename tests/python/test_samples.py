"""A few of PyTorch's samples for each op. `samples.py` runs many more."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("tier", "dtypes"), [("baseline", ("float32", "bool")), ("optimized", ("int64", "bfloat16"))])
def test_each_op_agrees_with_eager(tier, dtypes):
    # In a process of its own, because importing the samples freezes PyTorch's flags.
    command = [
        sys.executable,
        Path(__file__).with_name("samples.py"),
        "--samples=3",
        f"--tier={tier}",
        *(f"--dtype={d}" for d in dtypes),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"{dtype}: " in done.stdout and f"{dtype}: 0 ops" not in done.stdout for dtype in dtypes)
