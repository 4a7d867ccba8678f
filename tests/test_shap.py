"""SHAP's plots show densefit's explanations truly. The manual's page tests the rest."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from helpers import blobs, churners, quick

import densefit


def test_plots_show_categories_text_and_numbers_as_they_are():
    frame = churners(300).assign(months=lambda rows: rows["months"] * 10, plan="zone 10")
    frame.loc[1::2, "plan"] = "zone 20"
    frame["$ per $_"] = [f"paid $_{n} and $5, then {left}" for n, left in enumerate(frame["left"])]
    model = quick(frame, target="left", text=["$ per $_"], categorical=["plan"], audit=False)
    values = model.explain(frame[:40]).to_shap()
    total = values.base_values + values.values.sum(axis=1)
    np.testing.assert_allclose(total, model(frame[:40])[:, 0], atol=1e-5)
    for plot in (shap.plots.waterfall, shap.plots.bar):
        plot(values[0], show=False)
        plt.gcf().canvas.draw()
        labels = " ".join(each.get_text() for each in plt.gcf().axes[0].get_yticklabels())
        assert "zone 10" in labels
        assert f"{frame['months'][0]} = months" in labels
        plt.close("all")
    shap.plots.beeswarm(values, show=False).figure.canvas.draw()
    plt.close("all")


def test_rows_that_explain_different_classes_are_not_mixed():
    inputs, labels = blobs()
    model = quick(inputs, labels)
    with pytest.raises(densefit.DensefitError, match="of=NAME"):
        model.explain(inputs[:9]).to_shap()
    assert model.explain(inputs[:9], of=1).to_shap().shape == (9, 4)


def test_shap_s_own_explainer_finds_the_same_values():
    inputs, _ = blobs()
    model = quick(inputs, inputs[:, 0] * inputs[:, 1])
    theirs = shap.KernelExplainer(model, model.predictor.background)(inputs[:3], silent=True)
    np.testing.assert_allclose(model.explain(inputs[:3]).effects, theirs.values, atol=1e-4)


@pytest.mark.parametrize("kind", ["model", "estimator"])
def test_shap_s_explainer_takes_the_methods_of_a_model_of_a_table(kind):
    inputs = churners(300)
    labels = inputs.pop("left")
    inputs.loc[::7, "shoe"] = np.nan
    if kind == "model":
        model = quick(inputs, labels, backend="numpy", epochs=2)
    else:
        settings = {"recipe": "plain", "backend": "numpy", "epochs": 2, "random_state": 0}
        model = densefit.DenseClassifier(**settings).fit(inputs, labels)
    found = shap.KernelExplainer(model.predict_proba, inputs[5:10])(inputs[:3], silent=True)
    total = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(total, model.predict_proba(inputs[:3]), atol=1e-5)
    assert list(model.feature_names_in_) == list(inputs)


def test_a_lone_number_is_explained_under_its_name():
    rows = churners(100)
    named = quick(rows, target="shoe", backend="numpy", epochs=1)
    unnamed = quick(rows.drop(columns="shoe"), rows["shoe"], backend="numpy", epochs=1)
    for model in (named, unnamed):
        found = model.explain(rows[:2], of="shoe")
        np.testing.assert_array_equal(found.effects, model.explain(rows[:2]).effects)
    with pytest.raises(densefit.DensefitError, match="answers for 'shoe'"):
        named.explain(rows[:2], of="months")
