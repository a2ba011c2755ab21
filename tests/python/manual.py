"""Reads the manual's pages, and runs their fenced blocks in order, as a reader would. A fence's label says how:

python        runs as the next part of one script, example.py, in a process that only this page uses
sh            runs under `bash -e`, on the stand-in driver if it asks for `--device cuda`
c             is a whole program, which is built against the installed library and run
tir           is fed to `tiercel shell`
tiercel       is a transcript of `tiercel shell`
LANGUAGE PATH quotes the file at PATH
text          straight after one of these, is all that it prints, with `...` for what varies
"""

import dataclasses
import doctest
import linecache
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import textwrap
import traceback
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import stand_in

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PROMPT = re.compile(r"^(?:>>>|\.\.\.) ?(.*\n)", re.MULTILINE)
BUILD_C = "cc -std=c99 -Wall -Wextra -Werror -x c - $(pkg-config --cflags --libs tiercel) -o example && ./example"
SCRIPT = Path("example.py")


@dataclasses.dataclass
class Block:
    place: str
    label: str
    code: str
    shown: str | None = None


def blocks_of(page):
    text, blocks, end = (ROOT / page).read_text(), [], 0
    for fence in FENCE.finditer(text):
        line, label, code = text.count("\n", 0, fence.start()) + 1, fence[1], textwrap.dedent(fence[2])
        if label == "text" and blocks and blocks[-1].shown is None and text[end : fence.start()].isspace():
            blocks[-1].shown = code
        elif label == "tiercel":
            blocks.append(Block(f"{page}:{line}", label, "".join(PROMPT.findall(code)), PROMPT.sub("", code)))
        else:
            blocks.append(Block(f"{page}:{line}", label, code))
        end = fence.end()
    return blocks


def prose_of(path):
    return FENCE.sub("", path.read_text())


def links_of(page):
    """The targets of the relative ones."""
    targets = re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(ROOT / page)))
    return [target for target in targets if "://" not in target]


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def start_script(folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules[SCRIPT.stem] = types.ModuleType(SCRIPT.stem)
    sys.stdout.reconfigure(line_buffering=True)
    SCRIPT.write_text("")


def continue_script(code):
    """Returns whether it failed, and all that Python and C++ printed. Of a traceback, that is the exception alone."""
    earlier, failed = SCRIPT.read_text(), False
    SCRIPT.write_text(earlier + code)
    linecache.clearcache()
    with open("printed", "w") as printed:
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
    try:
        exec(compile("\n" * earlier.count("\n") + code, SCRIPT, "exec"), vars(sys.modules[SCRIPT.stem]))
    except Exception as error:
        failed = True
        print(*traceback.format_exception_only(error), sep="", end="")
    return failed, Path("printed").read_text()


class Reader:
    """Works in `folder`, which has the checkout's examples and its .venv, activated."""

    def __init__(self, folder):
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / ".venv").symlink_to(sys.prefix)
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("TIERCEL_")}
        self.environment |= dict.fromkeys(("XDG_CACHE_HOME", "XDG_STATE_HOME"), str(folder))
        self.environment["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
        # Each page has fresh counters and graph names, and only the first waits for PyTorch's import.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch._dynamo"])
        self.python = ProcessPoolExecutor(1, context, start_script, (folder, self.environment))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.python.shutdown()

    def run(self, block):
        """Returns whether it failed, and what it printed."""
        match block.label.split():
            case ["python"]:
                return self.python.submit(continue_script, block.code).result()
            case ["sh"] if "--device cuda" in block.code:
                return self._bash(block.code, **stand_in.environment(self.folder, PATH=self.environment["PATH"]))
            case ["sh"]:
                return self._bash(block.code)
            case ["c"]:
                return self._bash(BUILD_C, block.code, PKG_CONFIG_PATH=f"{sys.prefix}/lib/pkgconfig")
            case ["tir" | "tiercel"]:
                return self._bash("tiercel shell", block.code)
            case [_, path]:
                is_quoted = re.sub(r"(?m)^ +", "", block.code) in re.sub(r"(?m)^ +", "", (ROOT / path).read_text())
                return not is_quoted, "" if is_quoted else f"{path} does not have these lines"
        return True, f"tests/python/manual.py cannot run a block labelled {block.label!r}"

    def _bash(self, commands, script="", **settings):
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", commands],
            input=script,
            cwd=self.folder,
            env=self.environment | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        return done.returncode != 0, done.stdout


def check(reader, block):
    """Runs it, holds it to what the page shows, and returns what it printed."""
    failed, printed = reader.run(block)
    shows_an_error = re.search(r"^(\w*Error|error): ", block.shown or "", re.MULTILINE) is not None
    assert failed == shows_an_error, f"{block.place} printed:\n{printed}"
    if block.shown is not None:
        is_as_shown = doctest.OutputChecker().check_output(block.shown, printed, doctest.ELLIPSIS)
        assert is_as_shown, f"{block.place} printed:\n{printed}"
    return printed
