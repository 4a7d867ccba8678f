"""Every kind of page is legible in a real browser, on a phone and a desktop, light and dark."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import churners, command, quick, stripes
from PIL import Image

import densefit

MEASURE = Path(__file__).with_name("legibility.js").read_text()
SCROLL_BOXES = """[...document.querySelectorAll("main *")]
  .filter((box) => getComputedStyle(box).overflowY === "auto")
  .filter((box) => box.scrollHeight > box.clientHeight + 1).length"""
BRIEF = {"out": "run", "epochs": 8, "hidden": (16,), "folds": 1, "threads": 1, "backend": "numpy"}


@pytest.fixture(scope="module")
def tab(browser):
    """One page for all the tests, since opening one is slow, and a list of what it logs."""
    page, messages = browser.new_page(), []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(error.message))
    return page, messages


def customers():
    frame = churners(300)[["months", "plan", "left"]]
    frame.insert(0, "customer_id", [f"C-{number:05}-ABCDEF" for number in range(300)])
    return frame.rename(columns={"plan": "the plan that the customer had at the end of last year"})


def with_target(**columns):
    frame = customers().drop(columns="left")
    noise = np.random.default_rng(0).normal(size=len(frame))
    return frame.assign(
        **{name: make(frame["months"] + 5 * noise) for name, make in columns.items()}
    )


def train(kind):
    if kind == "cost":
        densefit.train(customers(), decide="cost=1:4", **BRIEF)
    elif kind == "multiclass":
        densefit.train(
            with_target(band=lambda x: (x // 9).map("a long band {:.0f}".format)), **BRIEF
        )
    elif kind == "regression":
        densefit.train(with_target(price=lambda x: 25_000.5 * x), **BRIEF)
    elif kind == "several targets":
        frame = with_target(grams=lambda x: 100 * x, metres=lambda x: x / 100)
        densefit.train(frame, target=["grams", "metres"], **BRIEF)
    elif kind == "multilabel":
        frame = with_target(is_loyal=lambda x: x > 40, is_new=lambda x: x < 15)
        densefit.train(frame, target=["is_loyal", "is_new"], **BRIEF)
    elif kind == "text":
        words = np.random.default_rng(0).choice([f"word{n}" for n in range(20)], (300, 6))
        frame = pd.DataFrame({"note": map(" ".join, words), "y": (words == "word7").any(axis=1)})
        densefit.train(frame, text=["note"], **BRIEF)
    elif kind == "binary in time":
        frame = customers().assign(day=pd.date_range("2023-01-01", periods=300))
        densefit.train(frame, target="left", time_column="day", **BRIEF)
    elif kind == "images":
        images, labels = stripes()
        densefit.train(images, np.array(["horizontal", "vertical"])[labels], shift=1, **BRIEF)
    elif kind == "search":
        space = {"learning_rate": densefit.LogRange(1e-4, 0.1)}
        densefit.search(customers()[["months", "left"]], space=space, trials=2, **BRIEF)
    elif kind == "curve":
        densefit.curve(with_target(y=lambda x: x)[["months", "y"]], points=2, **BRIEF)
    elif kind == "drift":
        quick(customers(), out="run", report=False)
        customers().assign(months=60).to_csv("new.csv", index=False)
        command("drift", "run", "new.csv", "--out", "run/report.html")


@pytest.mark.parametrize(
    ("kind", "lead"),
    [
        ("cost", "This model predicts whether 'left' is 'gone'."),
        ("multiclass", "This model predicts 'band', choosing among"),
        ("regression", "This model predicts the value of 'price'."),
        ("several targets", "This model predicts 2 numbers: 'grams', 'metres'."),
        ("multilabel", "This model predicts which of 2 labels apply to each row."),
        ("text", "This model predicts whether 'y' is"),
        ("binary in time", "This model predicts whether 'left' is 'gone'."),
        ("images", "This model predicts whether the class is"),
        ("search", "This model predicts whether 'left' is 'gone'."),
        ("curve", "This model predicts the value of 'y'."),
        ("drift", "In 300 rows, 1 of 2 columns drifted"),
    ],
)
def test_a_page_is_legible(tab, kind, lead):
    train(kind)
    page, messages = tab
    messages.clear()
    for width, scheme in [(375, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(Path("run/report.html").resolve().as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.inner_text(".lead").startswith(lead)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#scores dt").count() == page.locator("#scores .meaning").count()
        assert all(page.locator("#scores .meaning").all_inner_texts())
        assert page.evaluate("[...document.querySelectorAll('td')].every(td => td.offsetWidth)")
        assert page.evaluate(SCROLL_BOXES) == 0
        if kind == "cost":  # Only pixels show that the theme reaches inside an image.
            plot = Image.open(io.BytesIO(page.locator(".gallery img").first.screenshot()))
            assert (np.median(plot.convert("L")) < 80) == (scheme == "dark")
        texts = page.evaluate(MEASURE)
        assert len(texts) > 40
        assert [t for t in texts if t["size"] < 11 or t["contrast"] < 4.5 or t["isCut"]] == []
    assert messages == []
