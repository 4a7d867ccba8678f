"""What editors, type checkers and notebooks make of densefit."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, churners, quick, stripes

import densefit
from densefit.support.errors import import_extra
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
loaded = densefit.load("model.safetensors")
config: densefit.Config = loaded.config
print(config.learning_rate, loaded.metrics["test"]["loss"], loaded.feature_importances_.argmax())
found: densefit.Comparison = loaded.update("new.csv", seed=1, delimiter=";").comparison
loaded.update("new.csv", hidden=[5])  # wrong
densefit.update(loaded, "new.csv", sead=1)  # wrong
loaded.config.hiden  # wrong
"""


def test_the_typed_keywords_are_those_of_config():
    assert write_keywords.PATH.read_text("utf-8") == write_keywords.source(), "run make keywords"


def test_mypy_accepts_the_right_keywords_and_rejects_the_wrong_ones():
    Path("program.py").write_text(PROGRAM)
    line = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml"]
    # This is the cache of `make lint`, which has already checked densefit and its dependencies.
    line += ["--cache-dir", ROOT / ".mypy_cache", "program.py"]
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


def test_models_drift_and_comparisons_are_short_and_their_text_stays_text():
    frame = churners().rename(columns={"months": "<b>months", "left": "<b>left"})
    model, weak = quick(frame), quick(frame, epochs=1)
    assert re.fullmatch(
        r"<densefit.Model: classification of '<b>left', 4 columns, \d+ networks?, "
        r"validation ROC AUC 0\.\d+>",
        repr(model),
    )
    drift = model.drift(frame[frame["<b>months"] > 40])
    for page in (model._repr_html_(), drift._repr_html_()):
        assert "&lt;b&gt;months" in page
        assert "<b>" not in page
    assert list(drift.to_frame().query("drifted")["column"]) == drift.drifted == ["<b>months"]

    comparison = densefit.compare(weak, model, frame)
    areas = comparison.to_frame().set_index("metric").loc["roc_auc"]
    assert areas["difference"] == pytest.approx(comparison.b.roc_auc - comparison.a.roc_auc)
    assert areas["low"] < areas["difference"] < areas["high"]
    assert "ROC AUC" in comparison._repr_html_()


@pytest.mark.parametrize("kind", ["matrix", "table", "text", "images"])
def test_a_network_takes_its_own_inputs_and_refuses_encoded_rows(kind):
    frame = churners(300)
    notes = [f"the visit number {n} was {left} indeed" for n, left in enumerate(frame["left"])]
    inputs, labels = {
        "matrix": blobs(),
        "table": (frame, frame.pop("left")),
        "text": (frame.assign(note=notes), np.arange(300) % 2),
        "images": stripes(),
    }[kind]
    features = "standard" if kind == "matrix" else None  # These are as many as the columns.
    model = quick(inputs, labels, folds=1, epochs=1, features=features)
    rows = model.encode(inputs)
    for run in (model.network.scores, model.network.forward):
        with pytest.raises(densefit.DensefitError, match="network_inputs"):
            run(rows[:5])
    scores, _ = model.network.forward(model.network_inputs(inputs))
    np.testing.assert_allclose(scores, model.scores(rows, views=1), atol=1e-4)


@pytest.mark.parametrize("extra", ["torch", "pretrained", "onnx", "dask", "sql", "stats", "serve"])
def test_a_missing_extra_is_installed_by_the_names_of_its_packages(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    with pytest.raises(densefit.DensefitError, match="pip install") as caught:
        import_extra("a_module_that_is_absent", extra)
    named = re.findall(r'"(.*?)"', str(caught.value))
    assert sorted(named) == sorted(project["optional-dependencies"][extra])


def test_the_advice_on_warm_start_works_when_followed():
    (inputs, labels), new = blobs(), blobs(seed=1)
    advice = r"model\.update\(X, y\), or an estimator's partial_fit\(X, y\)"
    with pytest.raises(densefit.DensefitError, match=advice):
        quick(inputs, labels, warm_start=True)
    with pytest.raises(densefit.DensefitError, match=advice):
        densefit.DenseClassifier(warm_start=True)
    assert quick(inputs, labels, epochs=30).update(*new).score(inputs, labels) > 0.9
    fitted = densefit.DenseClassifier(
        epochs=30, hidden=(16,), folds=1, backend="numpy", random_state=0
    )
    assert fitted.fit(inputs, labels).partial_fit(*new).score(inputs, labels) > 0.9
