"""What editors, type checkers and notebooks make of densefit."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, churners, quick

from tools import write_keywords

PROGRAM = """
import densefit
model = densefit.train("digits", hidden=[64, 32], epochs=3, optimiser="sgd", ignore=["id"])
accuracy: float = model.evaluate("digits").accuracy
densefit.DenseClassifier(dropout=0.1, random_state=0)
densefit.train("digits", targte="y")  # wrong
densefit.train("digits", epochs="many")  # wrong
densefit.search("digits", optimiser="lion")  # wrong
densefit.DenseRegressor(hiden=(5,))  # wrong
model.evaluate("digits").acuracy  # wrong
"""


def test_the_typed_keywords_are_those_of_config():
    assert write_keywords.PATH.read_text("utf-8") == write_keywords.source(), "run make keywords"


def test_mypy_accepts_the_right_keywords_and_rejects_the_wrong_ones():
    Path("program.py").write_text(PROGRAM)
    line = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml"]
    line += [
        "--follow-imports",
        "silent",
        "--cache-dir",
        ROOT / ".mypy_cache/program",
        "program.py",
    ]
    said = subprocess.run(line, capture_output=True, text=True).stdout
    wrong = {n for n, text in enumerate(PROGRAM.splitlines(), start=1) if "# wrong" in text}
    assert set(map(int, re.findall(r"program.py:(\d+): error", said))) == wrong, said


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_an_evaluation_is_a_flat_dict_a_frame_and_a_short_line(task):
    inputs, classes = blobs()
    labels = {
        "classification": classes,
        "regression": inputs[:, 0],
        "multilabel": inputs[:, :2] > 2,
    }
    scores = quick(inputs, labels[task]).evaluate(inputs, labels[task])
    flat = scores.to_dict()
    assert all(type(value) is float and np.isfinite(value) for value in flat.values())
    assert (flat["loss"], flat[scores.score_name]) == (scores.loss, scores.score)
    assert flat[f"{scores.headline.name}_low"] == scores.headline.low
    assert dict(scores.to_frame().to_numpy()) == flat
    assert len(repr(scores)) < 150
    assert scores._repr_html_().count("<tr>") > 4


def test_an_explanation_is_short_and_its_text_stays_text():
    frame = churners().rename(columns={"months": "<b>months"})
    model = quick(frame, target="left")
    many, one = model.explain(frame[:200]), model.explain(frame[:1])
    assert repr(many).startswith(
        "<densefit.Explanation of 200 rows. The largest effects are of '<b>m"
    )
    assert len(repr(many)) < 150
    assert np.array_equal(many.to_frame()[many.columns], many.effects)
    for page in (many._repr_html_(), one._repr_html_()):
        assert "&lt;b&gt;months" in page
        assert "<b>" not in page
