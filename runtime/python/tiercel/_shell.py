"""``tiercel.shell``: the shell, on Python's own streams and objects."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch

from tiercel import _core, _private
from tiercel._arrays import SharedArrays
from tiercel._hiding import hidden_from_dynamo
from tiercel._jit import mark_of
from tiercel._load import Loaded

_HISTORY_LINES = 1000


@contextlib.contextmanager
def _line_editing(inner: _core.Shell) -> Iterator[None]:
    """Borrows `readline` from Python's own prompt, and gives it back as it was."""
    try:
        import readline
    except ImportError:
        yield
        return

    words: list[str] = []

    def complete(_: str, place: int) -> str | None:
        if place == 0:
            line = readline.get_line_buffer()[: readline.get_endidx()]
            words[:] = [whole[readline.get_begidx() :] for whole in inner.complete(line)] if line.strip() else ["    "]
        return words[place] if place < len(words) else None

    history = [readline.get_history_item(k + 1) for k in range(readline.get_current_history_length())]
    completer, delimiters, file = readline.get_completer(), readline.get_completer_delims(), _core.history_file()
    length = readline.get_history_length()
    readline.clear_history()
    with contextlib.suppress(OSError):
        readline.read_history_file(file)
    readline.set_completer(complete)
    readline.set_completer_delims(' \t([{,=+*@<>"')
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
    try:
        yield
    finally:
        readline.set_history_length(_HISTORY_LINES)
        with contextlib.suppress(OSError):
            readline.write_history_file(file)
        readline.set_history_length(length)
        readline.clear_history()
        for line in filter(None, history):
            readline.add_history(line)
        readline.set_completer(completer)
        readline.set_completer_delims(delimiters)


def _converse(inner: _core.Shell, is_interactive: bool) -> None:
    while True:
        try:
            if not inner.feed(input(inner.prompt() if is_interactive else "")):
                return
        except EOFError:
            print(end="\n" if is_interactive else "")
            return inner.finish()
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            print("^C")
            inner.cancel()


@hidden_from_dynamo
def shell(path: str | os.PathLike[str] | None = None, /, **names: Any) -> dict[str, Any]:
    """Run the shell on standard input, and return its variables once it ends.

    ``path`` is a ``.pt2`` or ``.tir`` file to load first. Each of ``names`` becomes a variable, which is the same
    object and no copy, or if it is from ``tiercel.load``, a function. One that ``tiercel.jit`` has marked is both.
    """
    _private.require(_private.ENGINE)
    variables = {name: value for name, value in names.items() if not isinstance(value, Loaded)}
    inner = _core.Shell(
        variables,
        torch.get_default_dtype(),
        lambda text: print(text, end="", flush=True),
        lambda text: print(text, end="", file=sys.stderr, flush=True),
    )
    for name in names.keys() - variables.keys():
        inner.define(name, names[name].program)
    for name, value in variables.items():
        if mark := mark_of(value):
            inner.define_marked(name, value, functools.partial(_core.report_of_mark, mark))
    # A notebook's `input` is no terminal, but there is a person behind it.
    is_terminal = sys.stdin.isatty()
    is_interactive = is_terminal or "ipykernel" in sys.modules
    inner.set_interactive(is_interactive)
    print(end=_core.shell_greeting if is_interactive else "")
    with torch.no_grad(), SharedArrays(), _line_editing(inner) if is_terminal else contextlib.nullcontext():
        if path is not None:
            inner.load(os.fsencode(path))
        _converse(inner, is_interactive)
    return variables
