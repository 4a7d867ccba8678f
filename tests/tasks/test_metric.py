"""The setting `metric`: its values against scikit-learn's, and what follows from it."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import barely, blobs, churners, command, quick, refusal
from sklearn import metrics

import densefit
from densefit import DensefitError

ORACLES = {
    "log_loss": lambda y, model, X: metrics.log_loss(y, model.predict_proba(X)),
    "roc_auc": lambda y, model, X: metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]),
    "accuracy": lambda y, model, X: metrics.accuracy_score(y, model.predict(X)),
    "f1_macro": lambda y, model, X: metrics.f1_score(y, model.predict(X), average="macro"),
    "rmse": lambda y, model, X: metrics.root_mean_squared_error(y, model.predict(X)),
    "mae": lambda y, model, X: metrics.mean_absolute_error(y, model.predict(X)),
    "rmsle": lambda y, model, X: metrics.root_mean_squared_log_error(y, model.predict(X)),
}


def fitted(*data, **settings):
    return quick(*data, **{"backend": "numpy", "epochs": 20} | settings)


def prices(rows=800, seed=0):
    """A target whose noise is multiplicative, so that its mean lies far above its median."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, 3))
    return inputs, np.exp(4 + inputs[:, 0] + random.normal(size=rows))


def rare(classes=2, rows=1500, seed=0):
    """Classes that overlap, of which all but the first are rare."""
    random = np.random.default_rng(seed)
    labels = random.integers(1, classes, rows) * (random.random(rows) < 0.15)
    return np.eye(4)[labels] * 0.9 + random.normal(size=(rows, 4)), labels


def rare_labels(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, 3))
    return inputs, (inputs + random.logistic(size=(rows, 3)) > [1, 2.5, 3]).astype(int)


def data_for(metric):
    return prices if metric in ("rmse", "mae", "rmsle") else rare


@pytest.mark.parametrize("metric", ORACLES)
def test_the_metric_leads_and_survives_a_file(metric):
    X, y = data_for(metric)(seed=1)
    model = fitted(*data_for(metric)(), metric=metric, test=(X, y))
    expected = pytest.approx(ORACLES[metric](y, model, X), rel=1e-4)
    figures = model.metrics["test"]
    assert figures["headline"] == model.metrics["validation"]["headline"] == metric
    assert figures[metric] == expected
    low, high = figures["intervals"][metric]
    assert low < figures[metric] < high

    model.save("model.safetensors")
    loaded = densefit.load("model.safetensors")
    assert loaded.config.metric == metric
    assert loaded.evaluate(X, y).headline.value == expected
    assert loaded.evaluate(X, y).headline.brief in repr(loaded.evaluate(X, y))


@pytest.mark.parametrize(
    ("metric", "data", "factor"),
    [
        ("mae", prices, 0.97),
        ("rmsle", prices, 0.9),
        ("f1_macro", rare, 1.04),
        ("f1_macro", lambda **more: rare(classes=4, **more), 1.1),
        ("f1_macro", rare_labels, 1.2),
    ],
)
def test_asking_for_a_metric_improves_it_on_new_rows(metric, data, factor):
    X, y = data(rows=6000, seed=1)
    usual = ORACLES[metric](y, fitted(*data()), X)
    model = fitted(*data(), metric=metric)
    found = ORACLES[metric](y, model, X)
    assert found < factor * usual if factor < 1 else found > factor * usual
    assert model.evaluate(X, y).headline.value == pytest.approx(found, rel=1e-4)


@pytest.mark.parametrize(
    ("metric", "data"),
    [("rmsle", prices), ("f1_macro", lambda: rare(classes=4)), ("f1_macro", rare_labels)],
)
def test_an_export_gives_the_same_answers(metric, data):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = data()
    model = fitted(X, y, metric=metric)
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (only_input,) = session.get_inputs()
    rows = np.vstack([X, 15 * X[:20]])  # Far rows get wider intervals.
    answers, *others = session.run(None, {only_input.name: rows})
    with pytest.warns(densefit.DensefitWarning):
        assert answers == pytest.approx(model.predict(rows), rel=1e-3)
        if metric == "rmsle":
            assert np.transpose(others) == pytest.approx(model.predict_interval(rows), rel=1e-3)


