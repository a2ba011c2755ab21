"""Checks the installed Tiercel on a GPU, one part at a time. `./dev gpu-check` runs each in a process of its own."""

import argparse
import faulthandler
import gc
import itertools
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE
from torch.nn.attention import SDPBackend, sdpa_kernel

if "STAND_IN_FOLDER" in os.environ:
    import pretend_gpu  # noqa: F401  It must come before Tiercel.

from compare import assert_near, counting, gradients
from gpu_behaviours import BEHAVIOURS, BOTH_WAYS, error_of, fuzzed_programs_agree, settled, whole
from gpu_features import FEATURES, replayed


def work_follows_the_current_stream():
    x = whole(1 << 22).fill_(1)  # The first use of a kernel loads it, which waits.
    compiled, side = settled(lambda x: x * 2 + 1, (x,)), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1 << 28)
        result = compiled(x.fill_(3))
        assert not side.query(), "the call waited"
        assert result.eq(7).all()


def the_callers_own_graph_replays_tiercels_kernels():
    x, graph = whole(30, 50), torch.cuda.CUDAGraph()
    compiled = settled(lambda x: (x * 2).amax(1), (x,))
    with counting() as gained, torch.cuda.graph(graph):
        result = compiled(x)
    x.add_(1)
    graph.replay()
    assert torch.equal(result, (x * 2).amax(1))
    assert gained.calls == {"cuda": 1}


def freeing_a_function_leaves_a_capture_whole():
    x, graph = whole(30, 50), torch.cuda.CUDAGraph()
    compiled = settled(lambda x: (x * 5).amin(1), (x,))
    with torch.cuda.graph(graph):
        del compiled
        torch._dynamo.reset()
        gc.collect()
        result = x + 1
    graph.replay()
    assert torch.equal(result, x + 1)


def casts_to_integers_saturate_as_eagers_do():
    values = [math.nan, math.inf, -math.inf, 3e9, -3e9, 1e19, -1e19, 70000, -70000, 300.5, -300.5, -1.5, 2.5]
    integers = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        settled(lambda x: [x.to(each) for each in integers], (torch.tensor(values).to(dtype),), exact=True)


def attention_is_laid_out_as_eagers_is():
    def fn(q):
        return F.scaled_dot_product_attention(q, q, q) * 2

    for dtype, options in itertools.product((torch.float32, torch.float16, torch.float64), BOTH_WAYS):
        for q in (torch.randn(2, 3, 8, 16), torch.randn(2, 8, 3, 16).transpose(1, 2), torch.randn(2, 3, 8, 5)):
            settled(fn, (q.to(dtype),), options=options, hosted=None, rtol=1e-2, atol=1e-2)


def running_out_of_memory_leaves_the_gpu_usable():
    compiled = settled(lambda x: x[:, None] + x, (whole(50),), dynamic=True)
    try:
        compiled(whole(1 << 20))
    except torch.OutOfMemoryError:
        assert compiled(torch.ones(9)).eq(2).all()
    else:
        raise AssertionError("4 TB were allocated")


def tensors_move_between_devices():
    def fn(x, scale):
        return (x * scale).cpu() + 1, torch.ones(3, device="cpu").cuda() * x.sum()

    settled(fn, (whole(9), torch.tensor(2.0, device="cpu")), hosted=None, exact=True)


def jit_takes_plain_cuda_for_the_current_gpu():
    replayed(lambda x: x + torch.ones(9, device="cuda") + torch.arange(9, device=torch.device("cuda")), whole(9))


def half_precision_training_mixes_the_tiers():
    """The forward graph is on the cuda tier before the backward one has run at all."""
    for dtype in (torch.float16, torch.bfloat16):
        layers = [nn.Linear(16, 32, bias=False), nn.BatchNorm1d(32), nn.LayerNorm(32), nn.Dropout(), nn.Softmax(1)]
        model, x = nn.Sequential(*layers).to(dtype), torch.randn(64, 16, dtype=dtype)
        compiled = torch.compile(model, backend="tiercel", fullgraph=True, options={"tier": "optimized"})
        with torch.enable_grad():
            compiled(x), compiled(x)
        for _ in range(2):
            assert_near(gradients(compiled, model, (x,)), gradients(model, model, (x,)), 0.1)


def autocast_is_followed():
    def fn(x, w):
        with torch.autocast("cuda", torch.bfloat16):
            return F.linear(x, w).softmax(1), F.linear(x, w) + 1

    settled(fn, (whole(5, 8), whole(7, 8)), hosted=("linear",))


def a_triton_kernel_runs_between_tiercels_own():
    from triton_kernels import double_and_add

    settled(double_and_add, (whole(100), whole(100)), hosted=("launch",), exact=True)


