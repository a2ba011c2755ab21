"""Forks, exits, signals and faults. None may hang, crash or give a wrong value."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from exporting import COMMAND, command


def outcome_of(scenario, folder):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("scenarios.py"), scenario],
        cwd=folder,
        env=os.environ | {"TIERCEL_CACHE_DIR": str(folder)},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "scenario",
    [
        "workers_forked_after_warm_up_keep_promoting",
        "data_loader_workers_start_during_a_compilation",
        "forks_meet_other_threads_anywhere",
        "the_process_exits_during_compilations_and_calls",
        "the_process_exits_while_calls_have_pytorch_make_views",
        "ctrl_c_stops_a_wait_and_the_next_call_works",
        "a_dropped_model_frees_its_code_and_memory",
        "no_memory",
        "no_executable_memory",
        "a_full_disk_loses_only_the_cache",
        "a_process_is_killed_while_it_writes_the_cache",
    ],
)
def test_scenario(scenario, tmp_path):
    assert outcome_of(scenario, tmp_path) == (0, "")


@pytest.mark.full
def test_ctrl_c_ends_the_process_during_a_compilation(tmp_path):
    code, output = outcome_of("ctrl_c_ends_the_process_during_a_compilation", tmp_path)
    assert (code, output.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


@pytest.mark.full
def test_a_real_fault_during_the_exit_still_aborts(tmp_path):
    script = "import atexit, ctypes; atexit.register(ctypes.CDLL('libstdc++.so.6')._ZSt9terminatev); import tiercel"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=300, check=False)
    assert done.returncode == -signal.SIGABRT


@pytest.fixture
def program(tmp_path):
    (path := tmp_path / "f.tir").write_text("def f(x: float32[900]):\n    return x + 1\n")
    return path


def test_an_output_that_cannot_be_written_is_an_error_that_keeps_the_old_one(program, tmp_path):
    command("run", program, "-o", tmp_path / "out")
    before = (tmp_path / "out/0.npy").read_bytes()
    script = f"trap '' XFSZ; ulimit -f 1; exec {COMMAND} run {program} -o out"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "tiercel: out/0.npy: File too large")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [before]


@pytest.mark.parametrize(("settings", "threads"), [({}, "1"), ({"OMP_NUM_THREADS": "3"}, "3")])
def test_the_default_thread_count_follows_the_affinity(program, tmp_path, settings, threads):
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), COMMAND, "profile", program]
    shown = subprocess.check_output(pinned, env={"TIERCEL_CACHE_DIR": str(tmp_path), **settings}, text=True)
    assert re.findall(r"(\d+) threads?\b", shown) == [threads]
