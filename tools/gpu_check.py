"""Installs a wheel beside this Python's PyTorch, checks it on the GPU, and times it. It needs no network."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from check_wheel import CheckError, Installation, check_size, find_torch

ROOT = Path(__file__).resolve().parent.parent
# Each has a process of its own, since a fault on a GPU fails all that follows it.
PARTS = {
    **{name: ["tests/python/gpu_check.py", name] for name in ("behaviours", "with_pytorch", "standalone", "fuzzer")},
    "speed": ["perf/gpu.py"],
}
HAS_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def newest_wheel() -> Path:
    version = "{}{}".format(*sys.version_info)
    wheels = sorted(ROOT.glob(f"dist/tiercel-*-cp{version}-*.whl"), key=os.path.getmtime)
    if not wheels:
        raise CheckError(
            "dist/ has no wheel for this Python; build one with `./dev wheel python{}.{}`".format(*sys.version_info)
        )
    return wheels[-1]


def failed_parts(wheel: Path, names: list[str], folder: Path) -> list[str]:
    check_size(wheel)
    torch_folder = find_torch(sys.executable)
    if torch_folder is None:
        raise CheckError(f"{sys.executable} has no PyTorch")
    installed = Installation(wheel, sys.executable, folder)
    installed.borrow_torch(torch_folder)
    if subprocess.run([installed.python, "-c", HAS_GPU], check=False).returncode != 0:
        raise CheckError("the wheel installs, but PyTorch finds no GPU")
    path = f"{installed.python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    environment = os.environ | {"PATH": path, "TIERCEL_CACHE_DIR": str(folder / "cache")}

    def passes(name: str) -> bool:
        print(f"\n== {name}", flush=True)
        return (
            subprocess.run([installed.python, "-u", *PARTS[name]], cwd=ROOT, env=environment, check=False).returncode
            == 0
        )

    return [name for name in names if not passes(name)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="default: the newest in dist/ for this Python")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            failed = failed_parts((arguments.wheel or newest_wheel()).resolve(), arguments.only, Path(folder).resolve())
    except (CheckError, OSError) as error:
        sys.exit(f"gpu-check: {error}")
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nEvery part passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