def the_command_gives(program, x, wanted, tolerance):
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", x.cpu())
        torch.export.save(program, f"{folder}/model.pt2")
        command = ["tiercel", "run", "model.pt2", "-i", "x.npy", "-o", "out", "--device=cuda", "--repeat=20"]
        subprocess.run(command, cwd=folder, check=True)
        got = torch.from_numpy(np.load(Path(folder, "out/0.npy")))
    torch.testing.assert_close(got, wanted.cpu(), rtol=tolerance, atol=tolerance)


def the_command_runs_each_of_attentions_kernels():
    class Attention(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x * 0.5, x + 1, is_causal=True).transpose(1, 2).flatten(2)

    x = torch.randn(2, 4, 24, 16, dtype=torch.float16)
    can_save_flash = torch.uint64 in _TORCH_TO_SERIALIZE_DTYPE  # The dtype of its seed.
    for kernel in (
        SDPBackend.EFFICIENT_ATTENTION,
        SDPBackend.CUDNN_ATTENTION,
        *[SDPBackend.FLASH_ATTENTION] * can_save_flash,
    ):
        with sdpa_kernel(kernel):
            program = torch.export.export(Attention(), (x,)).run_decompositions()
        the_command_gives(program, x, Attention()(x), 1e-2)


def the_command_runs_a_model_with_no_python():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(2), nn.Linear(100, 32)]
    with torch.device("cpu"):
        model = nn.Sequential(*layers, nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)).cpu().eval()
        x = torch.randn(2, 3, 12, 12)
        with torch.enable_grad():
            program = torch.export.export(model, (x,))
        the_command_gives(program, x, model(x), 1e-4)


def agreement_with_the_cpu(seeds):
    def check():
        device = torch.get_default_device().type
        with torch.device("cpu"):
            fuzzed_programs_agree(seeds, device)

    check.__name__ = f"random_programs_{seeds[0]}_to_{seeds[-1]}"
    return check


PARTS = {
    "behaviours": BEHAVIOURS,
    "features": FEATURES,
    "with_pytorch": [
        work_follows_the_current_stream,
        the_callers_own_graph_replays_tiercels_kernels,
        freeing_a_function_leaves_a_capture_whole,
        casts_to_integers_saturate_as_eagers_do,
        attention_is_laid_out_as_eagers_is,
        running_out_of_memory_leaves_the_gpu_usable,
        tensors_move_between_devices,
        jit_takes_plain_cuda_for_the_current_gpu,
        half_precision_training_mixes_the_tiers,
        autocast_is_followed,
        a_triton_kernel_runs_between_tiercels_own,
    ],
    "standalone": [the_command_runs_a_model_with_no_python, the_command_runs_each_of_attentions_kernels],
    "fuzzer": [agreement_with_the_cpu(range(first, first + 10)) for first in range(0, 40, 10)],
}


NEED_A_REAL_GPU = {*PARTS["with_pytorch"], the_command_runs_each_of_attentions_kernels}
OPTIONAL_PACKAGES = ("torchao", "tqdm", "transformers", "triton")
MOST_SECONDS = 90  # For one check.


def passes(check):
    start = time.monotonic()
    torch.manual_seed(0)
    torch._dynamo.reset()
    try:
        with torch.no_grad(), counting() as gained:
            check()
        assert gained.compile_failures == 0
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_PACKAGES:
            print(f"left out {check.__name__}, for want of {error.name}", flush=True)
            return True
        print(f"FAILED {check.__name__}\n{traceback.format_exc(-4)}", flush=True)
        return False
    print(f"passed {check.__name__} in {time.monotonic() - start:.0f} s", flush=True)
    return True


def is_gpu_usable():
    return not torch.cuda.is_initialized() or error_of(torch.cuda.synchronize) is None


def go_on_afresh(place):
    """In a new process, since a fault or a hang on a GPU would fail every later check in this one."""
    os.execv(sys.executable, [*sys.orig_argv, f"--failed-at={place}"])


def give_up(check, place):
    print(f"FAILED {check.__name__} by hanging", flush=True)
    faulthandler.dump_traceback()
    go_on_afresh(place)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda", help="the CPU is for the pretended GPU")
    parser.add_argument("--failed-at", type=int, default=-1, help="go on after the check in this place")
    options = parser.parse_args()
    torch.set_default_device(options.device)
    torch.backends.cudnn.allow_tf32 = False
    faulthandler.enable()
    has_failed = options.failed_at >= 0
    for place, check in itertools.islice(enumerate(PARTS[options.part]), options.failed_at + 1, None):
        if options.device == "cpu" and check in NEED_A_REAL_GPU:
            print(f"left out {check.__name__}, for want of a GPU", flush=True)
            continue
        watchdog = threading.Timer(MOST_SECONDS, give_up, (check, place))
        watchdog.start()
        if not passes(check):
            has_failed = True
            if not is_gpu_usable():
                go_on_afresh(place)
        watchdog.cancel()
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
