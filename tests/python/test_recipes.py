"""docs/recipes.md: each recipe runs as shown, and nothing in it falls back."""

import re

import pytest

from manual import ROOT, Block, Reader, blocks_of, check

PAGE = "docs/recipes.md"
# After the shared start, each heading has a recipe and its check.
START, *BLOCKS = blocks_of(PAGE)
HEADINGS = re.findall(r"^## (.*)", (ROOT / PAGE).read_text(), re.MULTILINE)
RECIPES = dict(zip(HEADINGS, zip(BLOCKS[::2], BLOCKS[1::2], strict=True), strict=True))

# A recording that stops, and code that Dynamo leaves to eager, give the right result and no warning.
LOG_STOPS = Block(__file__, "python", "import os\nos.environ['TIERCEL_LOG'] = 'guards'\n")
NOTHING_LEFT_OUT = Block(
    __file__,
    "python",
    "from torch._dynamo.utils import counters\n"
    "print([*counters['graph_break'], *counters['unimplemented']], tiercel.stats()['compile_failures'])\n",
    "[] 0\n",
)


@pytest.mark.full
@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_gives_eagers_result_from_compiled_code(heading, tmp_path, monkeypatch):
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)  # A reader's other caches start empty.
    with Reader(tmp_path) as reader:
        printed = "".join(check(reader, block) for block in (LOG_STOPS, START, *RECIPES[heading], NOTHING_LEFT_OUT))
    assert re.search(r"Compiled calls: [1-9]\d*\. Ops left to PyTorch: 0\.", printed)
    assert re.findall(r".*(?:recording stopped|Warning: Tiercel).*", printed) == []
