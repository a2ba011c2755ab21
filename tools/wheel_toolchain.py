"""The compiler, libraries and Pythons that wheels are built with. All are conda-forge's, made for glibc 2.28."""

import os
import subprocess
import tomllib
from pathlib import Path

from prerequisites import conda_forge

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build-wheel"
PREFIX = FOLDER / "toolchain"
SYSROOT = PREFIX / "x86_64-conda-linux-gnu/sysroot"
GLIBC_MINOR = 28
PACKAGES = [
    *("gxx_linux-64 ==14.4.0", f"sysroot_linux-64 ==2.{GLIBC_MINOR}", "pkg-config", "llvmdev ==19.1.7"),
    *("cli11 2.*", "fmt ==9.1.0", "libboost-headers", "libedit", "libzip 1.*", "nlohmann_json 3.*"),
    *("xxhash", "zlib", "zstd"),
]
BUILD_TOOLS = ["build", "ninja", *tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]]
# conda-forge lacks asmjit. Debian's archive calls nothing that glibc 2.28 lacks.
LINKS = {
    "include/asmjit": "/usr/include/asmjit",
    "lib/libasmjit.a": "/usr/lib/x86_64-linux-gnu/libasmjit.a",
    "bin/llvm-config-19": "llvm-config",
}


def python_of(version: str) -> Path:
    prefix = FOLDER / f"python{version}"
    conda_forge.install(
        [f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}", "pip"], prefix
    )
    python = prefix / "bin/python"
    pins = ["-c", ROOT / "tools/requirements.txt"]
    subprocess.run([python, "-m", "pip", "install", "-q", "--root-user-action=ignore", *pins, *BUILD_TOOLS], check=True)
    return python


def environment_for(python: Path) -> dict[str, str]:
    conda_forge.install(PACKAGES, PREFIX)
    (PREFIX / "include/iconv.h").unlink(missing_ok=True)  # It comes with LLVM's packages, and would hide glibc's.
    for link, target in LINKS.items():
        if not (PREFIX / link).is_symlink():
            (PREFIX / link).symlink_to(target)
    return os.environ | {
        "PATH": os.pathsep.join([str(PREFIX / "bin"), str(python.parent), os.environ["PATH"]]),
        "CXX": "ccache x86_64-conda-linux-gnu-g++",
        "CXXFLAGS": f"-isystem {PREFIX}/include",
        "LDFLAGS": f"-L{PREFIX}/lib -Wl,-rpath-link,{PREFIX}/lib -lrt",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros",
    }
