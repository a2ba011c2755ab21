"""`--device cuda` and the C API's `device=cuda`, on the stand-in driver."""

import subprocess
from pathlib import Path

import numpy as np
import nvidia.cu13
import pytest
import torch
from torch import nn

import tiercel
from exporting import COMMAND, PREFIX, save
from stand_in import BUILT, run, take_log


@pytest.fixture
def saved(tmp_path):
    model = nn.Sequential(nn.Conv1d(2, 3, 3), nn.ReLU(), nn.Linear(6, 5), nn.Softmax(2)).eval()
    np.save(tmp_path / "x.npy", x := torch.randn(4, 2, 8))
    save(tmp_path / "model.pt2", model, x)
    return model(x)


def output_of(folder, *arguments, **settings):
    done = run(folder, COMMAND, "run", "model.pt2", "-i", "x.npy", "-o", "out", "--device=cuda", *arguments, **settings)
    return torch.from_numpy(np.load(folder / "out/0.npy")), done.stderr


def test_the_first_call_is_on_the_cuda_tier_and_hot_ones_are_a_graph(tmp_path, saved):
    got, log = output_of(tmp_path, "--repeat=12", TIERCEL_LOG="calls,tiers")
    torch.testing.assert_close(got, saved)
    assert log.count("call on cuda") == 12
    assert take_log(tmp_path)["graph"] >= 6
    got, log = output_of(tmp_path, "--repeat=12", TIERCEL_LOG="tiers", TIERCEL_CUDA_GRAPHS="0")
    torch.testing.assert_close(got, saved)
    assert "0 kernels compiled and 2 reused" in log
    assert take_log(tmp_path)["graph"] == 0


def test_tf32_is_used_only_on_request(tmp_path):
    script = "x = full((1, 1, 1), 1.0003)\nprint((x @ x).item() > 1, conv1d(x, x).item() > 1)\n"
    shown = [run(tmp_path, COMMAND, "shell", "--device=cuda", *flag, script=script).stdout for flag in ([], ["--tf32"])]
    assert shown == ["True True\n", "False False\n"]


def test_profiles_and_dumps(tmp_path, saved):
    rows = run(tmp_path, COMMAND, "profile", "model.pt2", "--device=cuda").stdout.splitlines()
    assert sum(" cuda " in row and " - " in row for row in rows) == 4
    assert run(tmp_path, COMMAND, "dump", "model.pt2", "--device=cuda", "--stage=cuda").stdout.count("__global__") == 2


def test_running_out_of_memory_is_an_error_that_leaves_the_device_usable(tmp_path):
    script = "ones(1 << 20)\nx = ones(20000)\ndel x\nx = ones(20001)\nones(3) * 2"
    done = run(tmp_path, COMMAND, "shell", "--device=cuda", script=script, code=1, STAND_IN_BYTES="100000")
    assert done.stderr.count("error:") == 1
    assert "CUDA could not allocate 4194304 bytes: out of memory" in done.stderr
    assert done.stdout.endswith("tensor([2., 2., 2.], device='cuda:0')\n")


@pytest.mark.parametrize(
    ("flags", "settings", "code", "message"),
    [
        (["--device=gpu"], {}, 2, "the device must be cpu, cuda or cuda:N, but is 'gpu'"),
        (["--device=cuda:-1"], {}, 2, "the device must be"),
        (["--device=cuda", "--tier=interpreter"], {}, 2, "a GPU has no interpreter tier"),
        (["--device=cuda:3"], {}, 1, "CUDA could not find cuda:3"),
        (["--device=cuda"], {"STAND_IN_NVRTC_FAILS": "1"}, 1, "NVRTC: the stand-in failed"),
    ],
)
def test_errors_name_the_cause(tmp_path, flags, settings, code, message):
    assert message in run(tmp_path, COMMAND, "shell", *flags, script="ones(2)", code=code, **settings).stderr


def test_a_machine_with_no_gpu_says_so(tmp_path):
    settings = {"TIERCEL_CUDA_LIBRARIES": "", "CUDA_VISIBLE_DEVICES": ""}
    errors = run(tmp_path, COMMAND, "shell", "--device=cuda", code=1, **settings).stderr
    assert "The CUDA driver was not found" in errors or "CUDA could not start" in errors


def test_an_older_driver_gets_cuda_12(tmp_path):
    command, script = (COMMAND, "shell", "--device=cuda"), "ones(3) + 1\n"
    errors = run(tmp_path, *command, script=script, code=1, STAND_IN_DRIVER_VERSION="12080").stderr
    assert "libnvrtc.so.12 cannot be opened" in errors
    (tmp_path / "libnvrtc.so.12").symlink_to(BUILT / "libstand_in.so")
    assert "2" in run(tmp_path, *command, script=script, STAND_IN_DRIVER_VERSION="12080").stdout


