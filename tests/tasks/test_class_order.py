"""Classes that are numerals in text come in the order that scikit-learn expects."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import ROOT, predicted, quick
from matplotlib.figure import Figure
from msgspec.structs import replace
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

import densefit
from densefit import plots
from densefit.report.breakdowns import main_breakdown


@pytest.mark.parametrize("names", [["5", "10"], ["-1", "+1"], ["8", "9", "10", "11"]])
def test_scikit_learn_s_tools_and_every_output_agree(names):
    inputs = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    places = np.digitize(inputs["a"] + 0.2 * inputs["b"] ** 3, [0.3, 0.8, 1.3][: len(names) - 1])
    labels = np.array(names)[places]
    inputs.assign(label=labels).to_csv("t.csv", index=False)
    model = quick("t.csv", positive=names[1], decide="f1", epochs=30)
    own, probabilities = model.evaluate("t.csv"), model.predict_proba(inputs)
    assert model.classes_.tolist() == model.classes.tolist() == sorted(names)
    assert own.roc_auc > 0.9
    for scorer, expected in {"roc_auc_ovr": own.roc_auc, "neg_log_loss": -own.loss}.items():
        found = metrics.get_scorer(scorer)(model, inputs, labels)
        assert found == pytest.approx(expected, abs=1e-4)
    assert own.recall == pytest.approx(
        metrics.recall_score(labels, model.predict(inputs), average=None)
    )
    recalibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(inputs, labels)
    assert recalibrated.score(inputs, labels) > own.accuracy - 0.1

    written = predicted(model, "t.csv")
    np.testing.assert_allclose(written[[f"p_{n}" for n in model.classes]], probabilities, atol=1e-5)
    reasons = model.explain(inputs[:3], of=names[0])
    np.testing.assert_allclose(
        reasons.baseline + reasons.effects.sum(axis=1), written[f"p_{names[0]}"][:3], atol=1e-4
    )
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    said, exported = session.run(None, {name: inputs[name].to_numpy() for name in inputs})
    assert said.tolist() == model.predict(inputs).tolist()
    np.testing.assert_allclose(exported, probabilities, atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == sorted(names)

    # People read the classes in the order of their numbers.
    ax = plots.confusion_matrix(own, model.classes, ax=Figure().subplots())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == names
    assert list(own.summary()["recall"]) == [row[0] for row in main_breakdown(own).rows] == names


def test_a_released_model_whose_outputs_are_not_sorted_gives_sorted_columns():
    folder = ROOT / "tests/fixtures/format-1"
    old, rows = densefit.load(folder / "shops.safetensors"), pd.read_csv(folder / "shops.csv")
    target = replace(old.predictor.task, values=("5", "10"))
    renamed = densefit.Model(old.predictor.with_task(target))
    assert renamed.classes_.tolist() == ["10", "5"]
    np.testing.assert_array_equal(renamed.predict_proba(rows), old.predict_proba(rows)[:, ::-1])
    assert ((renamed.predict(rows) == "5") == (old.predict(rows) == old.classes[0])).all()
