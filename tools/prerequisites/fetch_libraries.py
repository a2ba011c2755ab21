"""Puts the libraries that distributions have only in old versions into a folder of the build."""

import shutil
import sys
from pathlib import Path

import lief

import conda_forge

WANTED = ["dlpack ==1.3", "mimalloc ==3.4.1", "onednn ==3.13.4 omp*"]


def copy_onednn(original: Path, copy: Path) -> None:
    """It asks for GCC 14's libstdc++ for one function, which only terminates. A process may have loaded GCC 12's."""
    library = lief.ELF.parse(original)
    library.get_dynamic_symbol("__cxa_call_terminate").name = "_ZSt9terminatev"
    library.remove_version_requirement("libstdc++.so.6")
    library.write(copy)


def main(folder: Path) -> None:
    prefix, onednn = folder / "packages", folder / "lib/libdnnl.so.3"
    conda_forge.install(WANTED, prefix, with_dependencies=False)
    if onednn.exists() and onednn.stat().st_mtime > (prefix / "wanted.txt").stat().st_mtime:
        return
    onednn.parent.mkdir(exist_ok=True)
    mimalloc = Path(shutil.copy(prefix / "lib/libmimalloc.so.3", onednn.parent))
    for library in (mimalloc, onednn):
        library.with_suffix("").unlink(missing_ok=True)
        library.with_suffix("").symlink_to(library.name)
    unfinished = onednn.with_suffix(".part")
    copy_onednn(prefix / "lib" / onednn.name, unfinished)
    unfinished.replace(onednn)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
