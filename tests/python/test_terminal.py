"""The shell in a pseudo-terminal, read off an emulated screen."""

import os
import sys
import time

import pexpect
import pyte
import pytest

from exporting import COMMAND

UP, LEFT, HOME, BACKSPACE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x01", "\x7f", "\x03", "\x04"


class Terminal:
    def __init__(self, arguments, folder):
        environment = os.environ | {"TERM": "xterm", "LANG": "C.UTF-8", "HOME": str(folder), "XDG_STATE_HOME": ""}
        self.child = pexpect.spawn(arguments[0], arguments[1:], env=environment, dimensions=(60, 100), cwd=folder)
        self.screen = pyte.Screen(100, 60)
        self.stream = pyte.ByteStream(self.screen)
        self.shows(">>>")

    def shows(self, ending):
        """Waits until the screen's text ends so."""
        deadline = time.monotonic() + 120
        while not (text := "\n".join(line.rstrip() for line in self.screen.display).rstrip()).endswith(ending):
            assert time.monotonic() < deadline, text
            if self.child.expect([r"(?s).+", pexpect.TIMEOUT], timeout=0.1) == 0:
                self.stream.feed(self.child.after)
        return text

    def type(self, keys, ending):
        self.child.send(keys)
        return self.shows(ending)

    def leave(self):
        self.child.send(CTRL_D)
        self.child.expect(pexpect.EOF, timeout=120)
        assert self.child.wait() == 0


@pytest.fixture(params=["command", "python"])
def open_terminal(request, tmp_path):
    arguments = {
        "command": [str(COMMAND), "shell"],
        "python": [sys.executable, "-c", "import tiercel; tiercel.shell()"],
    }
    opened = []
    yield lambda: opened.append(Terminal(arguments[request.param], tmp_path)) or opened[-1]
    for terminal in opened:
        terminal.child.close(force=True)


@pytest.mark.full
def test_editing_completion_and_history(open_terminal, tmp_path):
    (tmp_path / "double.tir").write_text("def twice(x):\n    return x * 2\n")
    terminal = open_terminal()
    terminal.type(f"größe = objext{LEFT}{BACKSPACE}c\x05(width=ones(2))\r", ">>> größe = object(width=ones(2))\n>>>")
    terminal.type("grö\t", ">>> größe")
    terminal.type(".w\t", ">>> größe.width")
    terminal.type(".cums\t", ">>> größe.width.cumsum")
    terminal.type("(0)\r", "tensor([1., 2.])\n>>>")
    terminal.type(f"{UP}{HOME}3 * \r", "tensor([3., 6.])\n>>>")
    terminal.type(":loa\t", ">>> :load")
    terminal.type(" dou\t\r", "twice(x)\n>>>")
    terminal.type("def f(x):\r", "...")
    terminal.type("\treturn twi\t(x) + 1\r", "...     return twice(x) + 1\n...")
    terminal.type("\r", "...\n>>>")
    terminal.type("f(20)\r", "41\n>>>")
    terminal.type("1 + nothing\r", "is not defined\n    1 + nothing\n        ^\n>>>")
    terminal.leave()
    open_terminal().type(UP + UP, ">>> f(20)")


@pytest.mark.full
def test_ctrl_c_stops_a_call_and_keeps_the_state(open_terminal):
    def interrupt(statement):
        terminal.type(statement + "\r", "started")
        time.sleep(0.3)
        terminal.type(CTRL_C, "error: interrupted\n>>>")

    terminal = open_terminal()
    terminal.type("def spin(x):\r", "...")
    terminal.type("    while True: x = x + 1\r", "x + 1\n...")
    terminal.type("\r", "...\n>>>")
    terminal.type("x = zeros(3)\r", "zeros(3)\n>>>")
    interrupt("print('started'), spin(x)")
    # One op that would take most of a minute.
    terminal.type("def total(x): return x.view(-1, 1).expand(-1, 1 << 22).sum(1)\r", "sum(1)\n>>>")
    interrupt("print('started'), total(ones(1 << 14))")
    terminal.type("def half(\r", "...")
    terminal.type(CTRL_C, "^C\n>>>")
    terminal.type("x\r", "tensor([0., 0., 0.])\n>>>")
    terminal.leave()
