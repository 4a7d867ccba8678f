"""On built cases the diagnosis is right, and following its advice helps on new rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, quick, real_data, stripes
from scipy.stats import ttest_rel
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score

import densefit
from densefit.report.evidence import LossComparison
from densefit.report.findings import findings
from densefit.report.parts import Subject

ONE = {"folds": 1, "threads": 1}
BRIEF = ONE | {"hidden": (16,), "epochs": 30, "validation": 0.25, "refit": False}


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
    ("fault", "draw", "settings"),
    [
        ("underfits", rings, ONE | {"hidden": (), "bins": 0}),
        ("underfits", rings, ONE | {"hidden": (1,), "bins": 0}),
        ("underfits", rings, {"recipe": "plain", "validation": 0.2, "epochs": 3}),
        ("underfits", rings, ONE | {"learning_rate": 1e-5, "epochs": 10}),
        ("Overfits", faint, {"recipe": "plain", "validation": 0.3, "epochs": 400}),
        ("Overfits", faint, {"optimiser": "lbfgs", "validation": 0.3, "calibrate": False}),
        ("overfits", faint, {"recipe": "plain", "epochs": 400, "test": faint(2)}),
    ],
)
def test_a_fault_is_named_and_its_advice_helps(fault, draw, settings):
    model, verdict, advice = judged(*draw(0), **settings)
    assert fault in verdict
    assert all(getattr(model.config, name) != value for name, value in advice.items())
    better = densefit.train(*draw(0), **settings | advice)
    assert better.evaluate(*draw(1)).loss < 0.9 * model.evaluate(*draw(1)).loss


@pytest.mark.parametrize(
    ("name", "value", "draw"),
    [("features", "raw", lambda: stripes(300, side=32)), ("learning_rate", 3.0, lambda: rings(0))],
)
def test_a_harmful_setting_is_blamed_before_the_data(name, value, draw):
    settings = {"recipe": "plain", "validation": 0.3, "epochs": 80, "backend": "numpy"}
    settings |= {"activation": "tanh", "hidden": (16, 16), name: value}
    metrics = densefit.train(*draw(), **settings).metrics
    assert f"Try --{name.replace('_', '-')} " in metrics["verdict"]
    assert "inputs could predict" not in metrics["verdict"]
    assert list(metrics["advice"]) == [name]
    better = densefit.train(*draw(), **settings | metrics["advice"]).metrics
    assert better["validation"]["accuracy"] > 0.9 > metrics["validation"]["accuracy"]


def test_noise_is_not_taken_for_underfitting():
    model, verdict, advice = judged(churners(rate=0))
    assert verdict.startswith("Better than guessing")
    assert not advice
    larger = densefit.train(churners(rate=0), hidden=(512, 512), folds=1)
    new = churners(5000, 1, rate=0)
    assert larger.evaluate(new).loss > 0.99 * model.evaluate(new).loss
    shuffled = blobs(600)[0], np.random.default_rng(0).integers(2, size=600)
    assert judged(*shuffled)[1].startswith("No better than guessing")


def test_it_says_which_loss_is_lower_and_the_network_has_only_one():
    points = np.random.default_rng(0).normal(size=(1500, 8))
    model, verdict, _ = judged(points, np.sin(points[:, :3].sum(axis=1)), folds=2)
    assert set(model.metrics["baselines"]) == {"linear model", "gradient boosting"}
    on_all_folds = model.metrics["baselines"]["linear model"]
    assert on_all_folds["network_loss"] == pytest.approx(model.metrics["validation"]["loss"])
    figures = model.metrics["baselines"]["gradient boosting"]
    gain = 1 - figures["network_loss"] / figures["loss"]
    assert f"better than gradient boosting: its loss is {gain:.0%} lower." in verdict
    assert "worse than gradient boosting" in judged(*rings(0), hidden=(), bins=0, **ONE)[1]


def test_the_interval_is_paired_and_counts_a_group_once():
    own, other = np.random.default_rng(0).exponential(size=(2, 50))
    expected = tuple(ttest_rel(other, own).confidence_interval())
    repeated = np.repeat(np.arange(50), 4)
    gain = LossComparison.of(own[repeated], other[repeated], np.ones(200), repeated)
    assert (gain.low, gain.high) == pytest.approx(expected)


def numbers(rows, seed=0, columns="abc"):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, len(columns))), columns=list(columns)), random


def share_of_error(model, baseline, frame):
    """A baseline's mean squared error, over the variance of the target."""
    scale = model.metrics["test"]["rmse"] ** 2 / model.metrics["test"]["loss"]
    return model.metrics["baselines"][baseline]["loss"] * scale / frame["y"].var()


