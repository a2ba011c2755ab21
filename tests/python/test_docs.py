import runpy
from pathlib import Path

from exporting import command

ROOT = Path(__file__).parents[2]


def test_the_list_of_ops_is_current():
    assert (ROOT / "docs/ops.md").read_text() == runpy.run_path(ROOT / "tools/list_ops.py")["page"]()


def test_the_language_page_shows_the_tested_example():
    assert (ROOT / "examples/head.tir").read_text() in (ROOT / "docs/language.md").read_text()


def test_the_shell_page_shows_what_the_shell_says():
    lines = (ROOT / "docs/shell.md").read_text().split("```\n")[1].splitlines()
    done = command("shell", script="\n".join(line[4:] for line in lines if line.startswith((">>>", "..."))), code=1)
    assert (done.stdout + done.stderr).splitlines() == [line for line in lines if not line.startswith((">>>", "..."))]
