"""Runs the fuzzer's programs on the stand-in driver beside the interpreter, and has the real NVRTC compile them.

python tests/python/emulate_cuda.py [--first SEED] [--count N]
"""

import argparse
import ctypes
import re
import tempfile
from pathlib import Path

import nvidia.cu13
import safetensors.torch
import torch

from fuzz_programs import random_program
from stand_in import BUILT, kernels_in, run


def emulate(folder, script):
    """Fails if a shell on the GPU ever differs from one on the interpreter. Gives the errors that both have shown."""
    return run(folder, BUILT / "twin-shells", script=script).stdout


def spilled_bytes(source, architecture):
    """Compiles it to a cubin, which must succeed."""
    nvrtc, program = ctypes.CDLL(f"{nvidia.cu13.__path__[0]}/lib/libnvrtc.so.13"), ctypes.c_void_p()
    options = [b"-arch=sm_%d" % architecture, b"--std=c++17", b"--fmad=false", b"-w", b"--ptxas-options=-v"]
    options.append(b"--no-cache")  # A hit would leave no log.
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    status, size = (
        nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)),
        ctypes.c_size_t(),
    )
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()
    return max(map(int, re.findall(rb"(\d+) bytes spill stores", log.value)))


def script_of(seed, folder):
    """The program and its calls, with arguments that have their strides and share their storages."""
    program = random_program(seed)
    lines = [program.text()]
    for number, call in enumerate(program.calls):
        *tensors, scalar = call.arguments()
        keys = [str(x.untyped_storage()._cdata) for x in tensors]
        storages = {key: x.new_empty(0).set_(x.untyped_storage()).clone() for key, x in zip(keys, tensors, strict=True)}
        safetensors.torch.save_file(storages, folder / f"{seed}_{number}.safetensors")
        lines.append(f"s = load('{seed}_{number}.safetensors')")
        for place, (key, x) in enumerate(zip(keys, tensors, strict=True)):
            lines.append(
                f"a{place} = s['{key}'][{x.storage_offset()}:].as_strided({list(x.shape)}, {list(x.stride())})"
            )
        # The program's own names say which results may be rounded differently.
        results = "".join(f"{name}_{place}, " for place, name in enumerate(program.results))
        lines.append(f"{results or 'y'} = fuzzed({''.join(f'a{place}, ' for place in range(len(tensors)))}{scalar})")
    return "\n".join(lines) + "\n"


def fuzz(seeds, folder):
    """A call may raise, as eager's would, but not for CUDA's sake. Returns the number of kernels."""
    with torch.no_grad():
        for seed in seeds:
            errors = emulate(folder, script_of(seed, folder))
            assert not re.search("internal error|expected .*, but found", errors), f"seed {seed}: {errors}"
    for source in kernels_in(folder):
        for architecture in (80, 90):
            spilled_bytes(source, architecture)
    return len(kernels_in(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kernels = fuzz(range(options.first, options.first + options.count), Path(folder))
    print(f"{options.count} programs agree, and NVRTC compiles their {kernels} kernels")


if __name__ == "__main__":
    main()