def empty_library(path):
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{path.name}", "-o", path], check=True)


def test_cuda_12_is_taken_if_it_is_loaded_already(tmp_path):
    """The driver's stand-in is the same file as 12's, so it has been loaded. 13's would lack every function."""
    for name in ("nvrtc", "cublas"):
        (tmp_path / f"lib{name}.so.12").symlink_to(BUILT / "libstand_in.so")
        empty_library(tmp_path / f"lib{name}.so.13")
    assert "3." in run(tmp_path, COMMAND, "shell", "--device=cuda", script="ones(2, 3) @ ones(3, 2)\n").stdout


def test_an_older_gpu_gets_cuda_12(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x: float32[4]):\n    return x + 1\n")
    empty_library(tmp_path / "libnvrtc.so.12")
    errors = run(tmp_path, COMMAND, "dump", "f.tir", "--stage=ptx", "--sm=70", code=1).stderr
    assert "it lacks nvrtcGetErrorString" in errors


def compile_as(release, folder, **settings):
    script = "ones(3) + 1\n"
    return run(folder, COMMAND, "shell", "--device=cuda", script=script, STAND_IN_NVRTC_VERSION=release, **settings)


def test_nvrtc_is_given_the_builtins_that_lie_beside_it(tmp_path):
    """No system has those of this release."""
    assert "NVRTC: the stand-in failed" in compile_as("13.99", tmp_path, code=1).stderr
    empty_library(tmp_path / "libnvrtc-builtins.so.13.99")
    assert "2." in compile_as("13.99", tmp_path).stdout


@pytest.mark.parametrize("release", ["12.8", "12.9", "13.2"])
def test_nvrtc_leaves_the_stacks_limit_alone_and_keeps_no_cache(tmp_path, release):
    empty_library(tmp_path / f"libnvrtc-builtins.so.{release}")
    compile_as(release, tmp_path)
    assert set(take_log(tmp_path)) & {"compile", "lift the stack's limit", "use NVRTC's cache"} == {"compile"}


def test_quantised_weights_are_refused_by_name(tmp_path):
    save(tmp_path / "model.pt2", tiercel.quantize(nn.Linear(32, 32)), torch.randn(2, 32))
    errors = run(tmp_path, COMMAND, "run", "model.pt2", "--device=cuda", code=1).stderr
    assert "Tiercel multiplies quantised weights only on a CPU" in errors


def test_a_c_program_calls_on_its_own_stream(tmp_path):
    """It destroys the stream before the model, whose plan has a constant."""
    body = "x.add_(k) * (ones(4) * 2).cumsum(0), x.argmax().item()"
    (tmp_path / "f.tir").write_text(f"def f(x: float32[4], k: float):\n    return {body}\n")
    flags = [f"-I{PREFIX}/include", f"-I{nvidia.cu13.__path__[0]}/include", f"-Wl,-rpath,{PREFIX}/lib"]
    source, libraries = (
        Path(__file__).parents[1] / "cuda/own_stream.c",
        [PREFIX / "lib/libtiercel.so", BUILT / "libstand_in.so"],
    )
    subprocess.run(["cc", source, *flags, f"-Wl,-rpath,{BUILT}", *libraries, "-o", tmp_path / "run"], check=True)
    lines = run(tmp_path, tmp_path / "run", "f.tir").stdout.splitlines()
    assert lines == [
        "3: x is not on cuda:0",
        "device 2: 3 18 21 20",
        "device 1: 1",
        "input: 1.5 4.5 3.5 2.5",
        "calls.cuda 1",
    ]
    assert not {"launch", "dead stream"} & set(take_log(tmp_path))


def test_the_real_libraries_are_found_and_have_every_function_that_is_called(tmp_path):
    """With no GPU, they can go as far as refusing to make a handle."""
    (drivers := tmp_path / "drivers").mkdir()
    for name in ("libcuda.so.1", "libnvrtc.so.13"):
        (drivers / name).symlink_to(BUILT / "libstand_in.so")
    settings = {"TIERCEL_CUDA_LIBRARIES": str(drivers), "CUDA_VISIBLE_DEVICES": ""}
    script = "x = ones(1, 1, 1)\nx @ x\nconv1d(x, x)\n"
    errors = run(tmp_path, COMMAND, "shell", "--device=cuda", script=script, code=1, **settings).stderr
    assert [line.split(":")[1] for line in errors.splitlines() if line.startswith("error")] == [" cuBLAS", " cuDNN"]