def test_with_a_test_set_the_baselines_are_as_good_as_scikit_learn_on_all_rows():
    frame, random = numbers(1600)
    frame["y"] = 2 * (frame["a"] > 0) * frame["b"] + frame["c"] + random.normal(0, 0.3, 1600)
    train, test = frame[:1000], frame[1000:]
    model, verdict, _ = judged(train, test=test, **BRIEF)
    assert f"R² on the test rows is {model.metrics['test']['r2']:.3f}" in verdict
    assert "on the validation rows is" not in verdict
    for name, oracle in [
        ("linear model", LinearRegression()),
        ("gradient boosting", HistGradientBoostingRegressor()),
    ]:
        oracle.fit(train.drop(columns="y"), train["y"])
        error = 1 - oracle.score(test.drop(columns="y"), test["y"])
        assert share_of_error(model, name, test) == pytest.approx(error, rel=0.1)
        figures = model.metrics["baselines"][name]
        assert (figures["rows"], figures["network_loss"]) == (
            600,
            pytest.approx(model.metrics["test"]["loss"]),
        )


@pytest.mark.parametrize("kind", ["hour and weekday", "many categories", "weights"])
def test_the_baselines_are_told_what_the_network_is(kind):
    frame, random = numbers(3000, columns="a")
    frame["w"] = 1.0
    if kind == "hour and weekday":
        frame["when"] = when = pd.date_range("2024-01-01", periods=3000, freq="h")
        frame["y"] = 2.0 * np.isin(when.hour, [8, 17]) + (when.day_of_week == 2)
    elif kind == "many categories":
        shops = random.integers(300, size=3000)
        frame["shop"], frame["y"] = [f"s{n}" for n in shops], random.normal(size=300)[shops]
    else:
        is_wrong = (np.arange(3000) < 2500) & (random.random(3000) < 0.5)
        frame["y"], frame["w"] = np.where(is_wrong, -1, 1) * frame["a"], np.where(is_wrong, 1e-6, 1)
    frame["y"] += random.normal(0, 0.1, 3000)
    categories = {"categorical": ["shop"]} if "shop" in frame else {}
    settings = BRIEF | categories | {"epochs": 2, "target": "y", "weight_column": "w"}
    model, *_ = judged(frame[:2500], test=frame[2500:], **settings)
    for name in ("linear model", "gradient boosting"):
        assert share_of_error(model, name, frame[2500:]) < 0.12


def test_under_forward_validation_the_baselines_do_not_see_the_future_either():
    frame, random = numbers(800, columns="a")
    frame["day"] = pd.date_range("2022-01-01", periods=800)
    frame["y"] = frame["a"] + np.arange(800) / 200 + random.normal(0, 0.1, 800)
    model, *_ = judged(frame, target="y", time_column="day", folds=2, threads=1)
    assert model.metrics["split"]["kind"] == "time"
    errors = []
    for fold in model.validation_result.folds:
        train, scored = fold.train, fold.scored
        oracle = HistGradientBoostingRegressor().fit(train.inputs(), train.labels[:, 0])
        errors += list(oracle.predict(scored.inputs()) - scored.labels[:, 0])
    figures = model.metrics["baselines"]["gradient boosting"]
    expected = np.mean(np.square(errors[: figures["rows"]])) / frame["y"].var() / 2
    inputs, actual = frame[["a"]].assign(day=range(800)), frame["y"]
    shuffled = KFold(2, shuffle=True, random_state=0)
    seeing = (1 - cross_val_score(oracle, inputs, actual, cv=shuffled).mean()) / 2
    assert 2 * seeing < figures["loss"] < 1.1 * expected


