"""Builds a wheel that carries its libraries and their licences, and keeps it if tools/check_wheel.py passes it."""

import argparse
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from check_wheel import BUNDLED_PREFIX, dynamic_symbols, output_of

ROOT = Path(__file__).resolve().parent.parent
COMMON_LICENCES = Path("/usr/share/common-licenses")
# Debian's source packages whose headers the build reads, and whose libraries stay on the system.
SYSTEM_SOURCES = re.compile(r"gcc-\d+|glibc|libxcrypt|linux|python3.*|zlib")
SYSTEM_SYMBOL_VERSIONS = ("CXXABI_", "GCC_", "GLIBC_", "GLIBCXX_", "GOMP_", "OMP_", "ZLIB_")


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def compile_wheel(build_folder: Path, into: Path) -> Path:
    settings = [f"-Cbuild-dir={build_folder}", f"-Ccompile-args=-j{len(os.sched_getaffinity(0))}"]
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", *settings, "--outdir", into, ROOT)
    return next(into.iterdir())


def bundle_linked_libraries(wheel: Path, into: Path) -> Path:
    """Return the folder of the unpacked result."""
    # A renamed libgomp would start a second pool of spinning threads beside PyTorch's.
    # If auditwheel followed the program to libtiercel, it would put a Python script in the program's place.
    excluded = ["--exclude=libgomp.so.1", "--exclude=libtiercel.so.0"]
    run("auditwheel", "repair", "--zip-compression-level=0", *excluded, "--wheel-dir", into, wheel)
    run("wheel", "unpack", "--dest", into / "unpacked", next(into.glob("*.whl")))
    return next((into / "unpacked").iterdir())


def bundle_mimalloc(tree: Path) -> Path:
    """auditwheel cannot see it, since runtime/system/allocator.cpp opens it by name."""
    copy = tree / "tiercel.libs/libmimalloc-tiercel.so"
    shutil.copy(output_of("c++", "-print-file-name=libmimalloc.so").strip(), copy)
    run("patchelf", "--set-soname", copy.name, copy)
    return copy


def add_prefix(library: Path, names: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as renaming:
        print(*(f"{name} {BUNDLED_PREFIX}{name}" for name in sorted(names)), sep="\n", file=renaming, flush=True)
        run("patchelf", "--rename-dynamic-symbols", renaming.name, library)


def hide_symbols(tree: Path, mimalloc: Path) -> None:
    """Rename all that the bundled libraries define, so that they and the host's copies never bind to each other."""
    defined = {library: set(dynamic_symbols(library, defined=True)) for library in tree.glob("tiercel.libs/*")}
    linked = set().union(*(names for library, names in defined.items() if library != mimalloc))
    for library in [*defined, *tree.glob("tiercel/*.so*")]:
        imported = {
            name
            for name, version in dynamic_symbols(library, defined=False).items()
            if name in linked and not version.startswith(SYSTEM_SYMBOL_VERSIONS)
        }
        add_prefix(library, imported | defined.get(library, set()))


def packages_owning(patterns: list[str]) -> set[str]:
    return {line.split(": ")[0] for line in output_of("dpkg-query", "--search", *patterns).splitlines()}


def packages_compiled_in(build_folder: Path) -> set[str]:
    """Go by the headers that the compiler read, which covers mimalloc, and static and header-only libraries."""
    inputs = {os.path.normpath(word) for word in output_of("ninja", "-C", build_folder, "-t", "deps").split()}
    return packages_owning([path for path in inputs if path.startswith(("/usr/include/", "/usr/lib/"))])


def packages_copied_in(tree: Path) -> set[str]:
    """auditwheel names a copy after its original, with a hash before the first dot."""
    copies = (re.fullmatch(r"(.+)-[0-9a-f]{8}(\..+)", path.name) for path in tree.glob("tiercel.libs/*"))
    return packages_owning([f"*/x86_64-linux-gnu/{copy[1]}{copy[2]}" for copy in copies if copy])


def copy_debian_licences(packages: set[str], into: Path) -> None:
    described = output_of("dpkg-query", "--show", "--showformat=${Package} ${source:Package}\n", *packages)
    for package, source in map(str.split, described.splitlines()):
        if SYSTEM_SOURCES.fullmatch(source):
            continue
        notice = Path("/usr/share/doc", package, "copyright").read_bytes()
        (into / f"{source}.txt").write_bytes(notice)
        # A Debian notice only points to the text of a common licence.
        for name in re.findall(r"common-licenses/([\w.-]*\w)", notice.decode(errors="replace")):
            (into / "common-licenses").mkdir(exist_ok=True)
            shutil.copyfile(COMMON_LICENCES / name, into / "common-licenses" / name)


def copy_nanobind_licences(into: Path) -> None:
    nanobind = importlib.metadata.distribution("nanobind")
    licence = next(file for file in nanobind.files or [] if file.name == "LICENSE")
    (into / "nanobind.txt").write_text(licence.read_text())
    # nanobind carries robin-map, whose licence is only at the top of its headers.
    header = nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h").read_text()
    (into / "robin-map.txt").write_text(header[: header.index("#ifndef")])


def add_licences(tree: Path, build_folder: Path) -> None:
    metadata_folder = next(tree.glob("*.dist-info"))
    # auditwheel's bill of materials leaves out LLVM, mimalloc and more.
    shutil.rmtree(metadata_folder / "sboms", ignore_errors=True)
    licences = metadata_folder / "licenses"
    licences.mkdir(exist_ok=True)
    copy_debian_licences(packages_compiled_in(build_folder) | packages_copied_in(tree), licences)
    copy_nanobind_licences(licences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path)
    parser.add_argument("output_folder", type=Path)
    parser.add_argument("--check-with", default=sys.executable, metavar="PYTHON", help="see check_wheel.py's --python")
    arguments = parser.parse_args()
    if not shutil.which("dpkg-query"):
        sys.exit("A wheel takes its licences from Debian's packages. On another system, run `pip install .`")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        compiled = compile_wheel(arguments.build_folder.resolve(), scratch / "compiled")
        tree = bundle_linked_libraries(compiled, scratch / "bundled")
        hide_symbols(tree, bundle_mimalloc(tree))
        add_licences(tree, arguments.build_folder)
        run("wheel", "pack", "--dest-dir", scratch, tree)
        wheel = next(scratch.glob("*.whl"))
        run(sys.executable, ROOT / "tools/check_wheel.py", wheel, "--python", arguments.check_with)
        arguments.output_folder.mkdir(parents=True, exist_ok=True)
        print("Wrote", shutil.move(wheel, arguments.output_folder / wheel.name))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"No wheel was written: `{' '.join(map(str, error.cmd[:3]))}` failed")
