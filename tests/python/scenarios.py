"""What happens to a process that runs Tiercel. test_processes.py gives each a process of its own: scenarios.py NAME."""

import contextlib
import ctypes
import errno
import gc
import itertools
import os
import resource
import signal
import struct
import sys
import threading
import time
import warnings
from pathlib import Path

import torch

import tiercel
from compare import counting, executable_bytes

_numbers = itertools.count(2)
held = []  # until the process ends


def program(tier, k):
    path = Path(f"f{os.getpid()}_{threading.get_ident()}.tir")
    path.write_text(f"def f(x):\n    return (conv1d(x[None], x[:3, :, None])[0] @ x * {k}).softmax(1).cumsum(1)\n")
    return tiercel.load(path, {"tier": tier})


class Fresh:
    """A function whose kernels no other has."""

    def __init__(self, tier="auto", size=24):
        self.k, self.x = 1 / next(_numbers), torch.rand(size, size) / size
        self.function, x = program(tier, self.k), self.x.double()
        self.want = (x[:3] @ x @ x * self.k).softmax(1).cumsum(1).float()

    def call(self, times=1):
        """Gives the tier of the last call."""
        for _ in range(times):
            with counting() as gained:
                assert torch.allclose(self.function(self.x), self.want, atol=1e-5)
        return next(iter(gained.calls))

    def reaches(self, tier, seconds=60):
        deadline = time.monotonic() + seconds
        while self.call() != tier:
            assert time.monotonic() < deadline
        return True


def compiling_in_background(count=10):
    """On this target, a function's second call queues all its kernels."""
    os.environ["TIERCEL_ISA"] = "portable"
    functions = [Fresh() for _ in range(count)]
    for each in functions:
        each.call(2)
    del os.environ["TIERCEL_ISA"]
    return functions


def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        torch.set_num_threads(1)  # PyTorch's own kernels would hang in libgomp.
        try:
            work()
        except BaseException as error:
            print(repr(error), flush=True)
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def keep_busy(tiers):
    """Threads that record, compile and drop functions without end."""

    def work(tier, inputs):
        for x in itertools.cycle(inputs):
            function = program(tier, 1 / next(_numbers))
            for _ in range(3):
                function(x)

    threading.excepthook = lambda failure: (print(failure), os._exit(1))
    for tier in tiers:
        inputs = [torch.rand(size, size) for size in range(24, 74)]
        threading.Thread(target=work, args=(tier, inputs), daemon=True).start()


def workers_forked_after_warm_up_keep_promoting():
    warm = Fresh(size=200)
    assert warm.call(2) == "baseline"
    queued = compiling_in_background()
    in_child(lambda: (queued[-1].reaches("optimized"), warm.reaches("optimized"), Fresh(size=200).reaches("optimized")))


def data_loader_workers_start_during_a_compilation():
    functions = compiling_in_background()
    compiled = torch.compile(lambda x: (x * 2 + 1).sum(), backend="tiercel")
    compiled(torch.ones(1 << 18)), compiled(torch.ones(1 << 18))

    def collate(places):
        return functions[places[0]].call(3), compiled(torch.ones(1 << 18)).item()

    loader = torch.utils.data.DataLoader(range(8), num_workers=2, collate_fn=collate, timeout=100)
    assert [total for _, total in loader] == [3 << 18] * 8


def forks_meet_other_threads_anywhere():
    Fresh("optimized").call(2)
    keep_busy(["baseline", "optimized", "interpreter"])
    for _ in range(25):
        in_child(lambda: [Fresh(tier, 31).call(2) for tier in ("baseline", "optimized")])


def the_process_exits_during_compilations_and_calls():
    held.append(compiling_in_background())
    keep_busy(["baseline", "optimized", "interpreter", "auto"])
    time.sleep(0.5)


def the_process_exits_while_calls_have_pytorch_make_views():
    """PyTorch lets go of the GIL to make each view, and again to free it."""
    Path("views.tir").write_text("def f(x):\n    return x.unbind(0)\n")
    views, x = tiercel.load("views.tir"), torch.ones(200, 2)
    assert len(views(x)) == 200

    def work():
        while True:
            views(x)

    for _ in range(4):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.2)


def ctrl_c_stops_a_wait_and_the_next_call_works():
    functions = compiling_in_background(40)
    threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
    try:
        tiercel.wait()
    except KeyboardInterrupt:
        assert functions[-1].call() == "interpreter"
    else:
        raise AssertionError("the wait went on")
    for delay in (0.001, 0.004, 0.015):
        fresh, timer = Fresh("optimized"), threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with contextlib.suppress(KeyboardInterrupt):
            timer.start()
            fresh.call(2)
            time.sleep(30)
        assert fresh.call(2) == "optimized"


def ctrl_c_ends_the_process_during_a_compilation():
    held.append(compiling_in_background(40))
    signal.raise_signal(signal.SIGINT)


