"""Where in the user's program a node of PyTorch's graph came from."""

import linecache
import os
import re
import site
import sys
import traceback
from collections.abc import Sequence

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__))
)
# Dynamo's paths are expressions, such as L['self']._modules['layers'][0].
_ROOT = re.compile(r"^(?:getattr\()*[LG]\[[^\]]*\]")
_STEP = re.compile(r"(?:\._modules)?\['(.*?)'\]|, '(.*?)'\)|\[(\d+)\]")


def is_pytorchs(file: str) -> bool:
    return file.startswith(_TORCH_FOLDER)


def users_line(stack: Sequence[tuple[str, int]]) -> str:
    """The innermost of these lines that no installed library has, or else that PyTorch does not."""
    outside = [frame for frame in stack if not is_pytorchs(frame[0])]
    own = [frame for frame in outside if not frame[0].startswith((*_LIBRARIES, "<frozen "))]
    for file, line in (own or outside or stack)[-1:]:
        code = linecache.getline(file, line).strip()
        return f"{file}:{line} ({code})" if code else f"{file}:{line}"
    return ""


def callers_line() -> str:
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
    return users_line(stack[:0:-1])


def frames_in(trace: str) -> list[tuple[str, int]]:
    """The files and lines of a printed stack."""
    return [(file, int(line)) for file, line, _ in _FRAME.findall(trace)]


def source_of(node: Node) -> str:
    """The innermost line of the node's stack that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    for file, line, code in [frame for frame in frames if not is_pytorchs(frame[0])][-1:] or frames[-1:]:
        return f"{file}:{line} ({code})" if code else f"{file}:{line}"
    return ""


def module_of(node: Node) -> str:
    """The innermost module's path, as `named_modules` gives it."""
    for path, _ in list((node.meta.get("nn_module_stack") or {}).values())[-1:]:
        return _STEP.sub(lambda step: "." + "".join(step.groups("")), _ROOT.sub("", path)).removeprefix(".")
    return ""
