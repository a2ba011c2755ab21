"""``tiercel.profile`` and ``tiercel.explain``."""

import inspect
import operator
import os
from collections.abc import Callable
from typing import Any, Self

import torch

from tiercel import _core, _private
from tiercel._dynamo_history import DynamoWatch, origin_of, recompilations_of
from tiercel._jit import mark_of
from tiercel._load import Loaded

_MOST_THREADS = 1024


class _Profile:
    def __init__(self, watches_dynamo: bool = True, looks_back: bool = False, for_threads: int = 0) -> None:
        self._core, self._watches_dynamo, self._looks_back = _core.Profile(for_threads), watches_dynamo, looks_back
        self._watch: DynamoWatch | None = None
        self._is_running = False

    def __enter__(self) -> Self:
        if self._is_running:
            raise RuntimeError("this profile is already running")
        watches = self._watches_dynamo and _private.has(_private.HISTORY)  # This imports Dynamo, so it is not timed.
        self._core.start()
        self._watch = DynamoWatch(self._core) if watches else None
        self._is_running = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._core.stop()
        self._is_running = False
        self._so_far()
        watch, self._watch = self._watch, None
        if watch:
            watch.finish()

    def _so_far(self) -> _core.Profile:
        if self._watch:
            self._watch.catch_up()
            if self._looks_back:
                self._watch.look_back()
        return self._core

    def __repr__(self) -> str:
        return self._so_far().text().rstrip()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, if the path ends in ``.json``, or a page, if it ends in ``.html``."""
        self._so_far().save(os.fsencode(path))


def profile(*, for_threads: int | None = None) -> _Profile:
    """Return a context that finds where the time inside it goes, on any thread. Print it, or ``save`` it.

    With ``for_threads``, it also shows how evenly the kernels would divide among that many threads.
    """
    if for_threads is not None and not 1 <= operator.index(for_threads) <= _MOST_THREADS:
        raise ValueError(f"for_threads must be from 1 to {_MOST_THREADS}, not {for_threads}")
    return _Profile(looks_back=True, for_threads=for_threads or 0)


class _Explanation(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def _explain_marked(call: Callable[[], Any]) -> str:
    marks: dict[int, str] = {}
    with _Profile(watches_dynamo=False) as seen:
        graphs = _core.reports_during(lambda: _core.mark_reports_during(call, marks))
    sites = list(reversed(marks.values())) or [
        "It ran as plain Python, since jit is disabled or a debugger, a tracer or one of PyTorch's modes is watching.\n"
    ]
    return _Explanation("\n".join([*sites, *(text for _, text in graphs), seen._core.incidents()]).rstrip())


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Call ``f`` once, and describe each graph that ran: its variants, guards, effects and kernels.

    It also lists the ops that ran in PyTorch, and Dynamo's graph breaks and recompilations. ``f`` is compiled first,
    unless it is from ``tiercel.jit``, ``torch.compile`` or ``tiercel.load``. What ``tiercel.jit`` has marked is
    recorded in this call if no recording fits, and described with its recordings and why any recording stopped.
    """
    if mark_of(f) or (inspect.ismethod(f) and mark_of(f.__self__)):
        return _explain_marked(lambda: f(*args, **kwargs))
    is_compiled = isinstance(f, Loaded | _private.OptimizedModule) or hasattr(f, "_torchdynamo_orig_callable")
    compiled = f if is_compiled or getattr(f, "_compiled_call_impl", None) else torch.compile(f, backend="tiercel")
    with _Profile() as seen:
        reports = _core.reports_during(lambda: compiled(*args, **kwargs))
    parts = ["".join(f"{line}\n" for line in origin_of(name)) + text for name, text in reports]
    if not parts:
        code = getattr(inspect.unwrap(getattr(getattr(f, "_orig_mod", f), "forward", f)), "__code__", None)
        parts = ["\n".join(["No graph ran in Tiercel.", *(recompilations_of(code) if code else ()), ""])]
    return _Explanation("\n".join([*parts, seen._core.incidents()]).rstrip())
