"""Installs a wheel beside this Python's PyTorch, checks it on the GPU, and times it. It needs no network."""

import argparse
import contextlib
import importlib.util
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from check_wheel import CheckError, Installation, check_size, find_torch
from timed_parts import Findings, Part, Round, run_rounds

ROOT = Path(__file__).resolve().parent.parent
CORES = min(len(os.sched_getaffinity(0)), 16)
PROBE = "import torch; torch.ones(1, device='cuda').item(); print(torch.cuda.get_device_name(), torch.__version__)"
MODELS = ("torchvision", "transformers")
# A stand-in cannot play PyTorch's own CUDA code.
NOT_REHEARSED = {"with_pytorch"}
NEED_NO_GPU = {"threads"}


def _checks(name: str) -> Part:
    return Part(name, f"tests/python/gpu_check.py {name} --device={{device}}")


def _suite(name: str, script: str, share_of_cores: float, needs: tuple[str, ...] = ("expecttest",)) -> Part:
    settings = f"--tier=optimized --samples=1 --jobs={max(1, round(share_of_cores * CORES))} --timeout=60"
    return Part(
        name, f"tests/python/{script} {settings} --device={{device}} --seed={{seed}} --seconds={{seconds}}", needs
    )


# The most valuable first. Nothing runs beside a part that is timed.
ROUNDS = [
    Round(
        36,
        [
            *map(_checks, ("behaviours", "features", "with_pytorch", "standalone", "fuzzer")),
            _suite("ops", "samples.py --quick", 0.5),
            _suite("modules", "module_samples.py", 0.12),
            _suite("optimizers", "optimizer_samples.py", 0.05),
            _suite("architectures", "architectures.py", 0.12, ("timm", *MODELS)),
        ],
    ),
    Round(24, [Part("speed", "perf/gpu.py layers small --device={device}")]),
    Round(26, [Part("threads", "perf/bench.py threads")]),
    Round(14, [Part("models", "perf/gpu.py model --device={device} --engines eager tiercel jit", MODELS)]),
]
NAMES = [part.name for each in ROUNDS for part in each.parts]


def newest_wheel() -> Path:
    version = "{}{}".format(*sys.version_info)
    wheels = sorted(ROOT.glob(f"dist/tiercel-*-cp{version}-*.whl"), key=os.path.getmtime)
    if not wheels:
        raise CheckError(
            "dist/ has no wheel for this Python; build one with `./dev wheel python{}.{}`".format(*sys.version_info)
        )
    return wheels[-1]


def install(wheel: Path, folder: Path, findings: Findings) -> Path:
    """Return the Python that has it. A wheel that is too large is still checked."""
    findings.conclude("install", "FAILED, as it did not finish", is_final=False)
    torch_folder = find_torch(sys.executable)
    if torch_folder is None:
        raise CheckError(f"{sys.executable} has no PyTorch")
    installed = Installation(wheel, sys.executable, folder)
    installed.borrow_torch(torch_folder)
    try:
        check_size(wheel)
        findings.conclude("install", f"passed, with {wheel.name}")
    except CheckError as error:
        findings.conclude("install", f"FAILED: {error}")
    return installed.python


def starts_cuda(python: Path, seconds: float, findings: Findings) -> bool:
    try:
        done = subprocess.run([python, "-c", PROBE], capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        findings.conclude("cuda", f"FAILED, as it did not start in {seconds:.0f} s")
        return False
    for line in done.stderr.splitlines()[-5:]:
        findings.add(f"cuda| {line}")
    verdict = f"passed, on {done.stdout.strip()}" if done.returncode == 0 else "FAILED, as PyTorch can use no GPU"
    findings.conclude("cuda", verdict)
    return done.returncode == 0


def obstacle_to(part: Part, has_gpu: bool, is_rehearsal: bool) -> str | None:
    if not has_gpu and part.name not in NEED_NO_GPU and (not is_rehearsal or part.name in NOT_REHEARSED):
        return "a GPU"
    return ", ".join(package for package in part.needs if not importlib.util.find_spec(package)) or None


def possible_rounds(names: Sequence[str], has_gpu: bool, is_rehearsal: bool, findings: Findings) -> list[Round]:
    def can_run(part: Part) -> bool:
        if obstacle := obstacle_to(part, has_gpu, is_rehearsal):
            findings.conclude(part.name, f"left out, for want of {obstacle}")
        return not obstacle

    return [Round(share, [part for part in parts if part.name in names and can_run(part)]) for share, parts in ROUNDS]


def check(options: argparse.Namespace, folder: Path, deadline: float, findings: Findings) -> None:
    python = install((options.wheel or newest_wheel()).resolve(), folder, findings)
    path = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    environment = os.environ | {"PATH": path, "TIERCEL_CACHE_DIR": str(folder / "cache")}
    if options.rehearse:
        stand_ins = runpy.run_path(str(ROOT / "tests/python/stand_in.py"))["environment"]
        environment = stand_ins(folder, options.rehearse.resolve(strict=True), STAND_IN_SHARES_MEMORY="1", PATH=path)
        findings.conclude("cuda", "left out: this is a rehearsal, on stand-ins and the CPU")
    wants_gpu = not options.rehearse and not NEED_NO_GPU.issuperset(options.only)
    has_gpu = wants_gpu and starts_cuda(python, (deadline - time.monotonic()) / 4, findings)
    if not wants_gpu and not options.rehearse:
        findings.conclude("cuda", "left out, since no part needs it")
    rounds = possible_rounds(options.only, has_gpu, bool(options.rehearse), findings)
    settings = {"device": "cuda" if has_gpu else "cpu", "seed": options.seed}
    with contextlib.chdir(ROOT):
        run_rounds(rounds, python, environment, settings, deadline, findings)


def stop(number: int, _frame: object) -> NoReturn:
    raise CheckError("its time ran out" if number == signal.SIGALRM else f"it got {signal.Signals(number).name}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="default: the newest in dist/ for this Python")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="PART", help=", ".join(NAMES))
    parser.add_argument("--findings", type=Path, default=Path("gpu-check.txt"), help="gets a summary, and each line")
    parser.add_argument("--seconds", type=int, default=570, help="for all of it, installing too (default: 570)")
    parser.add_argument("--seed", type=int, default=0, help="picks the suites' inputs, and their order")
    parser.add_argument("--rehearse", type=Path, metavar="STAND_IN", help="use this libstand_in.so, and no GPU")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    try:
        findings = Findings(options.findings, ["install", "cuda", *(name for name in NAMES if name in options.only)])
    except OSError as error:
        sys.exit(f"gpu-check: {error}")
    deadline = time.monotonic() + options.seconds
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    signal.alarm(options.seconds + 5)  # The parts keep to the deadline, but installing might not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            check(options, Path(folder).resolve(), deadline, findings)
        except (CheckError, OSError, subprocess.SubprocessError) as error:
            findings.add(f"gpu-check stops: {error}")
        signal.alarm(0)
        print(f"\n{findings.summary()}", flush=True)
    sys.exit(not findings.have_passed())


if __name__ == "__main__":
    main()
