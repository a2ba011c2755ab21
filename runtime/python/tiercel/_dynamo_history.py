"""What Dynamo did before Tiercel saw a graph: its graph breaks, its recompilations and the limits that it hit."""

import collections
import re
import time
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, Self

from torch.fx import GraphModule

from tiercel import _core, _private
from tiercel._places import frames_in, is_pytorchs, users_line

_CALLER = re.compile(r"Line: (\d+), Name: .*?, Filename: (.*)")
# A guard's comment may end with the line that needed it.
_GUARDS_LINE = re.compile(r"# (\S+):(\d+) in \S+")
_LIMIT_VALUE = re.compile(r"currently set to (\d+)")
_MOST_REMEMBERED = 4096


class Break(NamedTuple):
    reason: str
    place: str

    @classmethod
    def of(cls, cause: Any) -> Self:
        frames = [frame for frame in cause.user_stack if frame and not is_pytorchs(frame.filename)]
        return cls(_gist(cause.reason), "".join(f"{f.filename}:{f.lineno} ({f.line})" for f in frames[-1:]))

    def __str__(self) -> str:
        return ", at ".join(filter(None, self))


# By the graph's name: the function that it is part of, and the graph break that ends it.
_origins: collections.OrderedDict[str, tuple[weakref.ref[CodeType] | None, Break | None]] = collections.OrderedDict()


def _gist(reason: object) -> str:
    """Dynamo puts a number before its reasons, and comments, hints and links after them."""
    return re.sub(r"^\d+/\d+(_\d+)?: |  +#.*", "", str(reason).strip().partition("\n")[0])


def describe(code: CodeType) -> str:
    return f"{code.co_name}, at {code.co_filename}:{code.co_firstlineno}"


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _place_of_compilation(metrics: Any, named: Any) -> str:
    """The line that the failed guard is for, or else the function, or else its call: the first that is the user's."""
    callers = map(_CALLER.match, getattr(metrics, "stack_trace", None) or ())
    stack = [(found[2], int(found[1])) for found in callers if found]
    if named.co_filename:
        stack.append((named.co_filename, named.co_firstlineno))
    reason = metrics.recompile_reason or ""
    stack += frames_in(reason)
    # A comment has only the end of a path. Of a range's two, the first is mostly just where the size was first used.
    for ending, line in _GUARDS_LINE.findall(reason)[-1:]:
        stack += [(file, int(line)) for file, _ in stack if file.endswith(ending)][-1:]
    return users_line(stack)


def remember_origin(name: str, module: GraphModule) -> None:
    context, cause = _private.TracingContext.try_get(), getattr(module, "compile_subgraph_reason", None)
    code = next(iter(getattr(context, "traced_code", ())), None)
    _origins[name] = code and weakref.ref(code), Break.of(cause) if cause and cause.graph_break else None
    if len(_origins) > _MOST_REMEMBERED:
        _origins.popitem(last=False)


def recompilations_of(code: CodeType) -> Iterator[str]:
    if not _private.has(_private.HISTORY):
        return
    for reason in dict.fromkeys(map(_gist, _private.utils.guard_failures.get(code, ()))):
        yield f"Dynamo compiled {code.co_name} again, because this guard failed: {reason}"
    if len(_private._debug_get_cache_entry_list(code)) >= _private.config.recompile_limit:
        yield f"{code.co_name} has reached Dynamo's recompile limit, and runs in eager when no graph of it fits"


def _origin(name: str) -> tuple[CodeType | None, Break | None]:
    reference, ending = _origins.get("_".join(name.split("_")[:2]), (None, None))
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


def _hit_limit(metrics: Any) -> bool:
    return "recompile limit" in (metrics.fail_reason or "").lower()


def _function_in(metrics: Any) -> str:
    return f"{metrics.co_name}, at {metrics.co_filename}:{metrics.co_firstlineno}" if metrics.co_name else "a function"


