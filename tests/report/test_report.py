import base64
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import blobs, people, quick, skip_without, stripes
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest
from sklearn import metrics

import densefit
from densefit.targets.class_evaluation import ClassEvaluation

NAMES = ["<script>", "$x$", "[red]", "_a & 猫", r"$\frac{$"]


@pytest.fixture(scope="module")
def browser():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        skip_without("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("kind", ["images", "table"])
def test_the_page_is_quiet_self_contained_and_shows_names_as_typed(browser, kind):
    labels = np.array(NAMES * 40)
    inputs = (
        stripes(200)[0]
        if kind == "images"
        else people()[["height", "income"]].set_axis(NAMES[:2], axis=1)
    )
    quick(inputs, labels, out="run")
    page, messages, requests = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", messages.append)
    page.on("request", lambda request: requests.append(request.url))
    address = Path("run/report.html").resolve().as_uri()
    page.goto(address)
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert set(page.locator("#classes td:first-child").all_inner_texts()) == set(NAMES)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for title in ("Confusion matrix", "Samples" if kind == "images" else "Decision boundary"):
        svg = base64.b64decode(page.get_by_alt_text(title).get_attribute("src").partition(",")[2])
        assert set(NAMES) <= set(ElementTree.fromstring(svg).itertext())


def test_figures_match_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    probabilities, labels = random.dirichlet(np.ones(4), 200), random.integers(4, size=200)
    scored, answers = ClassEvaluation(np.log(probabilities), labels), probabilities.argmax(axis=1)
    assert scored.loss == pytest.approx(metrics.log_loss(labels, probabilities))
    assert scored.recall == pytest.approx(metrics.recall_score(labels, answers, average=None))
    assert scored.precision == pytest.approx(metrics.precision_score(labels, answers, average=None))
    interval = binomtest(int((answers == labels).sum()), 200).proportion_ci(method="wilson")
    assert scored.interval == pytest.approx(tuple(interval))


def test_verdicts():
    noisy = (
        blobs(200, columns=60)[0] + blobs(200, columns=60, classes=1, seed=1)[0] * 2,
        blobs(200)[1],
    )
    runs = {
        "Fits well": densefit.train(*blobs(1000)),
        "Underfits": densefit.train("moons", hidden=(), bins=0),
        "Overfits": densefit.train(*noisy, validation=0.5, epochs=100),
        "Not tested": densefit.train(*blobs(), validation=0),
    }
    assert [model.metrics["verdict"].split(".")[0] for model in runs.values()] == list(runs)
