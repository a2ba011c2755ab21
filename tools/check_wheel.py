"""Installs a wheel in a temporary environment, and checks that it is small, self-contained and works."""

import argparse
import array
import json
import os
import pty
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

MOST_BYTES = 50_000_000
OPENMP = "libgomp.so.1"
BUNDLED_PREFIX = "tiercel_bundled_"
SYSTEM_LIBRARIES = re.compile(r"(ld-linux-x86-64|lib(c|dl|m|pthread|rt|gcc_s|z))\.so[.\d]*")
# What is linked statically, copied in, or only headers.
LICENSED = [
    *("asmjit", "llvmdev", "nanobind"),
    *("fmt", "gcc", "libedit", "libgomp", "libstdcxx", "mimalloc", "ncurses", "onednn", "zstd"),
    *("libzip", "bzip2", "openssl"),
    *("cli11", "dlpack", "libboost-headers", "nlohmann_json", "robin-map", "xxhash"),
]

# The interpreter's matmul is oneDNN's, so the three calls use every library that computes.
PROGRAM = """
def rows(x: float32[8, 16]):
    ones = x * 0 + 1
    return relu(ones @ ones.t() - 6).sum(1)
"""
PROGRAM_RESULT = [80.0] * 8

TORCH_PROGRAM = """
import {first}
import {second}
import json, sys

assert tiercel.__file__.startswith(sys.prefix), tiercel.__file__
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 16, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(16 * 30 * 30, 10)
).eval()
x = torch.randn(4, 3, 32, 32)
compiled = torch.compile(model, backend="tiercel", options={{"tier": "optimized", "fallback": False}})
marked = tiercel.jit(lambda x: model(x), tier="baseline")
with torch.no_grad():
    for engine in (compiled, marked) * 4:
        torch.testing.assert_close(engine(x), model(x), rtol=1e-4, atol=1e-4)

with open("/proc/self/maps") as maps:
    files = sorted({{line[line.index("/") :].rstrip() for line in maps if "/" in line}})
print(json.dumps({{"calls": tiercel.stats()["calls"], "files": files}}))
"""