def test_intervals_on_the_log_scale_hold_for_small_and_large_values():
    model = fitted(*prices(rows=3000), metric="rmsle")
    X, y = prices(rows=4000, seed=1)
    lower, upper = model.predict_interval(X).T
    is_inside = (lower <= y) & (y <= upper)
    assert is_inside[X[:, 0] < -1].mean() == pytest.approx(0.9, abs=0.05)
    assert is_inside[X[:, 0] > 1].mean() == pytest.approx(0.9, abs=0.05)
    assert (y < model.predict_quantiles(X, [0.25])[:, 0]).mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("data", [lambda: rare(classes=3), rare_labels])
def test_the_interval_of_macro_f1_agrees_with_a_bootstrap(data):
    X, y = data()
    model = fitted(X, y, metric="f1_macro")
    predictions = model.predict(X)
    draws = np.random.default_rng(0).integers(len(y), size=(200, len(y)))
    scores = [metrics.f1_score(y[rows], predictions[rows], average="macro") for rows in draws]
    headline = model.evaluate(X, y).headline
    assert headline.high - headline.low == pytest.approx(3.92 * np.std(scores), rel=0.2)


def test_each_fold_gets_the_rule_that_the_other_folds_chose():
    model = fitted(*rare(), metric="f1_macro", folds=4)
    validation = model.validation_result
    task = model.predictor.task
    answers = validation.answers(task).columns
    cross_fitted = metrics.f1_score(
        validation.rows.labels, answers["label"].astype(int), average="macro"
    )
    assert model.metrics["validation"]["f1_macro"] == pytest.approx(cross_fitted)
    is_flagged = answers["label"] == 1
    assert answers["p_1"][is_flagged].min() < answers["p_1"][~is_flagged].max()


def test_the_metric_weighs_the_ensemble():
    """Under the squared loss, the mean absolute error prefers other members."""
    X, y = prices(rows=300)
    settings = {"loss": "squared", "backend": "numpy", "folds": 2, "steps": 60}
    by_loss = densefit.train(X, y, **settings)
    by_metric = densefit.train(X, y, **settings, metric="rmsle")
    assert by_metric.validate().rmsle < by_loss.validate().judged_by("rmsle").rmsle


def test_the_users_own_loss_and_threshold_win():
    X, y = prices()
    plain = fitted(X, y, loss="poisson")
    assert np.array_equal(fitted(X, y, loss="poisson", metric="rmsle").predict(X), plain.predict(X))
    model = fitted(*rare(), metric="f1_macro", decide="threshold=0.7")
    assert model.metrics["threshold"] == 0.7
    assert model.metrics["validation"]["headline"] == "f1_macro"


def test_a_metric_settles_whether_whole_numbers_are_classes():
    X, y = blobs(rows=600, classes=4)
    assert barely(X, y, metric="mae").task == "regression"
    grades = (5 * X[:, 0]).round().clip(0, 29)
    assert barely(X, grades).task == "regression"
    assert barely(X, grades, metric="accuracy").task == "classification"


def test_a_metric_that_does_not_suit_the_target_is_refused():
    X, y = prices()
    with pytest.raises(DensefitError, match="roc_auc is for classification, but the target looks"):
        barely(X, y, metric="roc_auc")
    with pytest.raises(DensefitError, match="mae is for regression, but the target holds no num"):
        barely(churners(), target="left", metric="mae")
    with pytest.raises(DensefitError, match="accuracy is for classification, not regression"):
        densefit.DenseRegressor(metric="accuracy").fit(X, y)
    with pytest.raises(DensefitError, match="rmse is for regression, not classification"):
        densefit.DenseClassifier(metric="rmse").partial_fit(*rare(), classes=[0, 1])
    with pytest.raises(DensefitError, match="mae is for regression, and cross_entropy is not"):
        barely(X, y, metric="mae", loss="cross_entropy")
    with pytest.raises(DensefitError, match="rmsle needs values of 0 or more"):
        barely(X, y - 100, metric="rmsle")
    with pytest.raises(DensefitError, match="rmsle needs values of 0 or more"):
        barely(X, y, metric="rmsle").evaluate(X, -y)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("AUC", "use roc_auc"),
        ("Logloss", "use log_loss"),
        ("neg_mean_absolute_error", "use mae"),
        ("TotalF1:average=Macro", "use f1_macro"),
        ("f1", "decide=f1"),
        ("acuracy", "did you mean accuracy"),
        ("kappa", "choose from log_loss, roc_auc"),
    ],
)
def test_another_librarys_name_gets_a_hint(name, hint):
    assert hint in refusal("train", "moons", "--metric", name)


