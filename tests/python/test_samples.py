"""A few of PyTorch's samples for each op. `samples.py` runs many more."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("flags", "dtypes"),
    [
        ("--tier=baseline", ("float32", "bool")),
        ("--tier=optimized", ("int64", "bfloat16")),
        ("--backward", ("float32",)),
    ],
)
def test_each_op_agrees_with_eager(flags, dtypes):
    # In a process of its own, because importing the samples freezes PyTorch's flags.
    command = [
        sys.executable,
        Path(__file__).with_name("samples.py"),
        "--samples=3",
        flags,
        *(f"--dtype={d}" for d in dtypes),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"{dtype}: " in done.stdout and f"{dtype}: 0 ops" not in done.stdout for dtype in dtypes)
