"""The profiler's HTML page, in Chromium."""

import json
import shutil

import pytest
import torch
from selenium import webdriver
from selenium.webdriver.common.by import By
from torch import nn

import tiercel
from exporting import save

NAME = '</script><img src=x onerror="alert(1)"><!-- "é",;&amp;\x1b'


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--window-size=1400,1000",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def show(browser, profile, path):
    profile.save(path)
    browser.get(path.as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)


@pytest.mark.full
def test_the_page_draws_a_profile_and_keeps_names_as_text(browser, tmp_path):
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({NAME: nn.Linear(64, 64)})

        def forward(self, x):
            return self.layers[NAME](x).softmax(1)

    path = save(tmp_path / "named.pt2", Named(), torch.ones(32, 64), dynamic=({0: torch.export.Dim("rows")},))
    model = tiercel.load(path, {"tier": "baseline"})
    with tiercel.profile() as profile:
        for rows in (32, 32, 32, 1):
            model(torch.ones(rows, 64))
    find = show(browser, profile, tmp_path / "report.html")

    assert find("h2")[0].text.startswith("Wall time: ")
    assert {"kernels", "compiling", "plain Python"} < {cell.text for cell in find("#lead td")}
    bars = {bar.get_attribute("data-lane"): bar for bar in find("#timeline [data-lane]")}
    assert set(bars) == {"interpreter", "baseline", "recording", "compiling", "guard failure"}
    assert all(bar.rect["width"] >= 1 and bar.rect["height"] > 10 for bar in bars.values())
    assert "x.shape[0]: expected at least 2, got 1" in bars["guard failure"].get_attribute("textContent")
    plot = find("#roofline")[0].rect
    assert len(find("#roofline .roof")) == 1
    assert [plot["y"] < dot.rect["y"] < plot["y"] + plot["height"] for dot in find("#roofline circle")] == [True] * 4

    assert any(cell.get_attribute("textContent").startswith(f"layers.{NAME}, ") for cell in find("td"))
    assert (browser.title, find("img")) == ("Tiercel profile", [])
    assert "\x1b" not in str(profile)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(NAME in event["args"].get("detail", "") for event in events)

    def ticks():
        return [text.text for text in find("#timeline text") if text.text.endswith("ms")]

    whole, timeline = ticks(), find("#timeline")[0]
    webdriver.ActionChains(browser).drag_and_drop_by_offset(timeline, 100, 0).perform()
    assert ticks() != whole
    webdriver.ActionChains(browser).double_click(timeline).perform()
    assert ticks() == whole
    next(heading for heading in find("th") if heading.text == "ops").click()
    assert [cell.text for cell in find("table")[2].find_elements(By.CSS_SELECTOR, "td:nth-child(11)")] == [
        "linear",
        "linear+softmax",
    ]


@pytest.mark.full
def test_an_empty_profile_still_draws(browser, tmp_path):
    with tiercel.profile() as profile:
        pass
    assert len(show(browser, profile, tmp_path / "empty.html")("#roofline .roof")) == 1
