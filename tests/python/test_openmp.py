"""Teams smaller than were asked for, and pools that a fork has emptied."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from exporting import COMMAND, PREFIX

LIBRARY = PREFIX / "lib/libtiercel.so"

INSIDE_A_REGION = """
import ctypes, sys
openmp, library = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(sys.argv[1])
words = [word.encode() for word in sys.argv[1:]]
def work(_):
    if openmp.omp_get_thread_num() == 1:
        library.tiercel_private_command(len(words), (ctypes.c_char_p * len(words))(*words))
openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(work), None, 2, 0)
"""


@pytest.mark.parametrize(
    ("setting", "is_nested"),
    [
        ("OMP_THREAD_LIMIT=2", False),
        ("OMP_DYNAMIC=true", False),
        ("OMP_MAX_ACTIVE_LEVELS=0", False),
        ("OMP_MAX_ACTIVE_LEVELS=1", True),
        ("OMP_THREAD_LIMIT=3", True),
    ],
)
@pytest.mark.parametrize("calls", [1, 2])
def test_products_and_convolutions_when_openmp_withholds_threads(setting, is_nested, calls, tmp_path):
    (tmp_path / "f.tir").write_text("def f(a, x, w):\n    return a @ a, conv2d(x, w)\n")
    a, x, w = torch.randn(300, 300), torch.randn(2, 16, 30, 30), torch.randn(32, 16, 3, 3)
    for name, tensor in {"a": a, "x": x, "w": w}.items():
        np.save(tmp_path / name, tensor)
    arguments = f"run f.tir -i a.npy -i x.npy -i w.npy -o out --repeat={calls} --threads={os.cpu_count() + 3}"
    program = [sys.executable, "-c", INSIDE_A_REGION, LIBRARY] if is_nested else [COMMAND]
    subprocess.run(
        [*program, *arguments.split()], cwd=tmp_path, env=os.environ | dict([setting.split("=")]), check=True
    )
    for place, want in enumerate([a @ a, F.conv2d(x, w)]):
        np.testing.assert_allclose(np.load(tmp_path / f"out/{place}.npy"), want, atol=1e-3)


# It prints how many threads the child has once a kernel has run. ctypes spares it the import of PyTorch.
FORKING = """
import ctypes, os, signal, sys, time
library, history = sys.argv[1:]
if history != "fresh":
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(work, None, 2, 0)
parent = os.getpid()
if os.fork():
    os._exit(0 if history == "orphaned" else os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
while history == "orphaned" and os.getppid() == parent:
    time.sleep(0.01)
words = b"tiercel run f.tir --threads=2 --repeat=2 --tier=baseline -o out".split()
assert ctypes.CDLL(library).tiercel_private_command(len(words), (ctypes.c_char_p * len(words))(*words)) == 0
print("threads:", len(os.listdir("/proc/self/task")))
"""


@pytest.mark.parametrize(("history", "threads"), [("used", 1), ("orphaned", 1), ("fresh", 2)])
def test_a_forked_child_that_is_the_first_to_load_tiercel(history, threads, tmp_path):
    (tmp_path / "f.tir").write_text("def f(x: float32[300, 300]):\n    return sigmoid(x @ x)\n")
    shown = subprocess.check_output([sys.executable, "-c", FORKING, LIBRARY, history], cwd=tmp_path, text=True)
    assert f"threads: {threads}\n" in shown
