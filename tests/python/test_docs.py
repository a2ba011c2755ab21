import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_list_of_ops_is_current():
    assert (ROOT / "docs/ops.md").read_text() == runpy.run_path(ROOT / "tools/list_ops.py")["page"]()


def test_the_language_page_shows_the_tested_example():
    assert (ROOT / "examples/head.tir").read_text() in (ROOT / "docs/language.md").read_text()
