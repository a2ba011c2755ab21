"""The state that PyTorch keeps for each device: autocast, and the generator of random numbers."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

CPU = torch.device("cpu")
# ROCm's devices call themselves "cuda" too.
DEVICE_TYPES = ("cpu",) if torch.version.hip else ("cpu", "cuda")

# By device type: the dtype, and whether it is on.
Autocast = tuple[tuple[torch.dtype, bool], ...]


def autocast_state() -> Autocast:
    return tuple((torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)) for kind in DEVICE_TYPES)


def _set_autocast(state: Autocast) -> None:
    for kind, (dtype, is_on) in zip(DEVICE_TYPES, state, strict=True):
        torch.set_autocast_dtype(kind, dtype)
        torch.set_autocast_enabled(kind, is_on)


@contextlib.contextmanager
def autocasting(state: Autocast) -> Iterator[None]:
    """It keeps no converted weights, which would outlive the block."""
    before, was_caching = autocast_state(), torch.is_autocast_cache_enabled()
    _set_autocast(state)
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        _set_autocast(before)
        torch.set_autocast_cache_enabled(was_caching)


@contextlib.contextmanager
def restoring_modes() -> Iterator[None]:
    """Undo what a graph does to this thread's state, even if tracing stops inside one of its `with` blocks."""
    depth = torch.autocast_increment_nesting()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()), autocasting(autocast_state()):
            yield
    finally:
        while (left := torch.autocast_decrement_nesting()) >= depth:
            pass
        if left == 0:
            torch.clear_autocast_cache()


def numbered(device: torch.device) -> torch.device:
    """Plain "cuda" is the current GPU, so a translation holds only while that stays the same."""
    return torch.device("cuda", chosen_gpu() or 0) if device.type == "cuda" and device.index is None else device


def chosen_gpu() -> int | None:
    """The current one, if there is a choice."""
    return torch.cuda.current_device() if torch.cuda.device_count() > 1 else None


def uses_several_gpus() -> bool:
    """It does not start CUDA."""
    return torch.cuda.is_initialized() and chosen_gpu() is not None


def name_of_plain_gpu(device: object) -> str | None:
    """The current GPU's, if `device` is "cuda" with no number, as a string or a device."""
    return str(numbered(torch.device("cuda"))) if str(device) == "cuda" and "cuda" in DEVICE_TYPES else None


def get_rng_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.cuda.get_rng_state(device)


def set_rng_state(state: torch.Tensor, device: torch.device) -> None:
    torch.set_rng_state(state) if device.type == "cpu" else torch.cuda.set_rng_state(state, device)


class Generators:
    """The present states of the CPU's generator, and of these devices'."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._states = {device: get_rng_state(device) for device in {CPU, *devices}}

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        later = Generators(self._states)
        self._restore()
        try:
            yield
        finally:
            later._restore()

    def _restore(self) -> None:
        for device, state in self._states.items():
            set_rng_state(state, device)
