"""Runs the project's programs on the stand-ins for CUDA's libraries, which are in tests/cuda."""

import collections
import os
import subprocess
from pathlib import Path

BUILT = Path(__file__).parents[2] / "build/tests/cuda"


def environment(folder, library=BUILT / "libstand_in.so", **settings):
    """The kernels' sources and the stand-ins' log go to `folder`."""
    for name in ("libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13", "libcudnn.so.9"):
        if not (folder / name).exists():
            (folder / name).symlink_to(library)
    places = dict.fromkeys(("TIERCEL_CUDA_LIBRARIES", "STAND_IN_FOLDER", "TIERCEL_CACHE_DIR"), str(folder))
    return os.environ | places | {"ASAN_OPTIONS": "exitcode=4:detect_leaks=0", **settings}


def run(folder, *command, script="", code=0, **settings):
    done = subprocess.run(
        list(map(str, command)),
        input=script,
        env=environment(folder, **settings),
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == code, f"{script}\n{done.stdout}{done.stderr}"
    return done


def take_lines(folder):
    """What the stand-ins did, in order, since the last time that this was asked."""
    (log := Path(folder, "log")).touch()
    lines = log.read_text().splitlines()
    log.unlink()
    return lines


def take_log(folder):
    return collections.Counter(take_lines(folder))


def kernels_in(folder):
    return [path.read_text() for path in sorted(Path(folder).glob("*.cu"))]
