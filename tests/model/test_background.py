"""Shapley values against the user's own reference group."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import churners, predicted, quick, refusal

from densefit import DensefitError


def fitted(*data, **settings):
    return quick(*data, backend="numpy", **settings)


def by_definition(answer, row, background):
    """Average each column's effect over every order, with frames as the user would build them."""
    effects = dict.fromkeys(background.columns, 0.0)
    orders = list(itertools.permutations(background.columns))
    for order in orders:
        mixture = background.copy()
        for name in order:
            before = answer(mixture).mean()
            mixture[name] = row[name]
            effects[name] += (answer(mixture).mean() - before) / len(orders)
    return effects


def test_the_values_are_exact_for_a_few_columns_with_text_and_gaps():
    frame = churners(600)
    notes = {"gone": "angry about the bill", "stays": "happy with the service"}
    words = np.random.default_rng(0).choice(["today", "again", "by phone", "by mail"], 600)
    frame["note"] = frame["left"].map(notes) + " " + words
    frame = frame.drop(columns=["shoe", "paperless"])
    frame.loc[::9, "months"] = np.nan
    model = fitted(frame, target="left", text=["note"])
    inputs = frame.drop(columns="left")
    stayers = inputs[frame["left"] == "stays"][:15]
    leaver = inputs[frame["left"] == "gone"][:1]

    found = model.explain(leaver, background=stayers)
    expected = by_definition(lambda rows: model.predict_proba(rows)[:, 0], leaver.iloc[0], stayers)
    assert dict(zip(found.columns, found.effects[0])) == pytest.approx(expected, abs=1e-5)
    assert found.baseline[0] == pytest.approx(model.predict_proba(stayers)[:, 0].mean(), abs=1e-6)
    assert found.background["plan"] == stayers["plan"].tolist()


@pytest.mark.parametrize("background_rows", [1, 30])
def test_sampled_values_agree_with_the_shap_package(background_rows):
    shap = pytest.importorskip("shap")
    X = np.random.default_rng(0).normal(size=(600, 9))
    model = fitted(X, X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3], epochs=30)
    background = X[X[:, 0] > 0][:background_rows]
    expected = shap.KernelExplainer(model.predict, background).shap_values(X[:3], silent=True)
    found = model.explain(X[:3], background=background)
    assert found.effects == pytest.approx(expected, abs=0.03 * np.abs(expected).max())


def test_a_large_group_keeps_its_mean_answer_in_any_order():
    frame = churners()
    model = fitted(frame, target="left")
    group = frame[frame["plan"] == "yearly"]
    found = model.explain(frame[:5], background=group)
    assert found.baseline == pytest.approx(model.predict_proba(group)[:, 0].mean(), abs=0.002)
    assert found.baseline + found.effects.sum(axis=1) == pytest.approx(found.answer, abs=1e-5)
    backwards = model.explain(frame[:5], background=group[::-1])
    assert backwards.effects == pytest.approx(found.effects, abs=1e-5)

    frame[:5].to_csv("new.csv", index=False)
    group.to_csv("group.csv", index=False)
    written = predicted(model, "new.csv", "--explain", "--background", "group.csv")
    assert written["effect_of_plan"].to_numpy() == pytest.approx(found.to_frame()["plan"], abs=1e-5)
    framed = model.predict_frame(frame[:5], explain=True, background="group.csv")
    assert framed["baseline"].to_numpy() == pytest.approx(found.baseline)


def test_a_bad_background_is_named_and_is_never_overwritten():
    frame = churners()
    model = fitted(frame, target="left")
    with pytest.raises(DensefitError, match=r"in the background, .*'plan'"):
        model.explain(frame[:2], background=frame.drop(columns="plan"))
    with pytest.raises(DensefitError, match="no rows"):
        model.explain(frame[:2], background=frame[:0])

    model.save("model.safetensors")
    frame[:2].to_csv("new.csv", index=False)
    frame[:9].to_csv("group.csv", index=False)
    start = ("predict", "model.safetensors", "new.csv", "--background", "group.csv")
    assert "--explain" in refusal(*start)
    refusal(*start, "--explain", "--out", "group.csv", "--overwrite")
    assert len(pd.read_csv("group.csv")) == 9
