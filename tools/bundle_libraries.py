"""Copies into an unpacked wheel the libraries that it needs, under names that nothing else in a process has."""

import subprocess
import tempfile
from pathlib import Path

import lief

from check_wheel import BUNDLED_PREFIX, OPENMP, SYSTEM_LIBRARIES, dynamic_symbols, output_of

SYSTEM_SYMBOL_VERSIONS = ("GCC_", "GLIBC_", "GOMP_", "OMP_", "ZLIB_")
CPP_LIBRARY = "libstdc++.so.6"
TERMINAL_DATABASES = b"/etc/terminfo:/lib/terminfo:/usr/share/terminfo"


def patchelf(*arguments: str | Path) -> None:
    subprocess.run(["patchelf", *arguments], check=True)


def needed_by(library: Path) -> list[str]:
    return [
        name
        for name in output_of("patchelf", "--print-needed", library).split()
        if not SYSTEM_LIBRARIES.fullmatch(name)
    ]


def copy_needed(library: Path, source: Path, folder: Path) -> set[Path]:
    """Return the originals."""
    originals = set()
    for name in needed_by(library):
        copy = folder / name
        if not copy.exists():
            originals.add((source / name).resolve())
            subprocess.run(["strip", "--strip-unneeded", "-o", copy, source / name], check=True)
        originals |= copy_needed(copy, source, folder)
    return originals


def point_to_system_terminals(library: Path, prefix: Path) -> None:
    """conda-forge's ncurses looks only where it was installed, and in subfolders named by number and not by letter."""
    content = library.read_bytes()
    for old, new in {bytes(prefix / "share/terminfo"): TERMINAL_DATABASES, b"%s/./%02x/%s": b"%s/././%c/%s"}.items():
        width = max(len(old), len(new)) + 1  # The folder's name has spare zeros after it.
        content = content.replace(old.ljust(width, b"\0"), new.ljust(width, b"\0"))
    library.write_bytes(content)


def forget_cpp_versions(library: Path) -> None:
    """auditwheel would take them for demands on the system's libstdc++."""
    parsed = lief.ELF.parse(library)
    if parsed.remove_version_requirement(CPP_LIBRARY):
        parsed.write(library)


def add_prefix(library: Path, names: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as renaming:
        print(*(f"{name} {BUNDLED_PREFIX}{name}" for name in sorted(names)), sep="\n", file=renaming, flush=True)
        patchelf("--rename-dynamic-symbols", renaming.name, library)


def make_private(engine: Path, bundled: list[Path]) -> None:
    """Rename the libraries and all that they define, so that they and the host's copies never bind to each other."""
    defined = {library: set(dynamic_symbols(library, defined=True)) for library in bundled}
    all_defined = set().union(*defined.values())
    new_names = {library.name: library.name.replace("lib", "libtiercel-", 1) for library in bundled}
    for library in [engine, *bundled]:
        forget_cpp_versions(library)
        imported = {
            name
            for name, version in dynamic_symbols(library, defined=False).items()
            if name in all_defined and not version.startswith(SYSTEM_SYMBOL_VERSIONS)
        }
        add_prefix(library, imported | defined.get(library, set()))
        for name in new_names.keys() & needed_by(library):
            patchelf("--replace-needed", name, new_names[name], library)
    for library in bundled:
        patchelf("--set-soname", new_names[library.name], library)
        patchelf("--set-rpath", "$ORIGIN", library)
        library.rename(library.with_name(new_names[library.name]))


def keep_relative_search_paths(file: Path) -> None:
    """The compiler adds its own folder."""
    paths = output_of("patchelf", "--print-rpath", file).strip().split(":")
    patchelf("--set-rpath", ":".join(path for path in paths if path.startswith("$ORIGIN")), file)


def bundle(tree: Path, prefix: Path) -> set[Path]:
    """Return the files of `prefix` that were copied."""
    engine, folder = tree / "tiercel/libtiercel.so.0", tree / "tiercel.libs"
    originals = copy_needed(engine, prefix / "lib", folder)
    for library in folder.glob("libtinfo*"):
        point_to_system_terminals(library, prefix)
    # OpenMP keeps its name, so that a process has one pool of spinning threads: PyTorch's, if that is there.
    make_private(engine, [library for library in folder.iterdir() if library.name != OPENMP])
    for file in [*tree.glob("tiercel/*.so*"), *tree.glob("*.data/scripts/*")]:
        keep_relative_search_paths(file)
    return originals
