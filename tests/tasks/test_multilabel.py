import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from evaluations import of_labels
from helpers import DEVICE, command, predicted, press_ctrl_c, refusal, same_weights
from scipy import sparse
from sklearn import metrics

import densefit

NAMES = ["calm", "loud", "sad"]


def songs(rows=600, seed=0):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, 4)).round(2)
    return inputs, (inputs[:, :3] + 0.3 * random.normal(size=(rows, 3)) > 0.4).astype(int)


def test_the_history_s_two_losses_are_on_one_scale():
    checks = []
    densefit.train(
        *songs(),
        recipe="plain",
        validation=0.2,
        epochs=1,
        learning_rate=1e-9,
        callbacks=[lambda check, _network: checks.append(check)],
    )
    assert checks[0].training_loss == pytest.approx(checks[0].validation_loss, rel=0.25)


def test_a_matrix_of_labels_and_its_figures():
    model, (inputs, labels) = densefit.train(*songs()), songs(seed=1)
    probabilities, scores = model.predict_proba(inputs), model.evaluate(inputs, labels).summary()
    np.testing.assert_array_equal(model.predict(inputs), probabilities > 0.5)
    assert scores["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(labels, probabilities, average="micro")
    )
    assert scores["roc_auc"] > 0.95
    assert scores["f1"] == pytest.approx(
        metrics.f1_score(labels, probabilities > 0.5, average="micro")
    )
    assert scores["loss"] == pytest.approx(metrics.log_loss(labels.ravel(), probabilities.ravel()))
    assert scores["labels"]["1"]["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels[:, 1], probabilities[:, 1])
    )
    assert same_weights(model, densefit.train(songs()[0], sparse.csr_array(songs()[1])))


def test_rankings_with_ties_match_scikit_learn_and_the_bootstrap():
    random = np.random.default_rng(0)
    actual = random.random(400) < 0.3
    scores = (actual + random.normal(size=400)).round(1)
    ranking = of_labels(scores[:, None], actual[:, None])
    assert ranking.roc_auc == pytest.approx(metrics.roc_auc_score(actual, scores))
    assert ranking.average_precision == pytest.approx(
        metrics.average_precision_score(actual, scores)
    )
    areas = [
        of_labels(scores[rows, None], actual[rows, None]).roc_auc
        for rows in random.integers(400, size=(1000, 400))
    ]
    assert ranking.interval == pytest.approx(np.quantile(areas, (0.025, 0.975)), abs=0.008)


def test_columns_and_lists_give_the_same_model():
    inputs, labels = songs()
    frame = pd.DataFrame(inputs, columns=list("abcd"))
    frame.join(pd.DataFrame(np.where(labels, "yes", "no"), columns=NAMES)).to_csv(
        "columns.csv", index=False
    )
    frame.assign(moods=["; ".join(np.array(NAMES)[row == 1]) for row in labels]).to_csv(
        "lists.csv", index=False
    )
    targets = [part for name in NAMES for part in ("--target", name)]
    train = ("train", "--folds", 2)
    assert "Task: multilabel" in command(*train, "columns.csv", *targets, "--out", "columns").stderr
    result = command(*train, "lists.csv", "--label-separator", ";", "--out", "lists", "--json")
    assert list(json.loads(result.stdout)["validation"]["labels"]) == NAMES
    assert same_weights(densefit.load("columns"), densefit.load("lists"))
    assert "loud" in Path("lists/report.html").read_text()
    answers = predicted(densefit.load("lists"), "lists.csv")
    assert list(answers) == ["row", "labels", "p_calm", "p_loud", "p_sad", "outside_training"]
    assert (answers["labels"].str.contains("sad") == (answers["p_sad"] > 0.5)).all()
    assert re.search(r"ROC AUC +0\.9", command("evaluate", "lists", "lists.csv").stdout)
    assert "must be 0 or 1" in refusal(
        "train", "columns.csv", "--target", "a", "--target", "sad", "--task", "multilabel"
    )


def test_one_hot_rows_stay_classes_unless_told():
    inputs, labels = songs()[0], np.eye(3, dtype=int)[np.arange(600) % 3]
    assert densefit.train(inputs, labels, epochs=1, folds=1).task == "classification"
    assert densefit.train(inputs, labels, epochs=1, folds=1, task="multilabel").task == "multilabel"


def test_onnx():
    (inputs, _), model = songs(), densefit.train(*songs(), epochs=5, folds=1)
    model.export("model.onnx")
    labels, probabilities = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs})
    np.testing.assert_allclose(probabilities, model.predict_proba(inputs), atol=1e-4)
    np.testing.assert_array_equal(labels, model.predict(inputs))


def test_every_engine_trains_stops_and_resumes(backend):
    settings = {
        "backend": backend,
        "device": DEVICE if backend == "torch" else "cpu",
        "epochs": 12,
        "hidden": (32,),
        "folds": 1,
    }
    with pytest.raises(KeyboardInterrupt):
        densefit.train(*songs(), out="run", report=False, callbacks=press_ctrl_c(2), **settings)
    resumed = densefit.train(*songs(), resume="run")
    assert same_weights(resumed, densefit.train(*songs(), **settings))
    assert resumed.metrics["validation"]["roc_auc"] > 0.9


def test_search_and_curve():
    assert densefit.search(*songs(), trials=2, epochs=10, folds=1, out="search").best.score > 0.9
    assert (
        "validation ROC AUC" in densefit.curve(*songs(), points=2, epochs=10, out="curve").reading
    )
