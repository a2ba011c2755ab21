import signal

import pytest
import torch

pytest.register_assert_rewrite("compare", "exporting")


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
def isa(request, monkeypatch):
    """A CPU without AVX-512 still runs its schedules, through LLVM."""
    monkeypatch.setenv("TIERCEL_ISA", request.param)