def test_no_baseline_is_worse_than_a_constant():
    frame, random = numbers(900)
    frame["y"] = (random.random(900) < 0.1) * random.lognormal(5, 2, 900)
    model, verdict, _ = judged(frame[:600], test=frame[600:], **BRIEF)
    assert verdict.startswith("No better than guessing")
    constant = model.evaluations["test"].guessing_losses.mean()
    assert len(baselines := model.metrics["baselines"]) == 2
    assert all(each["loss"] <= constant * (1 + 1e-6) for each in baselines.values())


def test_a_baseline_that_cannot_finish_is_named_and_not_compared(monkeypatch):
    frame, _ = numbers(1500)
    frame["y"] = frame["a"] * frame["b"] + frame["c"]
    # This pays for the start of boosting, but not for all the rounds that it needs.
    monkeypatch.setattr("densefit.report.baselines._LEAST_BUDGET", 0.25)
    model, verdict, _ = judged(frame, **BRIEF)
    assert "Gradient boosting was not compared, because a full fit would take too long" in verdict
    assert list(model.metrics["baselines"]) == ["linear model"]


def test_text_is_read_by_a_baseline_or_it_is_not_compared_and_images_never_are():
    random = np.random.default_rng(0)
    words = random.choice([f"word{n}" for n in range(40)], (400, 6))
    frame = pd.DataFrame({"note": list(map(" ".join, words)), "y": (words == "word7").any(axis=1)})
    model, *_ = judged(frame, text=["note"], **BRIEF)
    assert model.metrics["not_compared"] == {"gradient boosting": "it cannot read text"}
    constant = model.evaluations["validation"].guessing_losses.mean()
    assert model.metrics["baselines"]["linear model"]["loss"] < constant / 2
    model, verdict, _ = judged(*stripes(200), epochs=1, threads=1)
    assert not model.metrics["baselines"]
    assert "A linear model and gradient boosting were not compared" in verdict


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("faint", "No better than guessing"),
        ("few rows", "No better than guessing"),
        ("one of three", "It explains next to nothing of 'y'."),
        ("reversed", "can be relied on only for rows like those that it was trained on"),
        ("rare class", "no better than always answering with the majority class"),
    ],
)
def test_a_model_near_a_constant_is_called_so(kind, said):
    frame, random = numbers(30 if kind == "few rows" else 600)
    settings = {"target": "y"}
    frame["y"] = 0.05 * frame["a"] + random.normal(size=len(frame))
    if kind == "one of three":
        frame["p"], frame["q"] = frame["a"] + frame["b"], frame["b"] - frame["c"]
        settings = {"target": ["p", "q", "y"]}
    elif kind == "reversed":
        frame["y"] += 3 * frame["a"]
        settings["test"] = frame.assign(a=-frame["a"])[:200]
        frame = frame[200:]
    elif kind == "rare class":
        frame["y"] = frame["y"] + 0.3 * frame["a"] > 1.8
    assert said in densefit.train(frame, folds=2, threads=1, **settings).metrics["verdict"]


