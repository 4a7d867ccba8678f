"""One function and one row add a metric everywhere, as the example in `tasks/metrics.py` says."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, command, quick
from sklearn.metrics import brier_score_loss

import densefit
from densefit.tasks.metrics import METRICS, Measurement, Metric, from_targets, mean_over_rows
from densefit.tasks.scored_rows import ScoredClasses, ScoredNumbers


def evaluated_by_command(inputs, labels):
    np.savez("rows.npz", x=inputs, y=labels)
    return " ".join(command("evaluate", "run", "rows.npz", "--verbose").stdout.split())


def brier_score(scored: ScoredClasses) -> Measurement:
    truth = scored.labels[:, None] == np.arange(scored.class_count)
    squares = (np.exp(scored.log_probabilities) - truth) ** 2
    return mean_over_rows(scored, squares.sum(axis=1))


def test_a_new_metric_appears_everywhere(monkeypatch):
    row = Metric("brier", "Brier score", brier_score, "Lower is better.", is_error=True)
    monkeypatch.setitem(METRICS, ScoredClasses, [*METRICS[ScoredClasses], row])
    inputs, labels = blobs(classes=2)
    model = quick(inputs, labels, out="run")
    evaluation = model.evaluate(inputs, labels)

    expected = pytest.approx(2 * brier_score_loss(labels, model.predict_proba(inputs)[:, 1]), 1e-3)
    assert evaluation.brier == expected
    assert evaluation.summary()["brier"] == expected
    assert dict(evaluation.to_frame().to_numpy())["brier"] == expected
    assert densefit.compare(model, model, inputs, labels).differences["brier"].a == expected
    assert "brier" in densefit.load("run").metrics["train"]
    assert "Brier score" in Path("run/report.html").read_text("utf-8")
    assert f"Brier score {evaluation.brier:.3f}" in evaluated_by_command(inputs, labels)


def largest_error(scored: ScoredNumbers) -> Measurement:
    return from_targets(np.nanmax(np.abs(scored.errors), axis=0))


@pytest.mark.parametrize("targets", [2, 5])
def test_each_of_several_targets_gets_its_own_value_of_a_new_metric(monkeypatch, targets):
    row = Metric(
        "largest", "largest error", largest_error, "The worst miss.", is_error=True, has_unit=True
    )
    monkeypatch.setitem(METRICS, ScoredNumbers, [*METRICS[ScoredNumbers], row])
    inputs, _ = blobs()
    labels = inputs[:, np.arange(targets) % 2] * np.arange(1, targets + 1) ** 2
    model = quick(inputs[50:], labels[50:], test=(inputs[:50], labels[:50]), out="run")

    expected = np.abs(model.predict(inputs[:50]) - labels[:50]).max(axis=0)
    found = [figures["largest"] for figures in model.metrics["test"]["targets"].values()]
    assert found == pytest.approx(expected, rel=1e-4)
    page = Path("run/report.html").read_text("utf-8")
    assert "Largest error<" in page
    assert all(f">{value:.3f}<" in page for value in found)
    assert "RMSE, MAE and largest error are in each target" in page

    printed = evaluated_by_command(inputs[:50], labels[:50])
    for value in found:
        assert re.search(rf"largest error( of \S+)? {value:.3f}", printed)
    assert printed.count("MAE of") == min(targets, 4)


def test_an_evaluation_has_only_its_own_task_s_metrics():
    inputs, labels = blobs()
    evaluation = quick(inputs, labels, epochs=1).evaluate(inputs, labels)
    assert evaluation.support.tolist() == np.bincount(labels).tolist()
    assert not hasattr(evaluation, "rmse")
