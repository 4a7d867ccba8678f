"""Ratios, products, differences and sums of columns, and all that must still hold with them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import command, loans, same_weights
from sklearn.metrics import root_mean_squared_error

import densefit

SETTINGS = {"gates": True, "bins": 32, "hidden": (32,), "folds": 2, "members": (), "steps": 600}


@pytest.fixture(scope="module")
def model():
    return densefit.train(*loans(), generated=6, **SETTINGS)


def test_a_ratio_is_learnt_far_better_with_them(model):
    without = densefit.train(*loans(), generated=0, **SETTINGS)
    inputs, labels = loans(seed=1)
    error = root_mean_squared_error(labels, model.predict(inputs))
    assert error < 0.7 * root_mean_squared_error(labels, without.predict(inputs))


@pytest.mark.parametrize("most_weight", [1, 10])
def test_a_table_whose_columns_only_add_up_gets_none(most_weight):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1500, 8))
    labels = np.sin(inputs[:, 0]) + inputs[:, 1] + random.normal(size=1500)
    settings = SETTINGS | {
        "steps": 20,
        "sample_weight": random.integers(most_weight, size=1500) + 1,
    }
    with_them = densefit.train(inputs, labels, generated=12, **settings)
    assert same_weights(with_them, densefit.train(inputs, labels, generated=0, **settings))


def test_the_gap_between_two_dates_is_found():
    random = np.random.default_rng(0)
    ordered = pd.Timestamp("2010") + pd.to_timedelta(random.integers(0, 4000, 2000), "D")
    days = random.integers(0, 12, 2000)
    frame = pd.DataFrame({"ordered": ordered, "delivered": ordered + pd.to_timedelta(days, "D")})
    model = densefit.train(frame, days > 7, generated=4, audit=False, **SETTINGS)
    assert model.metrics["validation"]["accuracy"] > 0.98


def test_one_row_many_rows_a_saved_model_and_onnx_agree(model):
    inputs, _ = loans(seed=1)
    expected = model.predict(inputs)
    assert model.predict(inputs[:1]) == pytest.approx(expected[:1], abs=1e-4)
    many = model.predict(pd.concat([inputs] * 100))
    np.testing.assert_allclose(many[: len(inputs)], expected, atol=1e-4)
    model.save("model")
    np.testing.assert_allclose(densefit.load("model").predict(inputs), expected, atol=1e-6)
    assert command("export", "model", "--out", "model.onnx").exit_code == 0
    feed = {name: inputs[name].to_numpy() for name in inputs}
    from_onnx = onnxruntime.InferenceSession("model.onnx").run(None, feed)[0]
    np.testing.assert_allclose(from_onnx.ravel(), expected, atol=1e-3)


def test_a_constraint_still_holds():
    inputs, labels = loans()
    model = densefit.train(inputs, labels, generated=6, increasing=["debt"], **SETTINGS)
    rising = [model.predict(inputs[:50].assign(debt=debt)) for debt in np.linspace(0, 9, 30)]
    assert np.diff(rising, axis=0).min() > -1e-5


@pytest.mark.parametrize("idle_columns", [0, 30])
def test_shapley_values_belong_to_the_users_own_columns(idle_columns):
    inputs, labels = loans()
    noise = np.random.default_rng(2).normal(size=(len(inputs), idle_columns))
    inputs = inputs.join(pd.DataFrame(noise).add_prefix("idle"))
    model = densefit.train(inputs, labels, generated=6, **SETTINGS)
    explanation = model.explain(inputs[1:30])
    sizes = pd.Series(np.abs(explanation.effects).mean(axis=0), list(inputs))
    assert set(sizes.nlargest(4).index) == {"debt", "income", "opened", "closed"}
    totals = explanation.baseline + explanation.effects.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(inputs[1:30]), atol=1e-3)