def test_guessing_knows_only_the_training_rows():
    frame, random = numbers(500, columns="a")
    frame["a"] += 3 * (frame.index >= 300)
    frame["y"] = np.exp(frame["a"] / 2) + random.normal(0, 0.1, 500)
    train, test = frame[:300], frame[300:]
    model = densefit.train(train, test=test, target="y", **BRIEF)
    model.save("model.safetensors")
    mean_rmse = np.sqrt(np.mean((test["y"] - train["y"].mean()) ** 2))
    median_mae = np.mean(np.abs(test["y"] - train["y"].median()))
    for found in model.evaluations["test"], densefit.load("model.safetensors").evaluate(test):
        assert found.summary()["baseline_rmse"] == pytest.approx(mean_rmse)
        assert found.headline.guessing == pytest.approx(1 - mean_rmse**2 / test["y"].var(ddof=0))
        said = findings(found, Subject())[1]
        assert float(said.split()[-1][:-1]) == pytest.approx(median_mae, rel=0.005)

    train, test = (rows.assign(y=rows["a"] > 1) for rows in (train, test))
    found = densefit.train(train, target="y", **BRIEF).evaluate(test)
    assert found.summary()["majority_baseline"] == pytest.approx(1 - test["y"].mean())
    oracle = log_loss(test["y"], np.full(200, train["y"].mean()))
    assert found.guessing_losses.mean() == pytest.approx(oracle)


def test_a_short_series_is_compared_with_its_past_and_does_not_underfit():
    frame, random = numbers(50, columns="a")
    frame["day"] = pd.date_range("2024-01-01", periods=50)
    frame["y"] = np.arange(50) / 2 + frame["a"] + random.normal(0, 0.3, 50)
    model, verdict, advice = judged(frame, target="y", threads=1)
    errors = [
        fold.scored.labels - fold.train.labels.mean() for fold in model.validation_result.folds
    ]
    expected = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    assert model.metrics["validation"]["baseline_rmse"] == pytest.approx(expected)
    assert model.metrics["train"]["r2"] > 0.98
    assert "underfits" not in verdict
    assert not advice


def test_known_and_new_values_are_given_side_by_side():
    frame, random = numbers(1200, columns="a")
    shops = random.integers(60, size=1200)
    frame["shop"] = [f"s{shop}" for shop in shops]
    frame["y"] = 3 * random.normal(size=60)[shops] + random.normal(size=1200)
    metrics = densefit.train(frame, target="y", **BRIEF).metrics
    known = metrics["validation"]["r2"]
    new = metrics["split"]["others"]["new entities"]["r2"]
    assert metrics["verdict"].startswith("Better than guessing")
    assert (
        f"R² {known:.3f} for known values of 'shop', and R² {new:.3f} for new ones. For new ones, "
        "that is not clearly better than guessing."
    ) in metrics["verdict"]


def test_importance_follows_the_rows_that_have_weight():
    frame, random = numbers(1200, columns="ab")
    counts = np.where(random.random(1200) < 0.3, 1.0, 1e-4)
    frame["y"] = np.where(counts == 1, frame["a"], -frame["a"])
    settings = BRIEF | {"sample_weight": counts, "out": True, "report": False}
    importances = densefit.train(frame, **settings).metrics["importances"]
    assert importances["a"] > 0.5 > 0.05 > abs(importances["b"])


def leaks_in(frame, **settings):
    """The columns that the verdict advises leaving out, whatever the network has learnt."""
    model = quick(
        frame, target="y", epochs=1, hidden=(), validation=0.2, refit=False, threads=1, **settings
    )
    return model.metrics["advice"].get("ignore")


@pytest.mark.parametrize("seed", range(3))
def test_an_honest_strong_predictor_is_not_accused(seed):
    frame, random = numbers(800, seed)
    a, b, noise = frame["a"], frame["b"], random.normal(size=800)
    days = pd.date_range("2021-01-01", periods=800)
    for honest in [
        frame.assign(y=a + b / 2 + 0.05 * noise),
        frame.assign(y=a + b / 4 + 0.05 * noise),
        frame.assign(y=a + 0.05 * noise),
        frame.assign(y=a + 0.2 * noise, b=a + 1.5 * b),
        frame.assign(y=a > 0),
        frame.assign(y=a > 0, a=(1e3 * a).round()),
        frame.assign(y=a > 0, a=(1e6 * a).round()),
        frame.assign(y=noise > 0, a=a + 9 * (noise > 0), b=b + (noise > 0)),
        frame.assign(y=a.clip(0) * (5 + noise), a=a.clip(0)),
        frame.assign(y=0.3 * np.arange(800) + 20 * b + noise, date=days),
    ]:
        assert leaks_in(honest) is None


