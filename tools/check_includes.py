"""Checks which way includes point, and that each outside library is seen only where it belongs."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What each folder may include, besides itself. A file belongs to the deepest folder that is listed.
_IR = ["ir"]
_JIT = [*_IR, "jit", "jit/cuda"]
_RUNTIME = [*_JIT, "runtime"]
MAY_INCLUDE = {
    "ir": [],
    "jit": _IR,
    "jit/cuda": _JIT,
    "runtime": _JIT,
    "runtime/profile": _RUNTIME,
    "runtime/shell": [*_RUNTIME, "runtime/profile"],
    "runtime/api": [*_RUNTIME, "runtime/shell"],
    "runtime/python": [*_RUNTIME, "runtime/profile", "runtime/shell"],
}
# By the start of a header's name: the only places that may include it.
DOORS = {
    "asmjit/": ("jit/x86/",),
    "llvm": ("jit/llvm/",),
    "dnnl": ("runtime/onednn.cpp",),
    "oneapi/": ("runtime/onednn.cpp",),
    "mimalloc": ("runtime/allocator.cpp",),
    "nanobind/": ("runtime/python/",),
    "Python.h": ("runtime/python/",),
    **dict.fromkeys(("cuda", "nvrtc", "cublas", "cudnn", "torch/", "ATen/", "c10/"), ()),
}


def layer_of(path: str) -> str | None:
    return max((folder for folder in MAY_INCLUDE if path.startswith(f"{folder}/")), key=len, default=None)


def faults_in(path: str, text: str) -> Iterator[str]:
    own = layer_of(path)
    assert own is not None
    for opening, header in re.findall(r'^\s*#\s*include\s*([<"])(.+?)[>"]', text, re.MULTILINE):
        if opening == '"' and layer_of(header) not in (own, *MAY_INCLUDE[own]):
            yield f"{path} includes {header}, which {own}/ may not depend on"
        if opening == "<" and any(
            header.startswith(name) and not path.startswith(doors) for name, doors in DOORS.items()
        ):
            yield f"{path} includes <{header}>, which belongs elsewhere"


def main() -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.h"]
    paths = filter(layer_of, subprocess.check_output(listing, cwd=ROOT, text=True).split())
    faults = [fault for path in paths for fault in faults_in(path, (ROOT / path).read_text())]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
