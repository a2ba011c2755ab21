"""A pytest plugin under which Tiercel takes PyTorch's CPU tensors for a GPU's, and so runs them on the stand-in driver.

PyTorch's CPU kernels then play its CUDA kernels. The process needs `stand_in.environment`, with STAND_IN_SHARES_MEMORY.
"""

import collections
import ctypes
import sys
import warnings
import weakref
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object

import torch
import torch._dynamo

assert "tiercel" not in sys.modules
_CUDA, _NAME, _TABLE_WORDS = 2, b"dlpack_exchange_api", 7
_Describe = PYFUNCTYPE(c_int, py_object, POINTER(c_int))
_empty = torch._C._dynamo.guards._empty_strided_cpu
_freed = collections.defaultdict(list)

current_stream = c_void_p()
free_bytes = sys.maxsize


def on_cpu(tensor):
    """Exempts its storage."""
    tensor.untyped_storage().is_really_on_cpu = True
    return tensor


def is_on_cpu(tensor):
    return hasattr(tensor.untyped_storage(), "is_really_on_cpu")


@_Describe
def _describe(tensor, described):
    try:
        _real_describe(tensor, described)
    except (RuntimeError, BufferError):
        return -1
    if not is_on_cpu(tensor):
        described[2], described[3] = _CUDA, 0
    return 0


@PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
def _stream(device_type, ordinal, stream):
    stream[0] = current_stream
    return 0 if (device_type, ordinal) == (_CUDA, 0) else -1


def _empty_on_gpu(sizes, strides, dtype):
    """Like CUDA's allocator, it aligns, rounds sizes up, and hands out again what has been freed."""
    size = -torch.Size(sizes).numel() * dtype.itemsize // 4 * -4
    if size > free_bytes:
        raise torch.OutOfMemoryError("the pretended GPU is out of memory")
    if size == 0:
        return _empty(sizes, strides, dtype)
    address = _freed[size].pop() if _freed[size] else c_void_p()
    assert address or ctypes.CDLL(None).posix_memalign(ctypes.byref(address), 512, size) == 0
    memory = (ctypes.c_char * size).from_address(address.value)
    weakref.finalize(memory, _freed[size].append, address)
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return torch.frombuffer(memory, dtype=dtype).as_strided_(sizes, strides)


_pointer_in = PYFUNCTYPE(POINTER(c_void_p), py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule_of = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_real = _pointer_in(torch.Tensor.__dlpack_c_exchange_api__, _NAME)[:_TABLE_WORDS]
_real_describe = _Describe(_real[-2])
_table = (c_void_p * _TABLE_WORDS)(*_real[:-2], ctypes.cast(_describe, c_void_p), ctypes.cast(_stream, c_void_p))
torch.Tensor.__dlpack_c_exchange_api__ = _capsule_of(_table, _NAME, None)
torch.cuda.current_device = lambda: 0
torch._C._dynamo.guards._empty_strided_cuda = _empty_on_gpu
torch._C._dynamo.guards._empty_strided_cpu = lambda *args: on_cpu(_empty(*args))

from tiercel import _host  # noqa: E402
from tiercel._quantizing import op  # noqa: E402

torch._C._dynamo.guards._empty_strided_cpu = _empty
_host._KEYWORDS["cuda:0"] = _host._KEYWORDS.pop("cpu")

# Tiercel's own ops have one kernel for the CPU, and another for every other device.
_library = torch.library.Library("tiercel", "IMPL")
with warnings.catch_warnings(action="ignore"):
    _library.impl(op.quantized_linear, op.in_pytorch, "CPU", allow_override=True)
    _library.impl(op.decoded_weight, op._decode, "CPU", allow_override=True)
