"""Checks which way includes point, and that each outside library is seen only where it belongs."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A file may include only its own folder and earlier ones. It belongs to the deepest folder that is listed.
ORDER = [
    *(f"ir/{name}" for name in ("support", "scalar", "graph", "trace", "builder", "ops", "text", "exported")),
    "jit",  # Only policy.h.
    *(f"jit/{name}" for name in ("passes", "loops", "kernel", "x86", "llvm", "code")),
    *(f"jit/{name}" for name in ("cpu/lanes", "cpu/contractions", "cpu/verify", "cpu", "cuda")),
    *(f"runtime/{name}" for name in ("system", "events", "values", "interpreter", "recorder", "target", "cpu", "cuda")),
    "runtime",
    *(f"runtime/{name}" for name in ("profile", "shell", "api")),
    *(f"runtime/python/{name}" for name in ("host", "watcher", "replay", "recording", "marks")),
    "runtime/python",
]
# No target knows another, so one can be changed or left out alone.
TARGETS = [
    ("jit/kernel/", "jit/x86/", "jit/llvm/", "jit/cpu/", "runtime/cpu/"),
    ("jit/cuda/", "runtime/cuda/"),
]
TOP_FOLDERS = ("ir", "jit", "runtime")
MOST_LOOSE_MODULES = 10
# By the start of a header's name: the only places that may include it.
DOORS = {
    "asmjit/": ("jit/x86/",),
    "llvm": ("jit/llvm/",),
    "dnnl": ("runtime/interpreter/onednn.cpp",),
    "oneapi/": ("runtime/interpreter/onednn.cpp",),
    "mimalloc": ("runtime/system/allocator.cpp",),
    "nanobind/": ("runtime/python/",),
    "Python.h": ("runtime/python/",),
    **dict.fromkeys(("cuda", "nvrtc", "cublas", "cudnn", "torch/", "ATen/", "c10/"), ()),
}


def folder_of(path: str) -> str | None:
    """A new folder has none until it is listed, or lies inside one that is."""
    parent = path.rpartition("/")[0]
    inside = (folder for folder in ORDER if folder not in TOP_FOLDERS and path.startswith(f"{folder}/"))
    return parent if parent in ORDER else max(inside, key=len, default=None)


def target_of(path: str) -> tuple[str, ...] | None:
    return next((folders for folders in TARGETS if path.startswith(folders)), None)


def faults_in(path: str, text: str) -> Iterator[str]:
    own = folder_of(path)
    if own is None:
        yield f"{path} is in a folder that has no place in ORDER"
        return
    for opening, header in re.findall(r'^\s*#\s*include\s*([<"])(.+?)[>"]', text, re.MULTILINE):
        if opening == "<":
            if any(header.startswith(name) and not path.startswith(doors) for name, doors in DOORS.items()):
                yield f"{path} includes <{header}>, which belongs elsewhere"
        elif folder_of(header) not in ORDER[: ORDER.index(own) + 1]:
            yield f"{path} includes {header}, which is not in {own}/ or an earlier folder"
        elif target_of(path) and target_of(header) not in (None, target_of(path)):
            yield f"{path} includes {header}, which belongs to another target"


def crowding(paths: list[str]) -> Iterator[str]:
    for top in TOP_FOLDERS:
        modules = {Path(path).stem for path in paths if Path(path).parent == Path(top)}
        if len(modules) > MOST_LOOSE_MODULES:
            yield f"{len(modules)} modules lie directly in {top}/, and {MOST_LOOSE_MODULES} may"


def main() -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.h"]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    paths = [path for path in paths if path.partition("/")[0] in TOP_FOLDERS]
    faults = [*crowding(paths), *(fault for path in paths for fault in faults_in(path, (ROOT / path).read_text()))]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