def _compilations() -> Iterator[tuple[Any, Any]]:
    """Each, and the one that names its function. One that hit a limit has only the number of an earlier one's frame."""
    named: dict[str, Any] = {}
    for each in list(_private.utils.get_compilation_metrics()):
        frame = str(each.compile_id).partition("/")[0]
        if each.co_name:
            named[frame] = each
        yield each, named.get(frame, each) if _hit_limit(each) else each


def _functions_with_graphs() -> set[str]:
    codes = {reference() for reference, _ in list(_origins.values()) if reference}
    return {describe(code) for code in codes if code and _private._debug_get_cache_entry_list(code)}


class DynamoWatch:
    """Gives a profile what Dynamo does from its making until `finish`."""

    def __init__(self, profile: _core.Profile) -> None:
        utils, self._profile = _private.utils, profile
        self._zero = time.time() * 1e3 - profile.now()
        # These hold on to the earlier ones, so that their ids stay their own.
        self._earlier = {id(each): each for each in (*utils.graph_break_reasons, *utils.get_compilation_metrics())}
        self._limit = getattr(utils._compilation_metrics, "maxlen", None) or _MOST_REMEMBERED
        utils.set_compilation_metrics_limit(max(self._limit, _MOST_REMEMBERED))
        self._breaks: set[Break] = set()
        last_of_functions = {_function_in(named): (each, named) for each, named in _compilations()}
        self._earlier_hits = [pair for pair in last_of_functions.values() if _hit_limit(pair[0])]

    def finish(self) -> None:
        _private.utils.set_compilation_metrics_limit(self._limit)

    def catch_up(self) -> None:
        utils = _private.utils
        new = [(each, named) for each, named in _compilations() if id(each) not in self._earlier]
        compilations = [each for each, _ in new]
        breaks = [each for each in utils.graph_break_reasons if id(each) not in self._earlier]
        self._earlier |= {id(each): each for each in (*compilations, *breaks)}
        for each, named in new:
            self._note_compilation(each, named)
        for cause in breaks:
            found = next((each for each in compilations if cause.reason in (each.restart_reasons or ())), None)
            self._note_break(Break.of(cause), found)

    def look_back(self) -> None:
        """Adds what Dynamo did before the profile, and still slows calls."""
        for name in self._profile.functions():
            if (ending := _origin(name)[1]) and ending not in self._breaks:
                self._note_break(ending, None)
        hits, self._earlier_hits = self._earlier_hits, []
        for each, named in hits:
            if _function_in(named) in _functions_with_graphs():  # A reset has not lifted it.
                self._note_compilation(each, named)

    def _note_break(self, ending: Break, metrics: Any) -> None:
        self._breaks.add(ending)
        self._note("graph break", str(ending), ending.reason, ending.place, metrics)

    def _note_compilation(self, metrics: Any, named: Any) -> None:
        function = _function_in(named)
        if _hit_limit(metrics):
            limit = "accumulated_recompile_limit" if "accumulated" in metrics.fail_reason else "recompile_limit"
            value = "".join(f" ({number})" for number in _LIMIT_VALUE.findall(metrics.fail_reason)[:1])
            hit = f"hit {limit}{value}, after: {_gist(metrics.recompile_reason)}"
            category, text, reason = "recompile limit", f"{function}, {hit}; it now runs in eager", f"it {hit}"
        elif not metrics.co_name:
            return
        elif metrics.fail_reason or metrics.recompile_reason:
            category = "not captured" if metrics.fail_reason else "recompile"
            reason = _gist(metrics.fail_reason or metrics.recompile_reason)
            text = f"{function}: {reason}"
        else:
            category, text, reason = "capture", function, ""
        place = _place_of_compilation(metrics, named)
        self._note(category, text, reason, place, metrics, (metrics.duration_us or 0) / 1e3)

    def _note(self, category: str, text: str, reason: str, place: str, metrics: Any, milliseconds: float = 0) -> None:
        start = metrics.start_time_us / 1e3 - self._zero if metrics and metrics.start_time_us else 0
        milliseconds = milliseconds if start + milliseconds > 0 else 0  # It came before the profile.
        self._profile.note(category, encodable(text), encodable(reason), encodable(place), start, milliseconds)