class CheckError(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


def require_none(offenders: Iterable[str], complaint: str) -> None:
    names = sorted(offenders)
    require(not names, f"{complaint}: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def dynamic_symbols(library: Path, *, defined: bool) -> dict[str, str]:
    """Return each symbol's version, which may be empty."""
    listing = output_of(
        "nm", "--dynamic", "--portability", "--defined-only" if defined else "--undefined-only", library
    )
    # A symbol of type A only names a version.
    symbols = [symbol.partition("@") for symbol, kind, *_ in map(str.split, listing.splitlines()) if kind != "A"]
    return {name: version.lstrip("@") for name, _, version in symbols}


class Installation:
    def __init__(self, wheel: Path, python: str, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "venv/bin/python"
        self.command = folder / "venv/bin/tiercel"
        # Debian and Ubuntu leave out what would give it a pip of its own.
        output_of(python, "-m", "venv", "--without-pip", folder / "venv")
        self.run(python, "-m", "pip", "--python", self.python, "install", "--no-index", "--no-deps", wheel)
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        self.extension = next(self.packages.glob("tiercel/_core.*.so"))
        self.library = self.packages / "tiercel/libtiercel.so.0"
        self.bundled = sorted(self.packages.glob("tiercel.libs/libtiercel-*"))

    def run(self, *command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
        """Run with no compiler on the path, no library path and an empty kernel cache."""
        with tempfile.TemporaryDirectory() as home:
            environment = {"PATH": str(self.python.parent), "HOME": home, **variables}
            done = subprocess.run(
                command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600
            )
        require(done.returncode == 0, f"{Path(command[0]).name} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        return done

    def borrow_torch(self, torch_folder: Path) -> None:
        (self.packages / "borrowed.pth").write_text(str(torch_folder.parent))
        # Beside Tiercel, where pip would have put it and CUDA's libraries.
        for name in ("torch", "nvidia"):
            (self.packages / name).symlink_to(torch_folder.with_name(name))

    def is_foreign(self, library: str) -> bool:
        path = Path(library).resolve()
        return not path.is_relative_to(self.packages) and not SYSTEM_LIBRARIES.fullmatch(path.name)


def check_size(wheel: Path) -> None:
    size = wheel.stat().st_size
    require(size < MOST_BYTES, f"{size:,} bytes, and the limit is {MOST_BYTES:,}")


def check_libraries(installed: Installation) -> None:
    for file in (installed.command, installed.extension, *installed.bundled):
        listing = output_of("ldd", "--function-relocs", file)
        require_none(re.findall(r"(\S+) => not found", listing), f"{file.name} cannot find")
        require_none(filter(installed.is_foreign, re.findall(r"=> (.+) \(0x", listing)), f"{file.name} needs")
        unresolved = re.findall(r"undefined symbol: (\w+)", listing)
        require_none((name for name in unresolved if not name.startswith(("Py", "_Py"))), f"{file.name} lacks")


def check_exports(installed: Installation) -> None:
    prefixes = {installed.extension: "PyInit__core", installed.library: "tiercel_"}
    require(installed.extension.stat().st_size < 100_000, "the extension has an engine of its own")
    for file, prefix in (prefixes | dict.fromkeys(installed.bundled, BUNDLED_PREFIX)).items():
        names = dynamic_symbols(file, defined=True)
        require(names, f"{file.name} exports nothing")
        require_none((name for name in names if not name.startswith(prefix)), f"{file.name} exports")


def check_licences(installed: Installation) -> None:
    folder = next(installed.packages.glob("tiercel-*.dist-info")) / "licenses"
    require_none((name for name in LICENSED if not any((folder / name).glob("*"))), "no notice for")


def result_in(folder: Path) -> list[float]:
    return array.array("f", (folder / "0.npy").read_bytes().partition(b"\n")[2]).tolist()


def check_command(installed: Installation) -> None:
    require(installed.command.read_bytes().startswith(b"\x7fELF"), "bin/tiercel is not a native program")
    (installed.folder / "rows.tir").write_text(PROGRAM)
    for tier in ("interpreter", "baseline", "optimized"):
        arguments = ["run", "rows.tir", "--tier", tier, "--repeat", "3", "-o", tier]
        # The loader's log also shows what dlopen brings.
        log = installed.run(installed.command, *arguments, LD_DEBUG="files").stderr
        require(f"the last ran on the {tier} tier" in log, f"the {tier} tier was not reached")
        loaded = re.findall(r"calling init: (.+)", log)
        require(any("mimalloc" in library for library in loaded), "mimalloc was not loaded")
        require_none(filter(installed.is_foreign, loaded), "it loads")
        result = result_in(installed.folder / tier)
        require(result == PROGRAM_RESULT, f"the {tier} tier gave {result}")


def check_terminal(installed: Installation) -> None:
    """libedit complains if it cannot find the system's descriptions of terminals."""
    ours, its = pty.openpty()
    os.write(ours, b":quit\n")
    environment = {"TERM": "xterm", "HOME": str(installed.folder)}
    done = subprocess.run(
        [installed.command, "shell"], stdin=its, stdout=its, stderr=subprocess.PIPE, env=environment, timeout=60
    )
    require(done.returncode == 0 and not done.stderr, f"it exited with {done.returncode}: {done.stderr!r}")


def check_on_oldest_glibc(installed: Installation, sysroot: Path) -> None:
    folders = [sysroot / "lib64", installed.library.parent, installed.folder / "system"]
    folders[-1].mkdir()
    for name in ("libgcc_s.so.1", "libz.so.1"):
        (folders[-1] / name).symlink_to(sysroot.parents[1] / "lib" / name)
    loader = [sysroot / "lib64/ld-linux-x86-64.so.2", "--library-path", os.pathsep.join(map(str, folders))]
    arguments = ["run", "rows.tir", "--tier", "optimized", "--repeat", "3", "-o", "oldest"]
    installed.run(*loader, installed.command, *arguments, LD_BIND_NOW="1")
    require(result_in(installed.folder / "oldest") == PROGRAM_RESULT, "the result is wrong")


def check_backend(installed: Installation, first: str, second: str) -> None:
    report = json.loads(installed.run(installed.python, "-c", TORCH_PROGRAM.format(first=first, second=second)).stdout)
    require_none((tier for tier in ("baseline", "optimized") if not report["calls"][tier]), "no call ran on the tier")
    openmp = [Path(file) for file in report["files"] if re.match(r"lib[gi]?omp\d*[.-]", Path(file).name)]
    require(len(openmp) == 1, f"OpenMP is loaded from {openmp}")
    of_torch = installed.packages / "torch/lib/libgomp.so.1"
    require(not of_torch.exists() or of_torch.samefile(openmp[0]), f"{openmp[0]} is loaded in place of PyTorch's")
    mimalloc = [file for file in report["files"] if "mimalloc" in file]
    require(mimalloc, "mimalloc was not loaded")
    require_none(filter(installed.is_foreign, mimalloc), "it loads")


def find_torch(python: str) -> Path | None:
    program = "import importlib.util as u; spec = u.find_spec('torch'); print(spec.origin if spec else '')"
    origin = output_of(python, "-c", program).strip()
    return Path(origin).parent if origin else None


def passes(name: str, check: partial[None]) -> bool:
    try:
        check()
    except CheckError as error:
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    print(f"ok      {name}", flush=True)
    return True


def check_wheel(wheel: Path, python: str, sysroot: Path | None, folder: Path) -> bool:
    installed = Installation(wheel, python, folder)
    results = [
        passes(f"size ({wheel.stat().st_size / 1e6:.1f} MB)", partial(check_size, wheel)),
        passes("shared libraries", partial(check_libraries, installed)),
        passes("exported symbols", partial(check_exports, installed)),
        passes("licences", partial(check_licences, installed)),
        passes("the command, on each tier", partial(check_command, installed)),
        passes("the shell, in a terminal", partial(check_terminal, installed)),
    ]
    if sysroot:
        results.append(passes("the command, on the oldest glibc", partial(check_on_oldest_glibc, installed, sysroot)))
    if torch_folder := find_torch(python):
        installed.borrow_torch(torch_folder)
        for first, second in [("torch", "tiercel"), ("tiercel", "torch")]:
            check = partial(check_backend, installed, first, second)
            results.append(passes(f"torch.compile and tiercel.jit, importing {first} first", check))
    else:
        print(f"skipped torch.compile and tiercel.jit: {python} has no PyTorch")
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--python", default=sys.executable, help="makes the environment, and lends any PyTorch it has")
    parser.add_argument("--sysroot", type=Path, help="of a conda-forge toolchain, on whose glibc the command then runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            sys.exit(
                not check_wheel(arguments.wheel.resolve(), arguments.python, arguments.sysroot, Path(folder).resolve())
            )
        except CheckError as error:
            sys.exit(f"FAILED  installing: {error}")


if __name__ == "__main__":
    main()
