"""Where in the user's program a node of PyTorch's graph came from."""

import inspect
import linecache
import os
import re
import site
import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__))
)
# Dynamo's paths are expressions, such as L['self']._modules['layers'][0].
# A decorator reaches the model through its own arguments, a bound method or a closure, which are no part of the path.
_ROOT = re.compile(r"^(?:getattr\()*(?:.*\.(?:__self__|cell_contents)\b|L\['(?:kw)?args'\]\[[^\]]*\]|[LG]\[[^\]]*\])")
_STEP = re.compile(r"(?:\._modules)?\['(.*?)'\]|, '(.*?)'\)|\[(\d+)\]")


def is_pytorchs(file: str) -> bool:
    return file.startswith(_TORCH_FOLDER)


def _place(file: str, line: int | str, code: str) -> str:
    return f"{file}:{line} ({code})" if code else f"{file}:{line}"


def users_line(stack: Sequence[tuple[str, int]]) -> str:
    """The innermost of these lines that no installed library has, or else that PyTorch does not."""
    outside = [frame for frame in stack if not is_pytorchs(frame[0])]
    own = [frame for frame in outside if not frame[0].startswith((*_LIBRARIES, "<frozen "))]
    for file, line in (own or outside or stack)[-1:]:
        return _place(file, line, linecache.getline(file, line).strip())
    return ""


def callers_line() -> str:
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe())]
    return users_line(stack[:0:-1])


def frames_in(trace: str) -> list[tuple[str, int]]:
    """The files and lines of a printed stack."""
    return [(file, int(line)) for file, line, _ in _FRAME.findall(trace)]


def _innermost_module(node: Node) -> tuple[str, Any]:
    """Its path and its class. A node of a backward graph has those of the op that it is derived from."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path, kind = next(reversed(stack.values()), ("", None))
    return path, kind


def source_of(node: Node) -> str:
    """The innermost line of the node's stack that is not PyTorch's own, or else its module's `forward`."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    for file, line, code in [frame for frame in frames if not is_pytorchs(frame[0])][-1:] or frames[-1:]:
        return _place(file, line, code)
    # Dynamo keeps no stack for a model that is made only of PyTorch's layers.
    _, kind = _innermost_module(node)
    if forward := getattr(getattr(kind, "forward", None), "__code__", None):
        return _place(forward.co_filename, forward.co_firstlineno, f"{kind.__name__}.forward")
    return ""


def module_of(node: Node) -> str:
    """The innermost module's path, as `named_modules` gives it."""
    path, _ = _innermost_module(node)
    return _STEP.sub(lambda step: "." + "".join(step.groups("")), _ROOT.sub("", path)).removeprefix(".")
