"""Tiercel, a tiered JIT for tensor graphs: ``tiercel.jit(model)``, or ``torch.compile(model, backend="tiercel")``."""

from typing import Any

import torch  # noqa: F401  First, so that the extension shares its OpenMP.

from tiercel import _core
from tiercel._jit import disabled, jit
from tiercel._load import load
from tiercel._overrides import override_ops
from tiercel._profile import explain, profile
from tiercel._quantizing.model import quantize
from tiercel._region_options import region
from tiercel._shell import shell

__all__ = [
    "disabled",
    "explain",
    "jit",
    "load",
    "override_ops",
    "profile",
    "quantize",
    "region",
    "shell",
    "stats",
    "wait",
]


def stats() -> dict[str, Any]:
    """Return this process's totals.

    ``calls`` counts by tier and ``host_ops`` counts runs in PyTorch by op. ``guard_failures``, ``variants_compiled``,
    ``kernels_compiled``, ``compile_failures`` and ``cache_hits`` are numbers.
    """
    return _core.stats()


def wait() -> None:
    """Return once no compilation is queued or running."""
    _core.wait()
