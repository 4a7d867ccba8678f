import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    DEVICE,
    command,
    notices,
    predicted,
    press_ctrl_c,
    quick,
    real_data,
    refusal,
    same_weights,
    stripes,
)
from sklearn import metrics

import densefit
from densefit import DensefitError
from densefit.data.options import Dialect
from densefit.net import Loss
from densefit.support.notices import Notes
from densefit.tasks.numbers import Numbers


def houses(rows=1500, seed=0):
    """Larger houses cost more, and their prices scatter more."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(30, 300, rows).round(), random.choice(["Ayr", "Rye", "Ely"], rows)
    usual = 2000 * area * np.where(town == "Rye", 1.5, 1)
    return pd.DataFrame(
        {"area": area, "town": town, "price": (usual * random.normal(1, 0.1, rows)).round()}
    )


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """The folder in which the command trained a model with the defaults, and what it said."""
    folder = tmp_path_factory.mktemp("houses")
    houses().to_csv(folder / "houses.csv", index=False)
    result = command("train", folder / "houses.csv", "--target", "price", "--out", folder / "run")
    return folder, result


@pytest.fixture(scope="module")
def model(training):
    folder, _ = training
    return densefit.load(folder / "run")


def test_the_commands_train_evaluate_and_predict_a_number(training):
    folder, result = training
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    assert "Task: regression" in result.stderr
    assert all(
        word in Path("run/report.html").read_text()
        for word in ("Predicted against true", "Residuals", "Coverage", "Baseline")
    )
    assert "validation_r2" in Path("run/history.csv").read_text()
    scores = json.loads(command("evaluate", "run", "houses.csv", "--json").stdout)
    answers, prices = predicted(densefit.load("run"), "houses.csv"), houses()["price"]
    assert list(answers) == ["row", "prediction", "lower", "upper", "outside_training"]
    assert [scores[name] for name in ("rmse", "mae", "r2", "coverage")] == pytest.approx(
        [
            metrics.root_mean_squared_error(prices, answers["prediction"]),
            metrics.mean_absolute_error(prices, answers["prediction"]),
            metrics.r2_score(prices, answers["prediction"]),
            prices.between(answers["lower"], answers["upper"]).mean(),
        ]
    )
    half = predicted(densefit.load("run"), "houses.csv", "--coverage", 0.5)
    assert (half["upper"] < answers["upper"]).all()
    assert "between 0 and 1" in refusal("predict", "run", "houses.csv", "--coverage", 90)
    with pytest.raises(densefit.DensefitError, match="a single number"):
        densefit.load("run").predict_interval("houses.csv", coverage=[0.8, 0.95])
    for out in ("a.csv", "a.csv", "a.jsonl", "a.jsonl"):
        assert command("predict", "run", "houses.csv", "--out", out).exit_code == 0


@pytest.fixture(scope="module", params=range(3))
def seeded_model(request, model):
    seed = request.param
    return densefit.train(houses(seed=2 * seed), target="price", seed=seed) if seed else model


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_everywhere_and_are_narrower_than_one_width(seeded_model, coverage):
    model = seeded_model
    new = houses(6000, seed=1)
    lower, upper = model.predict_interval(new, coverage).T
    is_held, is_small = new["price"].between(lower, upper), new["area"] < 100
    assert is_held.mean() == pytest.approx(coverage, abs=0.035)
    assert is_held[is_small].mean() == pytest.approx(coverage, abs=0.06)
    assert (upper - lower)[is_small].mean() < 0.6 * (upper - lower)[~is_small].mean()
    errors = np.abs(new["price"] - model.predict(new))
    assert coverage < 0.9 or (upper - lower).mean() < 2 * np.quantile(errors, is_held.mean())


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (lambda x, r: x, "regression"),
        (lambda x, r: (x * 5e4 + 3e5).round(), "regression"),
        (lambda x, r: (x * 5e4 + 3e5).round(-4), "regression"),
        (lambda x, r: (x * 12 + 45).round(), "regression"),
        (lambda x, r: r.poisson(np.exp(2 + x)), "regression"),
        (lambda x, r: [f"${v * 5e4 + 3e5:,.0f}" for v in x], "regression"),
        (lambda x, r: (x + 6).round(), "classification"),
        (lambda x, r: (2 * x + 6).round().clip(1, 10) / 2, "classification"),
        (
            lambda x, r: r.permutation(50)[np.argsort(np.argsort(x)) * 50 // len(x)],
            "classification",
        ),
        (
            lambda x, r: r.permutation(9000)[np.argsort(np.argsort(x)) * 30 // len(x)],
            "classification",
        ),
    ],
    ids=[
        "floats",
        "prices",
        "thousands",
        "ages",
        "counts",
        "dollars",
        "grades",
        "stars",
        "class-numbers",
        "codes",
    ],
)
def test_the_task_is_inferred(labels, task):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1500, 2))
    assert densefit.train(inputs, labels(inputs[:, 0], random), epochs=1, folds=1).task == task


def test_the_task_can_be_given():
    inputs, grades = houses()[["area"]], houses()["area"] // 50
    assert (
        densefit.train(inputs, grades, task="regression", epochs=1, folds=1).predict(inputs).dtype
        == float
    )
    assert densefit.train(inputs, grades, loss="poisson", epochs=1, folds=1).task == "regression"
    with pytest.raises(DensefitError, match="continuous"):
        densefit.train(houses(), task="classification")
    with pytest.raises(DensefitError, match="for regression, not classification"):
        densefit.train(inputs, grades, task="classification", loss="absolute")


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (-1, 1e12)])
def test_the_target_s_scale_does_not_matter(factor, offset):
    frame = houses(400)
    inputs, settings = frame[["area", "town"]], {"task": "regression", "epochs": 30, "folds": 1}
    scores = [
        densefit.train(inputs, prices, **settings).evaluate(inputs, prices).r2
        for prices in (frame["price"], frame["price"] * factor + offset)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


@pytest.mark.parametrize(
    ("loss", "centre"), [("squared", np.mean), ("poisson", np.mean), ("absolute", np.median)]
)
def test_a_skewed_target_gets_its_mean_or_median(loss, centre):
    random = np.random.default_rng(0)
    flags = random.integers(2, size=(4000, 1))
    values = random.lognormal(flags[:, 0], 1)
    answers = densefit.train(flags, values, loss=loss).predict([[0], [1]])
    assert answers == pytest.approx([centre(values[flags[:, 0] == n]) for n in (0, 1)], rel=0.07)


def test_rare_large_values_count_towards_the_mean_and_get_a_notice():
    random = np.random.default_rng(0)
    inputs, is_large = random.normal(size=(2000, 2)), random.random(2000) < 0.02
    costs = np.where(is_large, random.uniform(2e4, 6e4, 2000), random.gamma(20, 25, 2000))
    model, found = notices(densefit.train, inputs, costs, epochs=5, folds=1)
    assert any(f"{is_large.sum()} values far beyond" in notice for notice in found)
    # So few large values make one model's mean vary by a tenth with its validation rows.
    others = [densefit.train(inputs, costs, epochs=5, folds=1, seed=seed) for seed in (1, 2, 3)]
    means = [trained.predict(inputs).mean() for trained in (model, *others)]
    assert np.mean(means) == pytest.approx(costs.mean(), rel=0.1)


class Pinball(Loss):
    def terms(self, scores, targets):
        slopes = np.where(scores > targets, 0.1, -0.9).astype(scores.dtype)
        return slopes * (scores - targets), slopes


def test_a_custom_loss_is_not_recentred():
    frame, new = houses(), houses(4000, seed=1)
    model = densefit.train(frame, target="price", loss=Pinball(), folds=2)
    assert (new["price"] < model.predict(new)).mean() == pytest.approx(0.9, abs=0.05)


def test_rows_of_tiny_weight_change_neither_the_error_nor_the_intervals():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 2))
    values = inputs @ [2, 1] + random.normal(0, 0.2, 2000)
    is_wild = random.random(1000) < 0.25
    given = np.where(is_wild, random.normal(500, 300, 1000), values[:1000])
    model = densefit.train(inputs[:1000], given, sample_weight=np.where(is_wild, 1e-9, 1))
    figures = model.evaluate(inputs[1000:], values[1000:]).summary()
    assert figures["rmse"] < 0.25
    assert figures["coverage"] == pytest.approx(0.9, abs=0.04)
    assert figures["width"] == pytest.approx(2 * 1.645 * 0.2, rel=0.2)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_weight_counts_as_that_many_rows_in_the_target(loss):
    random = np.random.default_rng(0)
    weights = random.integers(1, 6, 1500)
    values, rows = random.normal(weights, weights), np.repeat(np.arange(1500), weights)
    scores = np.tile([-0.3, -1.5, 1.5], (1500, 1))

    def figures(some, weights):
        target = Numbers.fit(values[some], (), Dialect(), loss, None, Notes(), weights)
        target = target.calibrated(scores[some], values[some, None], weights, adjusts=True)
        guessing = target.evaluate(scores[some], values[some, None], weights).guessing_losses
        answers = [target.predict(scores[:1]), *target.interval(scores[:1], 0.9)]
        return [*target.centres, *target.scales, np.average(guessing, weights=weights)], answers

    weighted, repeated = figures(slice(None), weights), figures(rows, np.ones(len(rows)))
    np.testing.assert_allclose(weighted[0], repeated[0], rtol=1e-5)
    # These allow for chance by the effective number of rows, which repeating inflates.
    np.testing.assert_allclose(weighted[1], repeated[1], atol=0.15)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-7, -2), (1, 5)])
def test_a_bounded_target_stays_within_both_bounds_also_in_onnx(low, high):
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    values = low + (high - low) * (0.5 + inputs @ [0.4, 0.05]).clip(0, 1)
    model = densefit.train(inputs, values, epochs=10, folds=2, members=())
    model.export("model.onnx")
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": 2 * inputs})
    for answers in (model.predict_frame(2 * inputs).iloc[:, :3].to_numpy(), np.array(exported)):
        assert (answers.min(), answers.max()) == (low, high)


@pytest.mark.parametrize("levels", [10, 10_000])
def test_an_unbounded_target_is_not_capped_at_its_largest_value(levels):
    inputs = np.random.default_rng(0).integers(levels, size=(400, 1))
    model = densefit.train(
        inputs, 3.0 * inputs[:, 0], task="regression", epochs=10, folds=2, members=()
    )
    assert model.predict_interval([[2 * levels]])[0, 1] > 6 * levels


def test_large_values_that_an_input_accounts_for_are_learnt():
    frame = houses().assign(castle=np.arange(1500) < 25)
    frame["price"] += 1e8 * frame["castle"]
    assert densefit.train(frame, target="price").predict(frame[:25]).mean() == pytest.approx(
        1e8, rel=0.15
    )


@pytest.mark.parametrize(
    ("cell", "cause"), [("inf", "'inf' (first in labelled row 8)"), ("ask us", "'ask us'")]
)
def test_a_cell_that_is_no_number_is_named(cell, cause):
    frame = houses(100).astype({"price": object})
    frame.loc[7, "price"] = cell
    frame.to_csv("t.csv", index=False)
    assert cause in refusal("train", "t.csv")


def test_other_refusals(model):
    for labels, settings, cause in (
        (np.full(9, 2.5), {"task": "regression"}, "no variation"),
        (np.linspace(-1, 1, 9), {"loss": "poisson"}, "for counts"),
        (np.linspace(-1, 1, 9), {"class_weight": "balanced"}, "for classification"),
    ):
        with pytest.raises(DensefitError, match=cause):
            densefit.train(np.eye(9), labels, **settings)
    with pytest.raises(DensefitError, match="no probabilities"):
        model.predict_proba(houses(2))
    with pytest.raises(DensefitError, match="fewer than 9 rows were held out"):
        densefit.train(houses(), recipe="plain").predict_interval(houses(2))


def test_several_targets():
    houses().assign(rent=lambda f: f["area"] ** 0.5 + f.index % 7 / 9).to_csv("t.csv", index=False)
    line = ("train", "t.csv", "--target", "price", "--target", "rent", "--out", "run", "--json")
    figures = json.loads(command(*line, "--folds", 2).stdout)["validation"]["targets"]
    assert min(figures[name]["r2"] for name in ("price", "rent")) > 0.9
    model = densefit.load("run")
    assert model.predict_interval("t.csv").shape == (1500, 2, 2)
    assert list(predicted(model, "t.csv"))[4:7] == ["prediction_rent", "lower_rent", "upper_rent"]
    assert [command("predict", "run", "t.csv", "--out", "a.csv").exit_code for _ in "12"] == [0, 0]


def test_images():
    images, levels = stripes(300)[0], np.random.default_rng(0).uniform(0.3, 1, 300)
    model = densefit.train(
        (images * levels[:, None, None, None]).astype(np.uint8), levels, epochs=40, out="run"
    )
    assert model.metrics["validation"]["r2"] > 0.9


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("target", ["price", ["price", "area"]])
def test_onnx_gives_the_number_and_its_interval(loss, target):
    frame = houses(300)
    model = densefit.train(frame, target=target, loss=loss, epochs=5, folds=2, members=())
    model.export("model.onnx")
    feed = {
        c.name: frame[c.name].to_numpy(object if c.kind == "category" else float)
        for c in model.schema.columns
    }
    middle, *ends = onnxruntime.InferenceSession("model.onnx").run(
        ["prediction", "lower", "upper"], feed
    )
    np.testing.assert_allclose(middle, model.predict(frame), rtol=1e-4)
    np.testing.assert_allclose(
        np.stack(ends, axis=-1), model.predict_interval(frame), rtol=1e-3, atol=5
    )


def test_every_engine_trains_stops_and_resumes(backend):
    settings = {
        "backend": backend,
        "device": DEVICE if backend == "torch" else "cpu",
        "epochs": 12,
        "folds": 1,
        "hidden": (32,),
    }
    with pytest.raises(KeyboardInterrupt):
        densefit.train(houses(), out="run", report=False, callbacks=press_ctrl_c(2), **settings)
    resumed = densefit.train(houses(), resume="run")
    assert same_weights(resumed, densefit.train(houses(), **settings))
    assert resumed.metrics["validation"]["r2"] > 0.85


def test_search_curve_lbfgs_and_a_time_budget():
    found = densefit.search(houses(), trials=3, epochs=8, folds=1, out="search")
    assert found.best.score == pytest.approx(found.model.metrics["validation"]["r2"], abs=0.02)
    assert (
        "validation R²"
        in densefit.curve(houses(), points=2, epochs=8, folds=1, out="curve").reading
    )
    solved = densefit.train(houses(), optimiser="lbfgs")
    assert solved.metrics["validation"]["r2"] > 0.9
    for first in (solved, densefit.train(houses(), time=0.7)):
        assert same_weights(first, densefit.train(houses(), config=first.config))


def test_a_real_table():
    model = densefit.train(real_data("suite/regression/concrete.csv.gz"))
    assert model.metrics["validation"]["r2"] > 0.88


@pytest.mark.parametrize("rows", [9, 11, 17, 25])
def test_intervals_from_few_rows_hold_what_they_claim_on_average(rows):
    """With errors that are uniform from -1 to 1, an interval's half-width is its true coverage."""
    random = np.random.default_rng(rows)
    target = Numbers.fit(np.array([-1.0, 1.0]), (), Dialect(), "squared", None, Notes())
    scores = np.tile([0.0, -1.0, 1.0], (rows, 1))
    held = []
    for _ in range(300):
        errors = random.uniform(-1, 1, (rows, 1))
        calibrated = target.calibrated(scores, errors, np.ones(rows), adjusts=False)
        held.append([calibrated.interval(scores[:1], level)[1][0] for level in (0.9, 0.5)])
    assert np.mean(held, axis=0) == pytest.approx([0.9, 0.5], abs=0.02)


