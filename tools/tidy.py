"""Runs clang-tidy on the project's sources, or on those named. A file whose inputs passed before is not run again."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = BUILD / "tidy-passed"


def flags_of(command: str) -> list[str]:
    """Keep what decides the meaning of the code. GCC's precompiled header is of no use to clang."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std=", "-fopenmp")) and not word.endswith(".p")]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith("-isystem"):
            flags += ["-isystem", word.removeprefix("-isystem") or following]
    return flags


def tidy(source: str, flags: list[str]) -> bool:
    included = subprocess.run(["g++", "-MM", *flags, source], cwd=BUILD, capture_output=True, text=True, check=True)
    inputs = [ROOT / ".clang-tidy", *(BUILD / name for name in included.stdout.replace("\\", "").split()[1:])]
    stamp = PASSED / hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(flags).encode()).hexdigest()
    if stamp.exists():
        return True
    command = ["clang-tidy-22", "--quiet", "--experimental-custom-checks", source, "--", *flags]
    done = subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    PASSED.mkdir(exist_ok=True)
    names = sys.argv[1:] or ["ir", "jit", "runtime", "tests"]
    jobs = {
        entry["file"]: flags_of(entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if entry["file"].endswith(".cpp")
        and any((BUILD / entry["file"]).resolve().is_relative_to(ROOT / name) for name in names)
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(not all(list(pool.map(tidy, jobs, jobs.values()))))


if __name__ == "__main__":
    main()
