"""Targets with gaps, codes, counts and other types, as real tables have them."""

import decimal

import numpy as np
import pandas as pd
import pytest
from helpers import command, notices, quick
from sklearn import metrics

import densefit
from densefit.net.losses import BinaryCrossEntropy, Head, Heads, Poisson, Quantile, SquaredError


def several(seed=0, rows=900):
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    values = inputs.to_numpy() @ random.normal(size=(4, 6)) + 0.1 * random.normal(size=(rows, 6))
    return inputs, pd.DataFrame(values).add_prefix("t"), random.random((rows, 6)) < 0.4


def test_a_blank_number_masks_only_itself():
    inputs, whole, is_blank = several()
    model = densefit.train(inputs.join(whole.mask(is_blank))[:600], target="t*", folds=2, out="run")
    assert model.metrics["validation"]["rows"] > 590
    assert model.metrics["baselines"]
    new = model.evaluate(inputs[600:], whole[600:])
    assert new.rmse < 0.15
    assert new.coverage == pytest.approx(0.9, abs=0.06)
    found = model.evaluate(inputs, whole.mask(is_blank)).summary()["targets"]["t2"]
    known, answers = ~is_blank[:, 2], model.predict(inputs)[:, 2]
    assert found["r2"] == pytest.approx(metrics.r2_score(whole["t2"][known], answers[known]))


def test_a_blank_label_masks_only_itself():
    inputs, whole, is_blank = several()
    flags = (whole > 0).astype("Int64")
    model = densefit.train(inputs.join(flags.mask(is_blank))[:600], target="t*", folds=2, out="run")
    assert model.evaluate(inputs[600:], flags[600:]).roc_auc > 0.99
    probabilities = model.predict_proba(inputs)
    assert probabilities.mean() == pytest.approx(0.5, abs=0.03)
    known = (whole.to_numpy() > 0)[~is_blank], probabilities[~is_blank]
    found = model.evaluate(inputs, flags.mask(is_blank))
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(*known))
    assert found.f1 == pytest.approx(metrics.f1_score(known[0], known[1] > 0.5))


@pytest.mark.parametrize(
    "loss",
    [BinaryCrossEntropy(0.1), Poisson(), Heads((Head(SquaredError(), 2), Head(Quantile(0.9), 2)))],
)
def test_an_unknown_label_has_no_loss_and_no_gradient(loss):
    scores = np.random.default_rng(0).normal(size=(3, 4 if isinstance(loss, Heads) else 2))
    labels = np.array([[1, np.nan], [np.nan, 0], [1, 1]])
    terms, gradients = loss.terms(scores, np.nan_to_num(labels))
    is_known = np.tile(labels == labels, scores.shape[1] // 2)
    value, found = loss(scores, labels)
    assert value == pytest.approx(terms[is_known].sum() / 3)
    np.testing.assert_allclose(found, gradients * is_known / 3)


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", None])
def test_the_engines_agree_on_unknown_labels(loss):
    inputs, whole, is_blank = several(rows=200)
    labels = (whole.abs() if loss else (whole > 0) * 1.0).mask(is_blank)
    fused, reference = (
        quick(inputs, labels, loss=loss, backend=each, recipe="plain", epochs=3).network.parameters
        for each in ("fused", "numpy")
    )
    np.testing.assert_allclose(fused, reference, atol=1e-4)


def test_a_constant_target_among_others_is_predicted():
    inputs, whole, _ = several(rows=200)
    model, found = notices(densefit.train, inputs, whole.assign(t1=5000.0), folds=2, out="run")
    assert (model.predict(inputs)[:, 1] == 5000).all()
    assert model.metrics["validation"]["r2"] > 0.95
    assert "'t1'" not in model.metrics["verdict"]
    assert any("'t1' has no variation" in notice for notice in found)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "draw", "task"),
    [
        ("y", lambda r: r.poisson(np.exp(1.1 + 0.4 * r.normal(size=1500))), "regression"),
        ("y", lambda r: r.poisson(0.4, 1500), "regression"),
        ("y", lambda r: r.negative_binomial(2, 0.5, 1500), "regression"),
        ("n_claims", lambda r: r.poisson(0.1, 1500), "regression"),
        ("y", lambda r: r.normal(5.8, 0.9, 1500).round().clip(3, 9), "classification"),
        ("y", lambda r: r.normal(8, 2, 1500).round().clip(0, 10), "classification"),
        ("y", lambda r: r.choice(5, 1500, p=[0.5, 0.2, 0.15, 0.1, 0.05]), "classification"),
        ("y", lambda r: r.choice(6, 1500, p=[0.3, 0.02, 0.4, 0.2, 0.079, 0.001]), "classification"),
    ],
)
def test_counts_are_regression_and_ratings_and_codes_are_classes(name, draw, task, seed):
    labels = draw(np.random.default_rng(seed))
    several(rows=len(labels))[0].assign(**{name: labels}).to_csv("t.csv", index=False)
    said = command("inspect", "t.csv", "--target", name).output
    assert f"target: {task}" in said
    assert "--task" in said


def test_the_user_says_whether_a_code_in_the_target_is_left_out():
    inputs, whole, is_blank = several(rows=400)
    clean = inputs.assign(co=(8 + whole["t0"]).clip(0).mask(is_blank[:, 0]))
    with pytest.raises(densefit.DensefitError, match=r"--missing co=-200.*--missing none"):
        quick(clean.fillna(-200), target="co")
    model = quick(clean.fillna(-200), target="co", missing="co=-200")
    assert same(model, quick(clean, target="co"), inputs)
    assert model.evaluate(clean.fillna(-200)).rmse == model.evaluate(clean).rmse
    assert quick(clean.fillna(-200), target="co", missing="none").predict(inputs).mean() < -20


def same(first, second, inputs):
    return np.array_equal(first.predict(inputs), second.predict(inputs))


def test_labels_of_other_types():
    inputs, whole, is_blank = several(rows=200)
    hours = (8 + whole["t0"]).round(2)
    expected = quick(inputs, (3600 * hours).round())
    for unit in ("ns", "ms"):
        durations = pd.to_timedelta((3600 * hours).round(), "s").astype(f"timedelta64[{unit}]")
        assert same(quick(inputs, durations), expected, inputs)
    masked = np.ma.masked_array(hours.mask(is_blank[:, 0], -7777), is_blank[:, 0])
    assert same(quick(inputs, masked), quick(inputs, hours.mask(is_blank[:, 0])), inputs)
    inputs.assign(plan=[decimal.Decimal(p) for p in ("9.99", "19.99")] * 100).to_parquet(
        "t.parquet"
    )
    assert quick("t.parquet").classes.tolist() == [9.99, 19.99]
    days = pd.Timestamp("2024") + pd.to_timedelta(hours.round(), "D")
    for dates in (days, days.dt.strftime("%Y-%m-%d")):
        with pytest.raises(densefit.DensefitError, match="holds dates"):
            quick(inputs, dates)
