"""Installs a wheel beside this Python's PyTorch, checks it on the GPU, and times it. It needs no network."""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from check_wheel import CheckError, Installation, check_size, find_torch

ROOT = Path(__file__).resolve().parent.parent
HAS_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"
MODELS = ("torchvision", "transformers")


class Part(NamedTuple):
    """Each has a process of its own, since a fault on a GPU fails all that follows it."""

    command: str
    needs: tuple[str, ...] = ()  # Packages, besides PyTorch.
    is_timed: bool = False  # Then nothing runs beside it.


def _suite(script: str, share_of_cores: float, needs: tuple[str, ...] = ("expecttest",)) -> Part:
    jobs = max(1, round(share_of_cores * len(os.sched_getaffinity(0))))
    settings = f"--device=cuda --tier=optimized --samples=1 --jobs={jobs} --timeout=60"
    return Part(f"tests/python/{script} {settings} --seed={{seed}} --seconds={{seconds}}", needs)


PARTS = {
    **{
        name: Part(f"tests/python/gpu_check.py {name}")
        for name in ("behaviours", "with_pytorch", "standalone", "fuzzer")
    },
    "ops": _suite("samples.py --quick", 0.6),
    "modules": _suite("module_samples.py", 0.15),
    "optimizers": _suite("optimizer_samples.py", 0.05),
    "architectures": _suite("architectures.py", 0.15, ("timm", *MODELS)),
    "speed": Part("perf/gpu.py layers small", is_timed=True),
    "models": Part("perf/gpu.py model --engines eager tiercel jit", MODELS, is_timed=True),
    "threads": Part("perf/bench.py threads", MODELS, is_timed=True),
}


def newest_wheel() -> Path:
    version = "{}{}".format(*sys.version_info)
    wheels = sorted(ROOT.glob(f"dist/tiercel-*-cp{version}-*.whl"), key=os.path.getmtime)
    if not wheels:
        raise CheckError(
            "dist/ has no wheel for this Python; build one with `./dev wheel python{}.{}`".format(*sys.version_info)
        )
    return wheels[-1]


def install(wheel: Path, folder: Path) -> Path:
    """Return the Python that has it."""
    check_size(wheel)
    torch_folder = find_torch(sys.executable)
    if torch_folder is None:
        raise CheckError(f"{sys.executable} has no PyTorch")
    installed = Installation(wheel, sys.executable, folder)
    installed.borrow_torch(torch_folder)
    if subprocess.run([installed.python, "-c", HAS_GPU], check=False).returncode != 0:
        raise CheckError("the wheel installs, but PyTorch finds no GPU")
    return installed.python


def end_group(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def verdict_of(name: str, python: Path, options: argparse.Namespace, report: Callable[[str], None]) -> str:
    part, start = PARTS[name], time.monotonic()
    if missing := [package for package in part.needs if not importlib.util.find_spec(package)]:
        return f"left out, for want of {', '.join(missing)}"
    path = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    with subprocess.Popen(
        [python, *part.command.format_map(vars(options)).split()],
        cwd=ROOT,
        env=os.environ | {"PATH": path, "TIERCEL_CACHE_DIR": str(python.parents[1] / "cache"), "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        timer = threading.Timer(options.seconds + 60, end_group, [process])
        timer.start()
        try:
            for line in process.stdout or ():
                report(f"{name}| {line.rstrip()}")
            status = process.wait()
        finally:
            timer.cancel()
            end_group(process)
    outcome = {0: "passed", -signal.SIGKILL: "FAILED, as it was stopped"}.get(status, "FAILED")
    return f"{outcome} after {time.monotonic() - start:.0f} s"


def check(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder, options.findings.open("w", buffering=1) as findings:
        python = install((options.wheel or newest_wheel()).resolve(), Path(folder).resolve())
        lock = threading.Lock()

        def report(line: str) -> None:
            with lock:
                print(line, flush=True)
                print(line, file=findings)

        def run(name: str) -> tuple[str, str]:
            return name, verdict_of(name, python, options, report)

        with ThreadPoolExecutor(len(PARTS)) as pool:
            verdicts = dict(pool.map(run, [name for name in options.only if not PARTS[name].is_timed]))
        verdicts |= dict(run(name) for name in options.only if PARTS[name].is_timed)
        for name, verdict in verdicts.items():
            report(f"{name}: {verdict}")
    return not any(verdict.startswith("FAILED") for verdict in verdicts.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="default: the newest in dist/ for this Python")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--findings", type=Path, default=Path("gpu-check.txt"), help="gets each line as it is printed")
    parser.add_argument("--seconds", type=int, default=120, help="for each suite; a minute later, any part is stopped")
    parser.add_argument("--seed", type=int, default=0, help="picks the suites' inputs, and their order")
    try:
        sys.exit(not check(parser.parse_args()))
    except (CheckError, OSError) as error:
        sys.exit(f"gpu-check: {error}")


if __name__ == "__main__":
    main()
