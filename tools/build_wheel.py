"""Builds wheels that carry their libraries and licences, and keeps each if tools/check_wheel.py passes it."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import wheel_toolchain
from bundle_libraries import bundle
from check_wheel import output_of
from wheel_toolchain import FOLDER, GLIBC_MINOR, PREFIX, ROOT, SYSROOT

VERSIONS = ("3.11", "3.12", "3.13", "3.14")
# The build reads their headers, and their libraries stay on the system.
SYSTEM_PACKAGES = re.compile(r"(sysroot|kernel-headers)_linux-64|zlib")


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    subprocess.run(command, check=True, env=env)


def compile_wheel(python: Path, build_folder: Path, into: Path) -> Path:
    """Return the folder of the unpacked result."""
    settings = [f"-Cbuild-dir={build_folder}", f"-Ccompile-args=-j{len(os.sched_getaffinity(0))}"]
    environment = wheel_toolchain.environment_for(python)
    run(python, "-m", "build", "--wheel", "--no-isolation", *settings, "--outdir", into, ROOT, env=environment)
    run("wheel", "unpack", "--dest", into / "unpacked", next(into.glob("*.whl")))
    return next((into / "unpacked").iterdir())


def copy_conda_licences(prefix: Path, used: set[Path], into: Path) -> None:
    for record in (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")):
        if SYSTEM_PACKAGES.fullmatch(record["name"]) or used.isdisjoint(prefix / file for file in record["files"]):
            continue
        package = Path(record["extracted_package_dir"])
        for folder in (package / "info/licenses", package / "share/licenses"):
            if folder.exists():
                shutil.copytree(folder, into / record["name"], dirs_exist_ok=True)


def copy_other_licences(python: Path, into: Path) -> None:
    packages = next(python.parents[1].glob("lib/python3.??/site-packages"))
    # nanobind carries robin-map, whose licence is only at the top of its headers.
    header = (packages / "nanobind/ext/robin_map/include/tsl/robin_map.h").read_text()
    notices = {
        "asmjit": Path("/usr/share/doc/libasmjit-dev/copyright").read_text(),
        "gcc": Path("/usr/share/common-licenses/GPL-3").read_text(),  # libgomp and libstdc++ bring only its exception.
        "nanobind": next(packages.glob("nanobind-*.dist-info/**/LICENSE")).read_text(),
        "robin-map": header[: header.index("#ifndef")],
    }
    for name, notice in notices.items():
        (into / name).mkdir()
        (into / name / "LICENSE").write_text(notice)


def add_licences(tree: Path, python: Path, build_folder: Path, copied: set[Path]) -> None:
    """Go by the headers that the compiler read too, which covers static and header-only libraries."""
    listing = output_of(python.with_name("ninja"), "-C", build_folder, "-t", "deps")
    used = copied | {Path(os.path.normpath(build_folder / word)) for word in set(listing.split())}
    licences = next(tree.glob("*.dist-info")) / "licenses"
    for prefix in (PREFIX, build_folder / "tools/prerequisites/packages"):
        copy_conda_licences(prefix, used, licences)
    copy_other_licences(python, licences)


def audit(wheel: Path) -> None:
    report = " ".join(output_of("auditwheel", "show", wheel).split())
    oldest = re.search(r'following platform tag: "manylinux_2_(\d+)_x86_64"', report)
    if not oldest or int(oldest[1]) > GLIBC_MINOR:
        sys.exit(f"No wheel was written, since auditwheel says: {report}")
    print(f"ok      auditwheel: it needs glibc 2.{oldest[1]}", flush=True)


def build(version: str, check_with: str | None) -> None:
    python, build_folder = wheel_toolchain.python_of(version), FOLDER / version
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tree = compile_wheel(python, build_folder, scratch / "compiled")
        add_licences(tree, python, build_folder, bundle(tree, PREFIX))
        description = next(tree.glob("*.dist-info/WHEEL"))
        description.write_text(description.read_text().replace("-linux_x86_64", f"-manylinux_2_{GLIBC_MINOR}_x86_64"))
        run("wheel", "pack", "--dest-dir", scratch, tree)
        wheel = next(scratch.glob("*.whl"))
        audit(wheel)
        run(
            sys.executable, ROOT / "tools/check_wheel.py", wheel, "--python", check_with or python, "--sysroot", SYSROOT
        )
        (ROOT / "dist").mkdir(exist_ok=True)
        print("Wrote", shutil.move(wheel, ROOT / "dist" / wheel.name))


def version_of(python: str) -> str:
    return output_of(python, "-c", "import sys; print('{}.{}'.format(*sys.version_info))").strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev wheel", description=__doc__)
    parser.add_argument(
        "pythons",
        nargs="+",
        metavar="PYTHON",
        help=f"{', '.join(VERSIONS)}, or a Python program, whose PyTorch the check then uses too",
    )
    for chosen in parser.parse_args().pythons:
        program = shutil.which(chosen)
        version = version_of(program) if program else chosen.removeprefix("python")
        if version not in VERSIONS:
            parser.error(f"{chosen} is none of the Pythons {', '.join(VERSIONS)}")
        build(version, program and os.path.abspath(program))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"No wheel was written: `{' '.join(map(str, error.cmd[:3]))}` failed")
