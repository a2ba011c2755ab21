"""`./dev gpu-check` goes on after a part that fails or hangs, and keeps its findings however it ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = {
    "passes": "print('all is well')",
    "fails": "raise SystemExit('a wrong result')",
    "crashes": "import os; os.kill(os.getpid(), 9)",
    "hangs": "import os, time; print('waiting as', os.getpid()); time.sleep(100)",
    "threads": "print('timed')",
}
# The real command, with these scripts for its parts and with nothing to install.
DRIVER = """
import sys
sys.path.insert(0, {tools!r})
import gpu_check
from timed_parts import Part, Round

def install(wheel, folder, findings):
    findings.conclude("install", "passed")
    return gpu_check.Path(sys.executable)

gpu_check.install, gpu_check.PROBE = install, {probe!r}
gpu_check.ROUNDS = [Round(1, [Part(name, f"{folder}/{{name}}.py") for name in names]) for names in {rounds!r}]
gpu_check.NAMES = [name for names in {rounds!r} for name in names]
gpu_check.main()
"""


def started(folder, rounds, seconds=60, probe="print('a GPU')"):
    for name, script in SCRIPTS.items():
        (folder / f"{name}.py").write_text(script)
    driver = DRIVER.format(tools=str(ROOT / "tools"), probe=probe, folder=folder, rounds=rounds)
    command = [sys.executable, "-c", driver, "tiercel.whl", f"--seconds={seconds}"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def findings_in(folder):
    """Each verdict without its time, and the lines that follow the summary."""
    summary, _, lines = (folder / "gpu-check.txt").read_text().partition("\n\n")
    pairs = (line.split(": ", 1) for line in summary.splitlines())
    return {name: verdict.partition(" after ")[0].strip() for name, verdict in pairs}, lines.splitlines()


def test_it_goes_on_after_parts_that_fail_crash_and_hang(tmp_path):
    process = started(tmp_path, [["fails", "crashes", "hangs"], ["passes"]], seconds=6)
    assert "passes: passed" in process.communicate()[0].splitlines()[-1]
    verdicts, lines = findings_in(tmp_path)
    assert verdicts == {
        "install": "passed",
        "cuda": "passed, on a GPU",
        "fails": "FAILED with status 1",
        "crashes": "FAILED with status -9",
        "hangs": "FAILED, as it was stopped",
        "passes": "passed",
    }
    assert {"fails| a wrong result", "passes| all is well"} <= set(lines)
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("probe", "verdict", "code"),
    [("print('a GPU')", "passed", 0), ("raise SystemExit('no driver')", "left out, for want of a GPU", 1)],
)
def test_the_cpu_is_timed_whether_or_not_cuda_starts(tmp_path, probe, verdict, code):
    process = started(tmp_path, [["passes"], ["threads"]], probe=probe)
    process.communicate()
    verdicts, _ = findings_in(tmp_path)
    assert (verdicts["passes"], verdicts["threads"], process.returncode) == (verdict, "passed", code)


@pytest.mark.parametrize(
    ("number", "verdict"), [(signal.SIGTERM, "FAILED, as it was stopped"), (signal.SIGKILL, "begun, and not finished")]
)
def test_the_findings_outlast_a_signal(tmp_path, number, verdict):
    with started(tmp_path, [["passes"], ["hangs"], ["threads"]]) as process:
        hung = int(next(line for line in process.stdout if "waiting as" in line).split()[-1])
        process.send_signal(number)
        process.wait()
    if number == signal.SIGKILL:
        os.kill(hung, signal.SIGKILL)
    verdicts, lines = findings_in(tmp_path)
    assert [verdicts[name] for name in ("passes", "hangs", "threads")] == ["passed", verdict, "not begun"]
    assert f"hangs| waiting as {hung}" in lines
    assert process.returncode != 0


@pytest.mark.full
def test_a_part_goes_on_in_a_new_process_after_a_check_that_hangs_or_spoils_the_gpu():
    script = """
import time, gpu_check
def hangs(): time.sleep(100)
def spoils(): gpu_check.is_gpu_usable = lambda: False; raise RuntimeError("an illegal address")
def is_sound(): assert gpu_check.is_gpu_usable()
gpu_check.PARTS, gpu_check.MOST_SECONDS = {"all": [hangs, spoils, is_sound]}, 2
gpu_check.main()
"""
    command = [sys.executable, "-c", script, "all", "--device=cpu"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)
    outcomes = [line.split()[:2] for line in done.stdout.splitlines() if line.startswith(("passed", "FAILED"))]
    assert (outcomes, done.returncode) == ([["FAILED", "hangs"], ["FAILED", "spoils"], ["passed", "is_sound"]], 1)