def test_the_intervals_of_a_tiny_table_hold_on_new_rows():
    new, held = houses(1000, seed=99), []
    for seed in range(5):
        model = densefit.train(houses(30, seed), target="price", task="regression", threads=1)
        held.append(new["price"].between(*model.predict_interval(new).T).mean())
    assert 0.85 < np.mean(held) < 0.95


def test_too_few_held_out_rows_give_a_notice_and_no_intervals():
    frame = houses(30)
    model, said = notices(quick, frame, target="price", folds=1, task="regression")
    assert sum("Too few rows were held out for prediction intervals" in text for text in said) == 1
    assert model.predict_frame(frame)[["lower", "upper"]].isna().all(axis=None)
    with pytest.raises(DensefitError, match="fewer than 9 rows were held out"):
        model.predict_interval(frame)


def test_a_target_with_few_labels_does_not_spoil_the_intervals_of_another():
    frame = houses(1300).assign(rent=lambda rows: rows["area"].where(rows.index < 3))
    model, said = notices(quick, frame[:300], target=["price", "rent"], folds=2)
    assert any("'rent', so those prediction intervals are unbounded" in text for text in said)
    answers = model.predict_frame(frame[300:])
    is_held = frame["price"][300:].between(answers["lower_price"], answers["upper_price"])
    assert 0.85 < is_held.mean() < 0.95
    assert np.isinf(answers["upper_rent"]).all()