def megabytes(field="VmRSS"):
    return (
        int(next(line for line in Path("/proc/self/status").read_text().splitlines() if field in line).split()[1]) >> 10
    )


CELL = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(3000, 3000))

    def forward(self, x):
        y = x @ (self.weight + 1)
        return (y[:, None] * y[:, :, None]).sort(0)[0].sum()

model = torch.compile(Model(), backend="tiercel", options={"tier": "optimized", "freeze": True})
results = [model(torch.rand(2, 3000)) for _ in range(3)]
"""


def a_dropped_model_frees_its_code_and_memory():
    """As a notebook does, it runs the cell's text anew in one namespace."""
    namespace, sizes = {"torch": torch, "__name__": "__main__"}, []
    for _ in range(4):
        exec(CELL, namespace)
        gc.collect()
        namespace["model"](torch.rand(2, 3000))
        sizes.append(megabytes())
    with_code = executable_bytes()
    del namespace["model"], namespace["Model"]
    gc.collect()
    gc.collect()
    assert sizes[-1] - sizes[1] < 30, sizes
    assert sizes[-1] - megabytes() > 250, (sizes, megabytes())
    assert executable_bytes() < with_code


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def warning_of(text):
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    assert {text in str(each.message) for each in caught} == {True}, [each.message for each in caught]


def no_memory():
    Path("large.tir").write_text("def f(x):\n    return (x[:, None] * x).sort()[0].amax(0)\n")
    large, x = tiercel.load("large.tir", {"tier": "baseline"}), torch.ones(9000)
    fresh, hot = Fresh("optimized"), Fresh(size=200)
    large(x[:9]), fresh.call(), hot.call()
    with limited(resource.RLIMIT_AS, megabytes("VmSize") + 12 << 20):
        for _ in range(2):
            try:
                large(x)
            except RuntimeError as error:
                message = str(error)
            assert "out of memory" in message
        with warning_of("stays on the baseline tier, because compiling it failed: out of memory"):
            assert fresh.call(2) == "baseline"
        with warnings.catch_warnings(action="ignore"):
            assert hot.call(500) == "baseline"
    assert large(x[:2000]).sum() == 2000
    assert Fresh("optimized").call(2) == "optimized"


SETTINGS = "[2, 1], [1, 0], [1, 2], False, [0, 0], 2, [True, True, False]"


def forbid_executable_memory():
    """For this process, as SELinux's `execmem` does: only a file's pages may be executable."""
    load, equal, has_bits, give = 0x20, 0x15, 0x45, 0x06
    mmap, mprotect, executable, anonymous, allow, deny = 9, 10, 4, 0x20, 0x7FFF0000, 0x50000 | errno.EACCES
    number, protection, flags = 0, 32, 40
    program = [
        *((load, 0, 0, number), (equal, 3, 0, mprotect), (equal, 0, 5, mmap)),
        *((load, 0, 0, flags), (has_bits, 0, 3, anonymous)),
        *((load, 0, 0, protection), (has_bits, 0, 1, executable), (give, 0, 0, deny), (give, 0, 0, allow)),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    prctl, no_new_privileges, set_filter = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_filter, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0


def no_executable_memory():
    Path("g.tir").write_text(f"def g(y, x, w):\n    return convolution_backward(y, x, w, None, {SETTINGS})[:2]\n")
    operands = torch.randn(2, 6, 4, 4), torch.randn(2, 4, 7, 6), torch.randn(6, 2, 3, 2)
    want = eval(f"torch.ops.aten.convolution_backward(*operands, None, {SETTINGS})[:2]")
    functions = [Fresh(tier) for tier in ("auto", "optimized")]
    forbid_executable_memory()
    for each in functions:
        with warning_of("stays on the interpreter tier, because compiling it failed: there is no executable memory"):
            assert each.call(3) == "interpreter"
    torch.testing.assert_close(tiercel.load("g.tir")(*operands), want)


def cache_entries():
    return {path.name: path.stat().st_size for path in Path(os.environ["TIERCEL_CACHE_DIR"]).glob("kernels/*")}


def a_full_disk_loses_only_the_cache():
    fresh = Fresh("optimized")
    with limited(resource.RLIMIT_FSIZE, 200), warnings.catch_warnings(action="error"):
        assert fresh.call(2) == "optimized"
    assert cache_entries() == {}
    assert Fresh("optimized").call(2) == "optimized"
    assert cache_entries()


def a_process_is_killed_while_it_writes_the_cache():
    fresh = Fresh("optimized")
    if (child := os.fork()) == 0:
        torch.set_num_threads(1)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        with limited(resource.RLIMIT_CORE, 0), limited(resource.RLIMIT_FSIZE, 0):
            fresh.call(2)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert list(cache_entries().values()) == [0]
    with counting() as gained:
        assert fresh.call(2) == "optimized"
    assert len(cache_entries()) == 1 + gained.kernels_compiled


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    globals()[sys.argv[1]]()
