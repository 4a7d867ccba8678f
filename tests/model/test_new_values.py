"""Where a column's new values are harder to predict, they are calibrated apart from known ones."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import predicted

import densefit

SETTINGS = {"hidden": (32,), "epochs": 40, "folds": 3, "members": (), "threads": 1}
LEVELS = np.random.default_rng(0).normal(0, 3, 5000)


def sales(shops, seed):
    """Each shop sells at its own level, which only its own rows reveal."""
    random = np.random.default_rng(seed)
    offer = random.normal(size=len(shops))
    sold = LEVELS[shops] + 2 * offer + random.normal(size=len(shops))
    return pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "offer": offer, "sold": sold})


# A fifth of the training rows are from shops that appear only once.
TRAINING = sales(np.append(np.random.default_rng(0).integers(80, size=1200), range(100, 400)), 1)
KNOWN = sales(np.arange(1000) % 80, 2)
NEW = sales(np.arange(1000, 2000), 3)
BOTH = pd.concat([KNOWN[:20], NEW[:20]], ignore_index=True).drop(columns="sold")


@pytest.fixture(scope="module")
def regression():
    return densefit.train(TRAINING, target="sold", **SETTINGS)


@pytest.fixture(scope="module")
def classifier():
    return densefit.train(TRAINING.assign(sold=TRAINING["sold"] > 0), target="sold", **SETTINGS)


@pytest.mark.parametrize("rows", [KNOWN, NEW], ids=["known", "new"])
def test_intervals_and_quantiles_hold_for_each_kind_of_row(regression, rows):
    for coverage in (0.9, 0.6):
        lower, upper = regression.predict_interval(rows, coverage).T
        assert rows["sold"].between(lower, upper).mean() == pytest.approx(coverage, abs=0.06)
    quantiles = regression.predict_quantiles(rows, [0.1])[:, 0]
    assert (rows["sold"] < quantiles).mean() == pytest.approx(0.1, abs=0.06)


@pytest.mark.parametrize("rows", [KNOWN, NEW], ids=["known", "new"])
def test_confidence_matches_accuracy_for_each_kind_of_row(classifier, rows):
    accuracy = (classifier.predict(rows) == (rows["sold"] > 0)).mean()
    assert classifier.predict_proba(rows).max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


@pytest.mark.parametrize("name", ["regression", "classifier"])
def test_new_values_are_flagged_and_every_interface_agrees(request, name):
    model = request.getfixturevalue(name)
    answers = model.predict_frame(BOTH)
    assert answers["outside_training"].tolist() == [""] * 20 + ["shop"] * 20
    numbers = answers.select_dtypes(float)
    np.testing.assert_allclose(model.predict_frame(BOTH[-1:])[numbers.columns], numbers[-1:], 1e-5)

    BOTH.to_csv("both.csv", index=False)
    np.testing.assert_allclose(predicted(model, "both.csv")[numbers.columns], numbers, atol=1e-4)

    model.export("model.onnx")
    outputs = ["prediction", "lower", "upper"] if name == "regression" else ["probabilities"]
    feed = {"shop": BOTH["shop"].to_numpy(object), "offer": BOTH["offer"].to_numpy()}
    exported = onnxruntime.InferenceSession("model.onnx").run(outputs, feed)
    np.testing.assert_allclose(np.column_stack(exported), numbers, atol=1e-4)


def test_the_intervals_of_new_values_hold_under_a_size_limit():
    model = densefit.train(TRAINING, target="sold", max_size="40kB", **SETTINGS)
    model.save("model")
    assert Path("model").stat().st_size <= 40_000
    lower, upper = densefit.load("model").predict_interval(NEW).T
    assert NEW["sold"].between(lower, upper).mean() == pytest.approx(0.9, abs=0.05)


def test_the_effects_of_many_columns_add_up_to_a_new_value_s_probability():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(TRAINING), 25))).add_prefix("x")
    wide = TRAINING.assign(sold=TRAINING["sold"] > 0).join(noise)
    model = densefit.train(wide, target="sold", **SETTINGS)
    rows = wide[:4].assign(shop=["s1", "s2", "another", "and another"])
    assert model.predict_frame(rows)["outside_training"].tolist() == ["", "", "shop", "shop"]
    explanation = model.explain(rows)
    totals = explanation.baseline + explanation.effects.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_proba(rows)[:, 1], atol=1e-4)
