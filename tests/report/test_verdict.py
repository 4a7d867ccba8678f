"""On built cases the diagnosis is right, and following its advice helps on new rows."""

import numpy as np
import pytest
from helpers import blobs, churners, real_data

import densefit


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    monkeypatch.setattr("densefit.report.page.write_report", lambda *_: None)


def judged(*data, **settings):
    model = densefit.train(*data, out=True, **settings)
    return model, model.metrics["verdict"], model.metrics["advice"]


def rings(seed):
    points = np.random.default_rng(seed).normal(size=(2000, 2))
    return points, np.hypot(*points.T) > 1.18


def faint(seed):
    inputs = np.random.default_rng(seed).normal(size=(500, 40))
    return inputs, inputs[:, :5].sum(axis=1) + np.random.default_rng(seed + 9).normal(size=500) > 0


@pytest.mark.parametrize(
    ("title", "draw", "settings"),
    [
        ("Underfits", rings, {"hidden": (), "bins": 0}),
        ("Underfits", rings, {"hidden": (1,), "bins": 0}),
        ("Underfits", rings, {"recipe": "plain", "validation": 0.2, "epochs": 3}),
        ("Underfits", rings, {"learning_rate": 1e-5, "epochs": 10}),
        ("Overfits", faint, {"recipe": "plain", "validation": 0.3, "epochs": 400}),
        ("Overfits", faint, {"optimiser": "lbfgs", "validation": 0.3, "calibrate": False}),
    ],
)
def test_a_fault_is_named_and_its_advice_helps(title, draw, settings):
    model, verdict, advice = judged(*draw(0), **settings)
    assert verdict.startswith(title)
    assert all(getattr(model.config, name) != value for name, value in advice.items())
    better = densefit.train(*draw(0), **settings | advice)
    assert better.evaluate(*draw(1)).loss < 0.9 * model.evaluate(*draw(1)).loss


def test_noise_is_not_taken_for_underfitting():
    model, verdict, advice = judged(churners(rate=0))
    assert verdict.startswith("Limited by the data")
    assert "earns its place" not in verdict
    assert not advice
    larger, new = densefit.train(churners(rate=0), hidden=(512, 512)), churners(5000, 1, rate=0)
    assert larger.evaluate(new).loss > 0.99 * model.evaluate(new).loss
    shuffled = blobs(600)[0], np.random.default_rng(0).integers(2, size=600)
    assert judged(*shuffled)[1].startswith("No better than guessing")


def test_it_says_when_the_network_earns_its_place_and_when_not():
    points = np.random.default_rng(0).normal(size=(1500, 8))
    model, verdict, _ = judged(points, np.sin(points.sum(axis=1)), folds=2)
    assert "earns its place" in verdict
    assert set(model.metrics["baselines"]) == {"linear model", "gradient boosting"}
    assert "does not earn its place" in judged(*rings(0), hidden=(), bins=0)[1]
    assert densefit.train("moons", hidden=(), bins=0).metrics["verdict"].startswith("May underfit")


def test_a_rare_class_is_pointed_to_a_threshold_once():
    rare, new = churners(4000, rate=-4), churners(8000, seed=1, rate=-4)
    model, verdict, advice = judged(rare, folds=2)
    assert verdict.startswith("Misses a rare class")
    assert model.evaluate(new).recall[0] < 0.3
    better, verdict, _ = judged(rare, folds=2, **advice)
    assert better.evaluate(new).recall[0] > 0.8
    assert "--decide" not in verdict


def test_a_leak_is_named_and_leaving_it_out_helps_where_it_is_absent():
    frame, new = churners(), churners(seed=1).assign(refund=0.0)
    frame["refund"] = (frame["left"] == "gone") * np.random.default_rng(0).uniform(5, 50, 1500)
    model, verdict, advice = judged(frame, target="left", folds=2)
    assert verdict.startswith("One column gives the answer")
    better = densefit.train(frame, target="left", folds=2, **advice)
    assert better.evaluate(new).loss < model.evaluate(new).loss / 1.5


def test_a_clean_problem_fits_well_and_one_with_no_held_out_rows_is_untested():
    assert judged(*blobs(1000))[1].startswith("Fits well")
    assert judged(*blobs(), validation=0)[1].startswith("Not tested")


def test_class_weights_are_no_reason_for_alarm_and_are_not_advised():
    _, verdict, advice = judged(
        real_data("tables/mammography.csv"), class_weight="balanced", folds=2
    )
    assert "guessing" not in verdict
    assert "tilt" in verdict
    assert advice == {"class_weight": "equal", "decide": "f1"}


def test_titanic_does_not_underfit():
    _, verdict, advice = judged(real_data("tables/titanic.csv"), target="Survived")
    assert (verdict.partition(".")[0], advice) == ("Limited by the data", {})
