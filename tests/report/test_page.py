"""report.html in a real browser, and a Result in a notebook."""

import dataclasses
import os
import re
import shlex
import shutil
from html import unescape

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest

from nattack_core import attack
from nattack_core.report import words
from nattack_core.report.page import render_report
from nattack_core.report.statistics import interval
from nattack_core.strategies.square import Square
from tests.support.command import nattack
from tests.support.models import Linear, pictures
from tests.support.runs import IMAGES, LABELS, OPTIONS, model_file

MARKUP = "<img src=x onerror=document.title='owned'>"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def test_the_page_stands_alone_and_names_stay_text(browser, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for index, grey in enumerate(IMAGES[:30, 0]):
        Image.fromarray(grey).save(folder / f"{index:02}{MARKUP}.png")
    names = [f"{MARKUP}{k}" for k in range(4)]
    options = {"eps": [0.02, 0.05], "max_queries": 200, "class_names": names}
    result = attack(model_file(tmp_path), folder, LABELS[:30], run_dir=tmp_path / "run", **options)
    (report := tmp_path / "run/report.html").unlink()
    assert nattack("report", tmp_path / "run").status == 0

    page, requests, errors = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(report.as_uri())
    assert ([url for url in requests if url[:5] != "data:"], errors) == ([report.as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert f"misclassify {result.success.sum()} of the 27 images" in page.inner_text("#finding")
    assert page.locator("#images tbody tr td:nth-child(2)").all_inner_texts() == result.names
    assert page.locator("#classes tbody tr td:first-child").all_inner_texts() == names
    assert page.locator("#radii tbody td:nth-child(2)").all_inner_texts() == ["5/255", "12/255"]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths == [8] * 3 * min(12, result.success.sum())
    assert page.locator("svg polyline").count() == 2
    text = page.inner_text("body").lower()
    assert "upper bound" in text
    assert "robust" not in text.replace("robust accuracy", "")


@pytest.mark.parametrize("name", ["photos/n01440764/ILSVRC2012_val_00000293.JPEG", '"' * 250])
def test_the_page_is_under_5_mb_at_10_000_images(name):
    images = pictures(12, 224, 224, 3, dtype=np.uint8)
    small = attack(Linear(images[0].size), images, eps=0.3, max_queries=30, strategy="waves")
    assert small.success.sum() > 6
    columns = {
        field.name: np.resize(value, 10_000)
        for field in dataclasses.fields(small)
        if isinstance(value := getattr(small, field.name), np.ndarray) and value.ndim == 1
    }
    columns["labels"] = np.arange(10_000) % 1000
    names = {"names": [name] * 10_000, "class_names": dict.fromkeys(range(1000), name[:30])}
    page = render_report(dataclasses.replace(small, **columns, **names), {}, "", "", "")
    assert len(page.encode()) < 5_000_000
    assert ("All 10,000 images" in page) == (name[0] != '"')


def test_intervals_are_wilsons():
    for count, total in ((0, 10), (3, 7), (911, 1000), (5, 5)):
        assert interval(count, total) == pytest.approx(
            binomtest(count, total).proportion_ci(method="wilson")
        )


@pytest.mark.parametrize(
    ("eps", "budget", "said"),
    [(0.05, 12, "still rising"), (0.02, 1500, "may still break"), (0.5, 999, "No search ran out")],
)
def test_the_page_says_whether_success_was_still_rising(eps, budget, said):
    assert said in words.trend(attack(Linear(64), IMAGES[:30], eps=eps, max_queries=budget))


def test_only_the_gradient_check_shows_that_success_had_levelled_off(tmp_path):
    result = attack(model_file(tmp_path), IMAGES[:10], eps=0.02, max_queries=1500)
    assert "levelled off" in words.trend(result)


@pytest.mark.parametrize("kind", ["file", "callable", "tuned"])
def test_the_suggested_commands_work_as_printed(tmp_path, monkeypatch, capsys, kind):
    model = Linear(64) if kind == "callable" else model_file(tmp_path, "my model.onnx")
    options = {"strategy": Square(p_init=0.3)} if kind == "tuned" else {"mask": np.eye(8) == 0}
    first = attack(model, IMAGES[:9], LABELS[:9], run_dir=tmp_path / "run", **OPTIONS, **options)
    monkeypatch.chdir(tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    commands = [unescape(text) for text in re.findall("<pre[^>]*>(.*?)</pre>", page, re.S)]
    assert len(commands) == 2
    printed, names = "", {"model": model}
    for command in commands:
        if command.startswith("nattack "):
            done = nattack(*shlex.split(command)[1:])
            assert done.status == 0
            printed += done.out
        else:
            exec(command, names)
            assert "problems=['" not in capsys.readouterr().out
    assert repr(first) in printed + repr(names.get("result"))


@pytest.mark.parametrize(
    "options",
    [
        {"max_queries": 1},
        {"labels": (LABELS[1:5] + 1) % 4},
        {"targets": (LABELS[1:5] + 1) % 4},
        {"eps": 0.4},
    ],
)
def test_every_kind_of_result_has_a_page_and_shows_in_a_notebook(tmp_path, options):
    result = attack(Linear(64), IMAGES[1:5], run_dir=tmp_path, **{"max_queries": 50, **options})
    assert words.finding(result) in (tmp_path / "report.html").read_text("utf-8")
    html = result._repr_html_()
    assert words.headline(result) in html
    assert html.count("<img") == 3 * min(3, result.success.sum())
