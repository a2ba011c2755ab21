"""The installed library: from C through the example, and call by call through ctypes."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import pytest
import torch
from torch import nn
from torch.export import Dim

from exporting import EXAMPLES, PREFIX, save

OK, USAGE, LOAD, INPUT, RUN, MEMORY = range(6)
DTYPE = [("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)]
SIZES = POINTER(c_int64)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int),
        ("id", c_int),
        ("ndim", c_int),
        *DTYPE,
        ("shape", SIZES),
        ("strides", SIZES),
        ("offset", c_uint64),
    )


class Port(ctypes.Structure):
    _fields_ = (("name", c_char_p), *DTYPE, ("rank", c_int32), ("sizes", SIZES), ("least", SIZES), ("most", SIZES))


@pytest.fixture(scope="module")
def c():
    library = ctypes.CDLL(str(PREFIX / "lib/libtiercel.so"))
    library.tiercel_last_error.restype = library.tiercel_result_name.restype = c_char_p
    library.tiercel_input.restype = library.tiercel_output.restype = POINTER(Port)
    library.tiercel_result_tensor.restype = POINTER(DLTensor)
    return library


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3)

    def forward(self, ids, total):
        rows = self.table(ids)
        return {"rows": rows.T, "total": total.add_(rows.sum())}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, dynamic = Counting(), ({0: Dim("count", min=3, max=50)}, None)
    path = tmp_path_factory.mktemp("c") / "counting.pt2"
    return model, save(path, model, torch.arange(3), torch.zeros(()), dynamic=dynamic)


def load(c, path, options=None):
    model = c_void_p()
    assert c.tiercel_load(os.fsencode(path), options, byref(model)) == OK, c.tiercel_last_error()
    return model


def described(x, **changes):
    shape, strides = ((c_int64 * x.ndim)(*values) for values in (x.shape, x.stride()))
    tensor = DLTensor(x.data_ptr(), 1, 0, x.ndim, 2 * x.is_floating_point(), 8 * x.itemsize, 1, shape, strides, 0)
    for name, value in changes.items():
        setattr(tensor, name, value)
    return tensor


def call(c, model, *tensors):
    inputs, result = [x if isinstance(x, DLTensor) else described(x) for x in tensors], c_void_p(1)
    return c.tiercel_call(model, (DLTensor * len(inputs))(*inputs), c_size_t(len(inputs)), byref(result)), result


def taken(c, result, index):
    managed, new_capsule = c_void_p(), ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)
    assert c.tiercel_result_export(result, c_size_t(index), byref(managed)) == OK
    return torch.from_dlpack(new_capsule(("PyCapsule_New", ctypes.pythonapi))(managed, b"dltensor", None))


def counter(c, name):
    value = c_int64()
    assert c.tiercel_counter(name, byref(value)) == OK
    return value.value


def test_the_example_builds_against_an_installed_copy(saved, tmp_path):
    environment = {"PATH": os.defpath, "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "tiercel"], env=environment, text=True).split()
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *strict, EXAMPLES / "run_model.c", *flags, "-o", tmp_path / "run"], check=True)
    model, path = saved
    lines = subprocess.check_output([tmp_path / "run", path, "tier=baseline"], env={}, text=True).splitlines()
    row, got = model.table.weight[1], {name: float(value) for name, value in map(str.split, lines)}
    assert got == pytest.approx(
        {"rows": row[0].item(), "total": 1 + 12 * row.sum().item(), "calls.baseline": 2}, abs=1e-4
    )


def test_it_exports_only_its_own_names():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", PREFIX / "lib/libtiercel.so"], text=True)
    assert {line.split()[-1].split("_")[0] for line in symbols.splitlines()} == {"tiercel"}


def test_describing(c, saved):
    model = load(c, saved[1])
    ids, rows = c.tiercel_input(model, c_size_t(0)).contents, c.tiercel_output(model, c_size_t(0)).contents
    assert (c.tiercel_input_count(model), c.tiercel_output_count(model)) == (2, 2)
    assert (ids.name, ids.code, ids.bits, ids.rank, ids.sizes[0], ids.least[0], ids.most[0]) == (
        b"ids",
        0,
        64,
        1,
        -1,
        3,
        50,
    )
    assert (rows.name, rows.sizes[:2], rows.most[:2]) == (b"rows", [3, -1], [3, 50])
    assert not c.tiercel_input(model, c_size_t(2))
    c.tiercel_model_free(model)


@pytest.mark.parametrize("tier", [b"interpreter", b"baseline", b"optimized"])
def test_calls_use_the_callers_memory_and_results_outlive_the_model(c, saved, tier):
    model, before = load(c, saved[1], b"threads=1, freeze=false,tier=" + tier), counter(c, b"calls." + tier)
    ids, total, eager_total = torch.randint(5, (14,))[::2], torch.zeros(()), torch.zeros(())
    for _ in range(3):
        (status, result), want = call(c, model, ids, total), saved[0](ids, eager_total)
        assert (status, c.tiercel_result_count(result), c.tiercel_result_name(result, c_size_t(1))) == (OK, 2, b"total")
        assert c.tiercel_result_tensor(result, c_size_t(1)).contents.data == total.data_ptr()
        rows = taken(c, result, 0)
        c.tiercel_result_free(result)
    c.tiercel_model_free(model)
    torch.testing.assert_close({"rows": rows, "total": total}, want, check_stride=True)
    assert counter(c, b"calls." + tier) - before == 2 + (tier == b"interpreter")
    assert c.tiercel_wait() == OK


def test_each_failure_has_a_status_and_a_message_and_harms_nothing(c, saved, tmp_path):
    model, other, ids, total = load(c, saved[1]), c_void_p(1), torch.arange(3), torch.zeros(())
    (tmp_path / "huge.tir").write_text("def f(): return ones(1 << 45)")
    for action, status, message in [
        (lambda: c.tiercel_load(b"absent.pt2", None, byref(other)), LOAD, "absent.pt2: No such file"),
        (lambda: c.tiercel_load(None, None, byref(other)), USAGE, "`path` is NULL"),
        (
            lambda: c.tiercel_load(os.fsencode(saved[1]), b"tier=fast", byref(other)),
            USAGE,
            "'tier=fast' is not an option",
        ),
        (
            lambda: c.tiercel_load(os.fsencode(saved[1]), b"threads=0", byref(other)),
            USAGE,
            "'threads=0' is not an option",
        ),
        (lambda: c.tiercel_counter(b"mood", byref(c_int64())), USAGE, "no counter named 'mood'"),
        (lambda: call(c, None)[0], USAGE, "`model` is NULL"),
        (lambda: call(c, model, ids)[0], INPUT, "the input total is missing"),
        (lambda: call(c, model, ids, total, total)[0], INPUT, "got 3 inputs, but there are 2"),
        (lambda: call(c, model, ids.int(), total)[0], INPUT, "but is an int32[3] tensor"),
        (lambda: call(c, model, ids[:2], total)[0], INPUT, "ids.shape[0] must be at least 3"),
        (lambda: call(c, model, described(ids, device=2), total)[0], INPUT, "ids is not on the CPU"),
        (lambda: call(c, model, described(ids, data=None), total)[0], INPUT, "ids has no data"),
        (lambda: call(c, model, described(ids, offset=3), total)[0], INPUT, "ids is not aligned"),
        (lambda: call(c, model, described(ids, code=1), total)[0], INPUT, "a dtype that Tiercel lacks"),
        (lambda: call(c, model, ids + 4, total)[0], RUN, "index 6 is out of range"),
        (lambda: call(c, load(c, tmp_path / "huge.tir"))[0], MEMORY, "out of memory"),
    ]:
        assert action() == status
        assert message in c.tiercel_last_error().decode()
    assert (other.value, call(c, model)[1].value, total.item()) == (None, None, 0)
    assert call(c, model, described(ids, strides=None), total)[0] == OK


def test_threads_share_a_model_and_keep_their_own_errors(c, saved):
    def work(count):
        ids = torch.randint(5, (count,))
        status, result = call(c, model, ids, torch.zeros(()))
        if count > 50:
            return status == INPUT and c.tiercel_last_error().endswith(b"but is %d" % count)
        return torch.equal(taken(c, result, 0), saved[0].table(ids).T)

    model = load(c, saved[1])
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [3 + k * 7 % 60 for k in range(300)]))


def test_an_embedded_shell_sees_the_programs_model_and_memory(c, saved):
    model, shell, output, total = load(c, saved[1]), c_void_p(), c_char_p(), torch.zeros(())
    assert call(c, model, torch.arange(3), total)[0] == OK
    assert c.tiercel_shell_create(None, byref(shell)) == OK
    assert c.tiercel_shell_add_model(shell, b"served", model) == OK
    assert c.tiercel_shell_add_tensor(shell, b"total", byref(described(total))) == OK
    c.tiercel_model_free(model)
    assert c.tiercel_shell_execute(shell, b":variants served\ntotal.fill_(7)", byref(output)) == OK
    assert output.value == b"counting, variant 1: runs: 1 on interpreter\ntensor(7.)\n"
    assert total.item() == 7
    assert (
        c.tiercel_shell_execute(shell, b"oops\n:tier baseline\nserved(arange(3), total)['rows'].shape", byref(output))
        == RUN
    )
    assert b"'oops' is not defined" in c.tiercel_last_error()
    assert output.value.endswith(b"(3, 3)\n")
    c.tiercel_shell_free(shell)
