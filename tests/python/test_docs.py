"""The README and the manual: their examples run as shown, and their links lead somewhere."""

import runpy
import shutil

import pytest

from manual import PAGES, ROOT, Reader, anchors_of, blocks_of, check, links_of

# Every other block is run. Each of these is named by its page and its first words.
NOT_RUN = {
    ("README.md", "./dev wheel"): "builds and installs",
    ("docs/installing.md", "./dev wheel"): "builds and installs",
    ("docs/installing.md", "package=$("): "needs the wheel installed",
    ("docs/installing.md", "pip install git+"): "builds and installs",
    ("docs/cuda.md", "./dev wheel"): "builds, and needs a GPU",
    ("docs/cuda.md", "./dev gpu-check --rehearse"): "is slow, and needs a wheel",
    ("docs/testing.md", "python3 tools/check_wheel.py"): "installs a wheel",
    ("docs/testing.md", "./dev test --sanitize"): "builds twice more",
    ("docs/testing.md", "python samples.py softmax"): "is slow, and test_samples.py runs the same files",
    ("docs/testing.md", "./dev fuzz"): "builds again",
    ("docs/testing.md", "TIERCEL_FUZZ_SHOW=1"): "needs a fuzzer, and an input that it failed on",
    ("docs/training.md", "torchrun"): "is slow, and test_training.py runs the same file on two ranks",
    ("docs/architecture.md", "torch.compile, .pt2, text ->"): "is a diagram",
}


def runnable_blocks_of(page):
    excused = tuple(start for where, start in NOT_RUN if where == page)
    return [block for block in blocks_of(page) if not block.code.startswith(excused)]


@pytest.fixture(scope="module")
def exported_files(tmp_path_factory):
    """Other pages send the reader to the first example of exported.md for these."""
    with Reader(tmp_path_factory.mktemp("exported")) as reader:
        check(reader, blocks_of("docs/exported.md")[0])
    return [reader.folder / "model.pt2", reader.folder / "x.npy"]


# test_recipes.py runs the recipes, each in a process of its own.
@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks_of(page) and page != "docs/recipes.md"])
def test_the_examples_run_as_shown(page, tmp_path, request):
    if any(link.endswith("exported.md#exporting") for link in links_of(page)):
        for path in request.getfixturevalue("exported_files"):
            shutil.copy(path, tmp_path)
    with Reader(tmp_path) as reader:
        for block in runnable_blocks_of(page):
            check(reader, block)


def test_each_excuse_names_one_block():
    for page, start in NOT_RUN:
        assert sum(block.code.startswith(start) for block in blocks_of(page)) == 1, (page, start)


def test_links_and_anchors_resolve():
    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [(page, link) for page in PAGES for link in links_of(page) if not resolves(page, link)] == []


def test_the_readmes_table_has_every_page():
    table = (ROOT / "README.md").read_text().partition("| Page |")[2]
    assert [page for page in PAGES[1:] if f"({page})" not in table] == []


def test_the_list_of_ops_is_current():
    assert (ROOT / "docs/ops.md").read_text() == runpy.run_path(str(ROOT / "tools/list_ops.py"))["page"]()
