import signal

import pytest
import torch

from oldest_torch import EXPECTED_FAILURES

pytest.register_assert_rewrite("compare", "exporting")


def pytest_collection_modifyitems(items):
    for reason, names in EXPECTED_FAILURES.items() if torch.__version__ < "2.12" else ():
        for item in (item for item in items if item.name.startswith(tuple(names))):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIERCEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def verifiers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIERCEL_VERIFY", "1")
        yield


@pytest.fixture(autouse=True, scope="session")
def children_heed_ctrl_c():
    """A script's background job ignores SIGINT, and so would each process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield


@pytest.fixture(params=["avx2", "avx512" if torch.backends.cpu.get_cpu_capability() == "AVX512" else "wide"])
def first_tier(request, monkeypatch):
    """The first that compiles, in each instruction set. A CPU without AVX-512 runs its schedules only through LLVM."""
    monkeypatch.setenv("TIERCEL_ISA", request.param)
    return "optimized" if request.param == "wide" else "baseline"
