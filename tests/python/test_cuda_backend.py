"""CUDA tensors under PyTorch, with no GPU: calls on the stand-in driver, and tracing on fake tensors."""

import subprocess
import sys
from pathlib import Path

import pytest

import stand_in


@pytest.mark.parametrize("tests", ["on_pretended_gpu.py", "test_mutation.py"])
def test_on_the_stand_in_under_address_sanitizer(tmp_path, tests):
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    here = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pretend_gpu", "-p", "no:cacheprovider", here / tests]
    stand_in.run(tmp_path, *command, LD_PRELOAD=":".join(libraries), STAND_IN_SHARES_MEMORY="1", PYTHONPATH=str(here))
