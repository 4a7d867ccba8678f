import base64
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from evaluations import of_classes
from helpers import blobs, churners, people, quick, stripes, write_pictures
from scipy.stats import binomtest
from sklearn import metrics

import densefit

NAMES = ["<script>", "$x$", "[red]", "_a & 猫", r"$\frac{$"]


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
    scored = of_classes(np.log(probabilities), labels)
    answers = probabilities.argmax(axis=1)
    assert scored.loss == pytest.approx(metrics.log_loss(labels, probabilities))
    assert scored.recall == pytest.approx(metrics.recall_score(labels, answers, average=None))
    assert scored.precision == pytest.approx(metrics.precision_score(labels, answers, average=None))
    interval = binomtest(int((answers == labels).sum()), 200).proportion_ci(method="wilson")
    assert scored.interval == pytest.approx(tuple(interval))


def test_the_slider_shows_the_counts_that_a_threshold_gives(browser):
    model = densefit.train(
        churners().replace("gone", "</script><b>"), folds=2, members=(), decide="f1", out="run"
    )
    held = pd.read_csv("run/out_of_fold.csv")
    page, errors = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("console", lambda message: errors.append(message.text))
    page.goto(Path("run/report.html").resolve().as_uri())
    for threshold in (model.metrics["threshold"], 0.1, 0.75):
        said, actual = held["label"] != "stays", held["true"] != "stays"
        if threshold != model.metrics["threshold"]:
            page.get_by_role("slider").fill(str(threshold))
            said = held["p_</script><b>"] >= threshold
        shown = [page.inner_text(f"#{name}") for name in ("cleared", "alarms", "missed", "found")]
        assert shown == [f"{n:,}" for n in metrics.confusion_matrix(actual, said).ravel()]
    # A typed threshold is rounded to three decimals, in the box and in the command alike.
    for typed, threshold in [("0.237", 0.237), (".41237", 0.412), ("7", 1), ("", 1)]:
        page.get_by_role("spinbutton").fill(typed)
        page.keyboard.press("Enter")
        assert page.inner_text("#flagged") == f"{(held['p_</script><b>'] >= threshold).sum():,}"
        assert page.inner_text("#criterion") == f"threshold={threshold}"
        assert page.input_value("#chosen") == page.input_value("#threshold") == str(threshold)
    assert errors == []
    assert model.validation_notes[0] in page.inner_text("#split")
    assert page.inner_text(".lead") == "This model predicts whether 'left' is '</script><b>'."
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for title in ("ROC curve", "Precision and recall", "Lift", "Calibration", "Effect of months"):
        assert page.get_by_alt_text(title).is_visible()
    assert not page.get_by_alt_text("Gradient norm").is_visible()


def test_wrong_labels_are_listed_by_row_and_by_file(browser):
    inputs, labels = blobs(classes=2)
    labels[[16, 41]] = 1 - labels[[16, 41]]
    densefit.train(inputs * [1, 1, 0, 0], labels, members=(), out="rows")
    images, kinds = stripes(side=96)
    kinds[7] = 0
    densefit.train(write_pictures(Path("photos"), images, kinds), epochs=8, folds=3, out="files")
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto(Path("rows/report.html").resolve().as_uri())
    assert set(page.locator("#label-errors td:first-child").all_inner_texts()[:2]) == {
        "row 17",
        "row 42",
    }
    page.goto(Path("files/report.html").resolve().as_uri())
    picture = page.locator("#label-errors img").first
    assert Path(picture.get_attribute("alt")) == Path("photos/0/007.png")
    assert picture.evaluate("image => image.naturalWidth") == 96
    assert picture.bounding_box()["width"] >= 128
    assert "--encoder" in page.inner_text(".verdict")


def test_no_row_of_a_long_table_is_out_of_reach_or_out_of_print(browser):
    inputs, _ = blobs(1200)
    quick(inputs, [f"kind {row % 120}" for row in range(1200)], epochs=1, out="run")
    page = browser.new_page()
    page.goto(Path("run/report.html").resolve().as_uri())
    rows = page.locator("#classes tbody tr:visible")
    assert rows.count() == 100
    page.emulate_media(media="print")
    assert rows.count() == 120
    page.emulate_media(media="screen")
    page.get_by_label("Show all 120 rows").check()
    assert rows.count() == 120
