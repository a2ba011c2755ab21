"""Runs clang-tidy on the project's sources, or on those named. A file whose inputs passed before is not run again."""

import argparse
import functools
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


def changed_since(commit: str) -> set[Path]:
    """With what is not committed yet."""
    listings = ["diff", "--name-only", commit, "--"], ["ls-files", "--others", "--exclude-standard"]
    outputs = (subprocess.check_output(["git", *words], cwd=ROOT, text=True) for words in listings)
    return {ROOT / name for output in outputs for name in output.splitlines()}


def tidy(changed: set[Path] | None, source: str, flags: list[str]) -> bool:
    included = subprocess.run(["g++", "-MM", *flags, source], cwd=BUILD, capture_output=True, text=True, check=True)
    inputs = [ROOT / ".clang-tidy", *(BUILD / name for name in included.stdout.replace("\\", "").split()[1:])]
    if changed is not None and changed.isdisjoint(path.resolve() for path in inputs):
        return True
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["ir", "jit", "runtime", "tests"], help="files or folders")
    parser.add_argument("--since", metavar="COMMIT", help="only sources that include something changed since then")
    options = parser.parse_args()
    changed = changed_since(options.since) if options.since else None
    jobs = {
        entry["file"]: flags_of(entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if entry["file"].endswith(".cpp")
        and any((BUILD / entry["file"]).resolve().is_relative_to(ROOT / name) for name in options.names)
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(not all(list(pool.map(functools.partial(tidy, changed), jobs, jobs.values()))))


if __name__ == "__main__":
    main()
