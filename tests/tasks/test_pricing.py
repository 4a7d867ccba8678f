"""Monotone constraints, quantiles, the Tweedie loss and exposure."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import command, predicted, quick, refusal
from scipy import stats
from sklearn import metrics

import densefit


def risks(rows=1200, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(2), columns=["debt", "income", "age"])
    frame["plan"] = random.choice(["a", "b", "c"], rows)
    signal = np.tanh(2 * frame["debt"]) * (1 + (frame["plan"] == "a")) - frame["income"].clip(0)
    return frame, signal + np.sin(2 * frame["age"]) + 0.3 * random.normal(size=rows)


def swept(column):
    """Each of some rows with every one of many values, from far below the data to far above."""
    values = np.sort([*np.linspace(-4, 4, 161), -1e6, -30, 30, 1e6])
    rows = risks(20, seed=5)[0].assign(age=np.linspace(-9, 9, 20))
    return rows.loc[rows.index.repeat(len(values))].assign(**{column: np.tile(values, 20)})


@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 2},
        {"folds": 1},
        {"hidden": (12, 12), "optimiser": "lbfgs", "epochs": 30},
        {"recipe": "plain", "backend": "numpy", "hidden": ()},
    ],
    ids=["portfolio", "one network", "lbfgs", "linear"],
)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_constraint_holds_everywhere_even_against_the_data(settings, task):
    inputs, numbers = risks(700)
    labels = numbers if task == "regression" else np.where(numbers > 0.5, "bad", "good")
    model = densefit.train(inputs, labels, increasing="debt,age", decreasing="income", **settings)
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    for column, direction in (("debt", 1), ("age", 1), ("income", -1)):
        rows = swept(column)
        outputs = session.run(None, {name: rows[name].to_numpy() for name in rows})
        own = model.predict(rows) if task == "regression" else model.predict_proba(rows)[:, 0]
        for answers in (own, outputs[0] if task == "regression" else outputs[1][:, 0]):
            steps = direction * np.diff(answers.reshape(20, -1))
            assert (steps >= -1e-5 * (1 + np.abs(answers.reshape(20, -1)[:, 1:]))).all()
            assert column == "age" or steps.max() > 0


def test_a_true_constraint_costs_little():
    free, bound = (
        densefit.train(*risks(), **settings).evaluate(*risks(5000, seed=1)).rmse
        for settings in ({}, {"increasing": "debt", "decreasing": "income"})
    )
    assert bound < 1.03 * free


def test_partial_fit_keeps_a_constraint():
    inputs, labels = risks(700)
    estimator = densefit.DenseRegressor(increasing=["debt"], folds=2, random_state=0).fit(
        inputs, labels
    )
    for _ in range(10):
        estimator.partial_fit(inputs, -20 * labels)
    assert np.diff(estimator.predict(swept("debt")).reshape(20, -1)).min() >= -1e-6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"increasing": "plan"}, "no order"),
        ({"increasing": "dept"}, "did you mean 'debt'"),
        ({"increasing": "debt", "decreasing": "debt"}, "both"),
        ({"increasing": "debt", "activation": "gelu"}, "relu, tanh or sigmoid"),
        ({"increasing": "debt", "task": "classification"}, "two classes"),
    ],
)
def test_constraints_that_cannot_hold_are_refused(settings, cause):
    inputs, labels = risks(100)
    with pytest.raises(densefit.DensefitError, match=cause):
        quick(inputs, labels.round().clip(-1, 1), **{"task": "regression"} | settings)


def test_any_quantiles_are_calibrated_and_never_cross():
    def skewed(rows, seed):
        inputs = risks(rows, seed)[0]
        return inputs, np.exp(inputs["debt"] / 2) * np.random.default_rng(seed + 9).gamma(
            2, size=rows
        )

    model, levels = densefit.train(*skewed(2500, 0)), [0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99]
    inputs, labels = skewed(20_000, 1)
    is_below = labels.to_numpy()[:, None] <= model.predict_quantiles(inputs, levels)
    np.testing.assert_allclose(is_below.mean(axis=0), levels, atol=0.025)
    np.testing.assert_allclose(is_below[inputs["debt"] > 0.5].mean(axis=0), levels, atol=0.07)
    assert (
        np.diff(model.predict_quantiles(swept("debt"), np.linspace(0.001, 0.999, 50))) >= 0
    ).all()

    inputs[:9].to_csv("new.csv", index=False)
    answers = predicted(model, "new.csv", "--quantiles", "0.1,0.9")
    np.testing.assert_allclose(
        answers[["q_0.1", "q_0.9"]], model.predict_quantiles(inputs[:9], [0.1, 0.9])
    )
    asking = "predict", "predicting.safetensors", "new.csv", "--out", "a.csv", "--quantiles"
    assert [command(*asking, each).exit_code for each in ("0.5", "0.2")] == [0, 0]
    assert "between 0 and 1" in refusal(*asking, "10,90")
    quick(inputs[:99], labels[:99] > 1).save("predicting.safetensors")
    assert "no quantiles" in refusal(*asking, "0.5")


def policies(rows, seed, are_amounts):
    random, frame = np.random.default_rng(seed), risks(rows, seed)[0]
    frame["years"] = random.uniform(0.05, 2, rows).round(2)
    mean = frame["years"] * np.exp(-0.7 + 0.6 * frame["debt"].clip(-2, 2))
    counts = random.poisson(mean)
    claims = np.where(counts, stats.gamma(counts.clip(1), scale=900).rvs(random_state=seed), 0)
    return frame.assign(claims=claims if are_amounts else counts), mean * (
        900 if are_amounts else 1
    )


@pytest.mark.parametrize("power", [1, 1.4])
def test_claims_are_proportional_to_exposure_and_scored_by_deviance(power):
    settings = {"tweedie_power": power} if power > 1 else {}
    (rows, _), (new, means) = (policies(4000, seed, power > 1) for seed in (0, 1))
    model = densefit.train(rows, target="claims", exposure_column="years", out="run", **settings)
    answers = model.predict(new)
    np.testing.assert_allclose(
        model.predict(new.assign(years=3 * new["years"])), 3 * answers, rtol=1e-6
    )
    assert answers.sum() == pytest.approx(new["claims"].sum(), rel=0.1)

    ours, best, one_rate = (
        metrics.mean_tweedie_deviance(new["claims"], each, power=power)
        for each in (answers, means, new["years"] * new["claims"].sum() / new["years"].sum())
    )
    summary = densefit.load("run").evaluate(new).summary()
    assert ours < 1.02 * best
    assert (summary["headline"], summary["deviance"]) == ("d2", pytest.approx(ours))
    assert summary["d2"] == pytest.approx(1 - ours / one_rate, abs=0.005)
    assert "deviance explained" in model.metrics["verdict"]

    model.export("model.onnx")
    inputs = {name: new[name].to_numpy() for name in new if name != "claims"}
    middle, *ends = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    np.testing.assert_allclose(middle, answers, rtol=1e-4)
    np.testing.assert_allclose(
        np.transpose(ends), model.predict_interval(new), atol=1e-3 * answers.mean()
    )
    found = model.explain(new[:5])
    np.testing.assert_allclose(found.baseline + found.effects.sum(axis=1), answers[:5], rtol=1e-4)
    with pytest.raises(densefit.DensefitError, match="exposure 'years' must be a number"):
        model.predict(new.assign(years=np.nan))
