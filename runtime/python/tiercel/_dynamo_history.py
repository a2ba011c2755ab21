"""What Dynamo did before Tiercel saw a graph: its graph breaks, its recompilations and the limits that it hit."""

import collections
import logging
import re
import time
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch.fx import GraphModule

from tiercel import _core, _private
from tiercel._places import frames_in, is_pytorchs, users_line

_LOGGER = logging.getLogger("torch._dynamo.convert_frame")
_LIMIT_WARNING = re.compile(
    r"torch._dynamo hit config\.(?P<limit>.*)\n +function: (?P<function>.*)\n +last reason: (?P<reason>.*)"
)
_CALLER = re.compile(r"Line: (\d+), Name: .*?, Filename: (.*)")
# A guard's comment may end with the line that needed it.
_GUARDS_LINE = re.compile(r"# (\S+):(\d+) in \S+")
_MOST_REMEMBERED = 4096
# By the graph's name: the function that it is part of, and the graph break that ends it.
_origins: collections.OrderedDict[str, tuple[weakref.ref[CodeType] | None, str]] = collections.OrderedDict()


def _gist(reason: object) -> str:
    """Dynamo puts a number before its reasons, and comments, hints and links after them."""
    return re.sub(r"^\d+/\d+(_\d+)?: |  +#.*", "", str(reason).strip().partition("\n")[0])


def describe(code: CodeType) -> str:
    return f"{code.co_name}, at {code.co_filename}:{code.co_firstlineno}"


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _place_of_break(cause: Any) -> str:
    frames = [frame for frame in cause.user_stack if frame and not is_pytorchs(frame.filename)]
    return "".join(f"{f.filename}:{f.lineno} ({f.line})" for f in frames[-1:])


def _describe_break(cause: Any) -> str:
    return ", at ".join(filter(None, (_gist(cause.reason), _place_of_break(cause))))


def _place_of_compilation(metrics: Any) -> str:
    """The line that the failed guard is for, or else the function, or else its call: the first that is the user's."""
    callers = map(_CALLER.match, getattr(metrics, "stack_trace", None) or ())
    stack = [(found[2], int(found[1])) for found in callers if found]
    if metrics.co_filename:
        stack.append((metrics.co_filename, metrics.co_firstlineno))
    reason = metrics.recompile_reason or ""
    stack += frames_in(reason)
    # A comment has only the end of a path. Of a range's two, the first is mostly just where the size was first used.
    for ending, line in _GUARDS_LINE.findall(reason)[-1:]:
        stack += [(file, int(line)) for file, _ in stack if file.endswith(ending)][-1:]
    return users_line(stack)


def remember_origin(name: str, module: GraphModule) -> None:
    context, cause = _private.TracingContext.try_get(), getattr(module, "compile_subgraph_reason", None)
    code = next(iter(getattr(context, "traced_code", ())), None)
    _origins[name] = code and weakref.ref(code), _describe_break(cause) if cause and cause.graph_break else ""
    if len(_origins) > _MOST_REMEMBERED:
        _origins.popitem(last=False)


def recompilations_of(code: CodeType) -> Iterator[str]:
    if not _private.has(_private.HISTORY):
        return
    for reason in dict.fromkeys(map(_gist, _private.utils.guard_failures.get(code, ()))):
        yield f"Dynamo compiled {code.co_name} again, because this guard failed: {reason}"
    if len(_private._debug_get_cache_entry_list(code)) >= _private.config.recompile_limit:
        yield f"{code.co_name} has reached Dynamo's recompile limit, and runs in eager when no graph of it fits"


def _origin(name: str) -> tuple[CodeType | None, str]:
    reference, ending = _origins.get("_".join(name.split("_")[:2]), (None, ""))
    return reference() if reference else None, ending


def titled(name: str) -> str:
    code, _ = _origin(name)
    return f"{name} (from {describe(code)})" if code and not is_pytorchs(code.co_filename) else name


def origin_of(name: str) -> Iterator[str]:
    """Lines about a graph, or about a region or a training graph that is named after one."""
    code, ending = _origin(name)
    if code:
        yield f"{name} is from {describe(code)}"
        yield from recompilations_of(code)
    if ending:
        yield f"{name} ends at a graph break: {ending}"


class DynamoWatch:
    """Gives a profile what Dynamo does from its making until `finish`."""

    def __init__(self, profile: _core.Profile) -> None:
        utils, self._profile = _private.utils, profile
        self._zero = time.time() * 1e3 - profile.now()
        # These hold on to the earlier ones, so that their ids stay their own.
        self._earlier = {id(each): each for each in (*utils.graph_break_reasons, *utils.get_compilation_metrics())}
        self._limit = getattr(utils._compilation_metrics, "maxlen", None) or _MOST_REMEMBERED
        utils.set_compilation_metrics_limit(max(self._limit, _MOST_REMEMBERED))
        self._limit_hits: list[tuple[str, str]] = []  # With the function, and without.
        _LOGGER.addFilter(self._see_warning)

    def _see_warning(self, record: logging.LogRecord) -> bool:
        """Only Dynamo's warning says which function hit a limit."""
        if found := _LIMIT_WARNING.match(record.getMessage()):
            hit = f"hit {found['limit']}, after: {_gist(found['reason'])}"
            self._limit_hits.append((f"{found['function']} {hit}", f"it {hit}"))
        return True

    def finish(self) -> None:
        self.catch_up()
        _private.utils.set_compilation_metrics_limit(self._limit)
        _LOGGER.removeFilter(self._see_warning)

    def catch_up(self) -> None:
        utils = _private.utils
        compilations = [each for each in list(utils.get_compilation_metrics()) if id(each) not in self._earlier]
        breaks = [each for each in utils.graph_break_reasons if id(each) not in self._earlier]
        self._earlier |= {id(each): each for each in (*compilations, *breaks)}
        for each in compilations:
            self._note_compilation(each)
        for cause in breaks:
            found = next((each for each in compilations if cause.reason in (each.restart_reasons or ())), None)
            self._note("graph break", _describe_break(cause), _gist(cause.reason), _place_of_break(cause), found)

    def _note_compilation(self, metrics: Any) -> None:
        function = f"{metrics.co_name}, at {metrics.co_filename}:{metrics.co_firstlineno}"
        if "recompile limit" in (metrics.fail_reason or "").lower():
            text, reason = self._limit_hits.pop(0) if self._limit_hits else ("a function hit it",) * 2
            category, text = "recompile limit", f"{text}; it now runs in eager"
        elif not metrics.co_name:
            return
        elif metrics.fail_reason or metrics.recompile_reason:
            category = "not captured" if metrics.fail_reason else "recompile"
            reason = _gist(metrics.fail_reason or metrics.recompile_reason)
            text = f"{function}: {reason}"
        else:
            category, text, reason = "capture", function, ""
        self._note(category, text, reason, _place_of_compilation(metrics), metrics, (metrics.duration_us or 0) / 1e3)

    def _note(self, category: str, text: str, reason: str, place: str, metrics: Any, milliseconds: float = 0) -> None:
        start = metrics.start_time_us / 1e3 - self._zero if metrics and metrics.start_time_us else 0
        self._profile.note(category, encodable(text), encodable(reason), encodable(place), start, milliseconds)