def test_the_command_reports_and_judges_by_the_metric():
    X, y = prices()
    np.savez("prices.npz", x=X, y=y)
    small = ("--hidden", 8, "--folds", 1, "--epochs", 2, "--backend", "numpy")
    result = command("train", "prices.npz", "--metric", "rmsle", "--out", "run", *small)
    first_score = result.stdout.split("guessing\n")[1]
    assert first_score.startswith("RMSLE")
    figures = json.loads(Path("run/metrics.json").read_text("utf-8"))
    assert "RMSLE on the validation rows" in figures["verdict"]
    linear = figures["baselines"]["linear model"]
    assert linear["rmsle"] == pytest.approx(1, abs=0.15)  # That is the deviation of the noise.
    assert linear["network_rmsle"] == pytest.approx(figures["validation"]["rmsle"])
    assert 'metric = "rmsle"' in Path("run/config.toml").read_text("utf-8")
    assert "RMSLE" in Path("run/report.html").read_text("utf-8")


def test_a_comparison_is_decided_by_the_metric_alone():
    by_mean = fitted(*prices())
    by_logarithm = fitted(*prices(), metric="rmsle")
    X, y = prices(rows=20_000, seed=1)
    comparison = densefit.compare(by_mean, by_logarithm, X, y)
    assert comparison.differences["rmse"].winner == "a"
    assert comparison.differences["rmsle"].a == pytest.approx(ORACLES["rmsle"](y, by_mean, X))
    assert comparison.verdict().startswith("Better: b, by RMSLE")


def test_a_search_ranks_its_trials_by_the_metric():
    space = {"learning_rate": [1e-4, 1e-3, 1e-2], "hidden": [(2,), (16,)]}
    small = {"epochs": 4, "folds": 1, "backend": "numpy", "threads": 1, "prune": False}
    result = densefit.search(*rare(), space=space, trials=5, metric="f1_macro", out="run", **small)
    assert result.best.score == max(trial.score for trial in result.trials)
    assert result.best.score < 0.8  # The accuracy of these rows is higher.
    assert "validation_f1_macro" in Path("run/search.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("metric", "data"),
    [("rmsle", prices), ("f1_macro", rare), ("f1_macro", lambda **more: rare(classes=4, **more))],
)
def test_an_update_keeps_the_metric(metric, data):
    X, y = data(seed=1)
    moved = X[:, ::-1]
    model = fitted(*data(), metric=metric)
    updated = model.update(moved, y, backend="numpy")
    assert updated.metrics["change"] == "fine-tuned"
    assert updated.metrics["validation"]["headline"] == metric
    assert updated.comparison.metric == metric
    found = ORACLES[metric](y, updated, moved)
    assert found == pytest.approx(updated.metrics["validation"][metric], rel=0.1)


def test_an_update_keeps_a_threshold_that_is_not_clearly_worse():
    model = fitted(*rare(), metric="f1_macro")
    X, y = rare(rows=400, seed=1)
    updated = model.update(X + np.eye(4)[0], y, backend="numpy")
    assert updated.metrics["change"] == "fine-tuned"
    assert updated.metrics["threshold"] == model.metrics["threshold"]


def test_a_learning_curve_shows_the_metric():
    small = {"steps": 30, "hidden": (), "members": (), "backend": "numpy", "threads": 1}
    X, y = prices(rows=300)
    curve = densefit.curve(X, y, metric="rmsle", points=2, folds=2, out="run", **small)
    expected = metrics.root_mean_squared_log_error(y, curve.model.out_of_fold["prediction"])
    assert curve.points[-1].figures()["validation_rmsle"] == pytest.approx(expected)
    assert "validation RMSLE" in curve.reading


def test_the_estimators_take_a_metric():
    X, y = rare()
    settings = {"hidden": (8,), "epochs": 10, "folds": 1, "backend": "numpy", "random_state": 0}
    classifier = densefit.DenseClassifier(metric="f1_macro", **settings).fit(X, y)
    assert classifier.predict(X).sum() > (classifier.predict_proba(X)[:, 1] > 0.5).sum()
    X, y = prices()
    regressor = densefit.DenseRegressor(metric="rmsle", **settings).partial_fit(X, y)
    assert regressor.model_.evaluate(X, y).headline.name == "rmsle"