@pytest.mark.parametrize("seed", range(3))
def test_columns_that_follow_from_the_outcome_are_named(seed):
    frame, random = numbers(2000, seed)
    amount = frame["a"] + random.normal(size=2000)
    has_left, fees = amount > 0.7, random.uniform(10, 99, 2000)
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(fees.round(), "D"))
    for target, columns in [
        (has_left, {"fee": fees * has_left, "closed": days.where(has_left)}),
        (has_left, {"survey": np.where(has_left & (fees < 70), fees, np.nan)}),
        (has_left, {"flag": has_left ^ (fees < 11)}),
        (amount, {"bill": amount + fees / 99, "tax": amount / 5 + random.normal(0, 0.01, 2000)}),
    ]:
        assert leaks_in(frame.assign(y=target, **columns)) == list(columns)
    by_site = frame.assign(y=has_left, fee=fees * has_left, site=np.arange(2000) % 4)
    assert leaks_in(by_site, group_column="site") == ["fee"]
    # Rows of negligible weight neither hide a leak nor make one.
    weights = np.where(np.arange(2000) % 2, 1, 1e-9)
    mixed = frame.assign(y=has_left, fee=fees * np.where(weights == 1, has_left, frame["b"] > 0))
    assert leaks_in(mixed.assign(w=weights), weight_column="w") == ["fee"]
    assert leaks_in(mixed.assign(w=weights[::-1]), weight_column="w") is None


def test_two_leaks_raise_a_warning_in_python():
    frame = churners(500)
    has_left, random = frame["left"] == "gone", np.random.default_rng(0)
    frame["fee"] = has_left * random.uniform(10, 99, 500)
    frame["reason"] = np.where(has_left, random.choice(["price", "moved"], 500), "")
    with pytest.warns(densefit.DensefitWarning, match="'fee', 'reason' each give the answer"):
        model = densefit.train(frame, target="left", **BRIEF)
    assert model.metrics["advice"] == {"ignore": ["fee", "reason"]}


def test_a_rare_class_is_pointed_to_a_threshold_once():
    rare, new = churners(4000, rate=-4), churners(8000, seed=1, rate=-4)
    model, verdict, advice = judged(rare, folds=2, members=(), report=False)
    assert "A lower threshold finds more of them" in verdict
    assert model.evaluate(new).recall[0] < 0.3
    better, verdict, _ = judged(rare, folds=2, members=(), report=False, **advice)
    assert better.evaluate(new).recall[0] > 0.8
    assert "--decide" not in verdict


def test_a_leak_is_named_and_leaving_it_out_helps_where_it_is_absent():
    frame, new = churners(), churners(seed=1).assign(refund=0.0)
    frame["refund"] = (frame["left"] == "gone") * np.random.default_rng(0).uniform(5, 50, 1500)
    model, verdict, advice = judged(frame, target="left", folds=2, members=(), report=False)
    assert verdict.startswith("Likely target leakage")
    better = densefit.train(frame, target="left", folds=2, members=(), **advice)
    assert better.evaluate(new).loss < model.evaluate(new).loss / 1.5


def test_a_clean_problem_has_no_fault_and_one_with_no_held_out_rows_is_untested():
    assert judged(*blobs(1000))[1].startswith("Better than guessing")
    assert judged(*blobs(), validation=0)[1].startswith("Not tested")


def test_class_weights_are_no_reason_for_alarm_and_are_not_advised():
    _, verdict, advice = judged(
        real_data("tables/mammography.csv"), class_weight="balanced", folds=2
    )
    assert not verdict.startswith("No better than guessing")
    assert "bias the probabilities" in verdict
    assert advice == {"class_weight": "equal", "decide": "f1"}


def test_titanic_does_not_underfit():
    _, verdict, advice = judged(real_data("tables/titanic.csv"), target="Survived")
    assert (verdict.partition(".")[0], advice) == ("Better than guessing", {})
