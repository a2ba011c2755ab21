"""Prints docs/ops.md from the op table."""

import itertools

from tiercel import _core

STAR = "\\*"
INTRODUCTION = """# Native ops

<!-- Made by: python tools/list_ops.py > docs/ops.md -->

These {count} ATen ops run in Tiercel on every tier. A star marks an op whose in-place form is native too. An op that
PyTorch defines in terms of others, such as `kl_div`, is native when they are; in an
[exported model](exported.md), only after `run_decompositions()`. The rest [run in PyTorch](limits.md).
"""


def page() -> str:
    defined = {name.split(".")[1] for name in _core.op_signatures() if name.startswith("aten.")}
    names = sorted((name for name in defined if name[:-1] not in defined or name[-1] != "_"), key=initials)
    lines = [INTRODUCTION.format(count=len(names))]
    for _, group in itertools.groupby(names, lambda name: initials(name)[0]):
        lines.append("- " + ", ".join(f"`{name}`{STAR if f'{name}_' in defined else ''}" for name in group))
    return "\n".join(lines) + "\n"


def initials(name: str) -> str:
    return name.lstrip("_") + name


if __name__ == "__main__":
    print(page(), end="")
