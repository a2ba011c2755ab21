"""A few of PyTorch's samples for each op, and a taste of the three suites. docs/testing.md has the long runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

# Each lacks some valid use, which then runs in PyTorch. Any other op that declines a call has stopped being native.
MAY_DECLINE = {
    *("_cdist_backward", "_fft_c2c", "_fft_c2r", "_fft_r2c", "_linalg_solve_ex", "_to_copy", "_unique2"),
    *("alpha_dropout", "arange", "as_strided", "as_strided_copy", "as_strided_scatter", "convolution_backward"),
    *("cross_entropy_loss", "dropout", "feature_alpha_dropout", "feature_dropout", "fft_fft", "fft_fft2"),
    *("fft_fftn", "fft_hfft", "fft_hfft2", "fft_ifft2", "fft_ihfft", "fft_ihfft2", "fft_ihfftn", "fft_irfft"),
    *("fft_irfftn", "fft_rfft2", "fft_rfftn", "fractional_max_pool2d", "fractional_max_pool3d", "grid_sampler"),
    *("grid_sampler_2d", "grid_sampler_3d", "histc", "linalg_inv_ex", "linalg_lu_solve", "linalg_norm"),
    *("linalg_solve", "linalg_solve_triangular", "linspace", "logspace", "masked_scatter"),
    *("multilabel_margin_loss_forward", "multinomial", "native_dropout_backward", "native_layer_norm_backward"),
    *("one_hot", "pad", "polygamma", "special_polygamma", "to", "view_as_real", "zero_"),
}


def run_suites(**arguments):
    """Returns how many cases of each way ran natively."""
    # In a process of its own, because importing the samples freezes PyTorch's flags.
    code = "".join(f"import {name}; assert not {name}.main({given.split()})\n" for name, given in arguments.items())
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    declined = "".join(re.findall(r"declined a call:(.*)", done.stdout))
    assert set(re.findall(r"aten\.(\w+)", declined)) <= MAY_DECLINE
    return [(way, int(count)) for way, count in re.findall(r"^(\w+): .*?(\d+) native", done.stdout, re.MULTILINE)]


@pytest.mark.full
@pytest.mark.parametrize(
    "flags",
    [
        "--way=ops --tier=baseline --dtype=float32 --dtype=bool",
        "--way=ops --tier=optimized --dtype=int64 --dtype=bfloat16",
        "--way=backward --tier=baseline --dtype=float32",
    ],
)
def test_each_op_agrees_with_eager(flags):
    [(_, native)] = run_suites(samples=f"--quick --samples=3 {flags}")
    assert native > 600


@pytest.mark.full
def test_each_suite_runs_on_the_compiled_tiers():
    one = "--samples=1 --dtype=float32"
    counts = run_suites(
        samples=f"gather --way=graph {one}",
        module_samples=f"LayerNorm --way=ops --way=inference {one}",
        optimizer_samples=f"Rprop --way=ops {one}",
    )
    assert [way for way, _ in counts] == ["graph", "inference", "ops", "ops"]
