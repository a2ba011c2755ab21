"""The options of ``tiercel.jit``, and the ``mode=`` and ``options=`` of ``torch.compile``."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

from tiercel import _private

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_TIERS = ("auto", "interpreter", "baseline", "optimized")


@dataclasses.dataclass(frozen=True)
class Options:
    tier: str = "auto"
    freeze: bool = False
    fallback: bool = True
    check: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.tier, str) or self.tier not in _TIERS:
            raise ValueError(f"Tiercel's tier must be one of {', '.join(_TIERS)}, but is {self.tier!r}")
        for name in ("freeze", "fallback", "check"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"Tiercel's {name} must be True or False, but is {getattr(self, name)!r}")


_NAMES = [field.name for field in dataclasses.fields(Options)]


@functools.cache
def _warn_once_of_ignored(names: tuple[str, ...]) -> None:
    warnings.warn(f"Tiercel ignores Inductor's options: {', '.join(names)}", stacklevel=2)


def _is_inductor_option(name: object) -> bool:
    known = _private.list_options() if _private.has(_private.INDUCTOR_OPTIONS) else ()
    return isinstance(name, str) and name.replace("-", "_") in known


def parse_options(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
    given = dict(options or {})
    foreign = tuple(name for name in given if name not in _NAMES and _is_inductor_option(name))
    settings = parse_own_options({name: value for name, value in given.items() if name not in foreign})
    if foreign:
        _warn_once_of_ignored(foreign)
    return settings


def parse_own_options(options: Mapping[str, Any]) -> Options:
    if unknown := [name for name in options if name not in _NAMES]:
        raise ValueError(f"unknown option {unknown[0]!r}; Tiercel's options are {', '.join(_NAMES)}")
    return Options(**options)
