"""Where in the user's program a node of PyTorch's graph came from."""

import os
import re

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# Dynamo's paths are expressions, such as L['self']._modules['layers'][0].
_ROOT = re.compile(r"^(?:getattr\()*[LG]\[[^\]]*\]")
_STEP = re.compile(r"(?:\._modules)?\['(.*?)'\]|, '(.*?)'\)|\[(\d+)\]")


def is_pytorchs(file: str) -> bool:
    return file.startswith(_TORCH_FOLDER)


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
