import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from evaluations import of_probabilities
from helpers import ROOT, blobs, churners, command, predicted, quick, refusal
from sklearn import metrics

import densefit
from densefit.tasks.decisions import ThresholdCriterion, Tradeoff


@pytest.fixture(scope="module")
def model():
    return densefit.train(churners(), folds=2, decide="recall=0.9")


def drawn(rows, seed=0, shift=-2):
    random = np.random.default_rng(seed)
    odds = random.normal(shift, 2, rows)
    return 1 / (1 + np.exp(-odds)), random.logistic(size=rows) < odds


@pytest.mark.parametrize("seed", range(5))
def test_thresholds_are_the_best_that_a_search_by_hand_finds(seed):
    probabilities, actual = drawn(1000, seed)
    probabilities = probabilities.round(1)  # Each value has enough rows to be a bin of its own.
    tradeoff = Tradeoff.of(1, probabilities, actual)

    def figures(threshold):
        said = probabilities >= threshold
        hits = (said & actual).sum()
        cost = (said & ~actual).sum() + 5 * (actual & ~said).sum()
        f1 = 2 * hits / (said.sum() + actual.sum())
        return hits / max(said.sum(), 1), hits / actual.sum(), f1, cost

    def chosen(text):
        return figures(tradeoff.threshold_for(ThresholdCriterion.parse(text), "yes"))

    every = np.array([figures(each) for each in np.unique(probabilities)])
    assert chosen("precision=0.6")[0] >= 0.6
    assert chosen("precision=60%")[1] == every[every[:, 0] >= 0.6, 1].max()
    assert chosen("recall=0.9")[1] == every[every[:, 1] >= 0.9, 1].min()
    assert chosen("F1")[2] == every[:, 2].max()
    assert chosen("cost=1:5")[3] == every[:, 3].min()
    mirrored, direct = tradeoff.for_other_class(), Tradeoff.of(0, 1 - probabilities, ~actual)
    np.testing.assert_allclose(mirrored.thresholds, direct.thresholds)
    np.testing.assert_array_equal(mirrored.hits, direct.hits)


def test_a_lucky_run_of_rows_does_not_set_the_threshold_for_a_precision():
    runs = [(1, 40), (0, 30), (1, 80), (0, 100)]  # Precision is 0.8 at rows 50 and 150 alone.
    actual = np.repeat(*zip(*runs)) == 1
    probabilities = np.linspace(0.99, 0.01, len(actual))
    threshold = Tradeoff.of(1, probabilities, actual).threshold_for(
        ThresholdCriterion.parse("precision=0.8"), "yes"
    )
    assert (probabilities >= threshold).sum() == 40


@pytest.mark.parametrize("demand", ["precision=0.8", "recall=1", "f1", "cost=1:5"])
def test_classes_that_part_cleanly_get_a_threshold_in_the_gap(demand):
    probabilities = np.append(np.linspace(0.001, 0.01, 31), np.linspace(0.99, 0.999, 23))
    tradeoff = Tradeoff.of(1, probabilities, probabilities > 0.5)
    assert tradeoff.threshold_for(ThresholdCriterion.parse(demand), "yes") == pytest.approx(0.5)


def test_the_stored_counts_single_out_no_row(model):
    model.save("model.safetensors")
    stored = densefit.load("model.safetensors").predictor.task.tradeoff
    assert np.diff(stored.hits + stored.false_alarms).min() == 5


def test_many_rows_are_stored_as_few_thresholds_that_still_meet_the_demand():
    probabilities, actual = drawn(100_000, shift=-7)
    tradeoff = Tradeoff.of(1, probabilities, actual)
    said = probabilities >= tradeoff.threshold_for(ThresholdCriterion.parse("recall=0.8"), "yes")
    assert len(tradeoff.thresholds) <= 4000
    assert 0.8 <= said[actual].mean() < 0.805


def test_scores_match_scikit_learn_and_their_intervals_hold_the_truth():
    probabilities, actual = drawn(200_000)
    true = {
        "roc_auc": metrics.roc_auc_score(actual, probabilities),
        "average_precision": metrics.average_precision_score(actual, probabilities),
        "balanced_accuracy": metrics.balanced_accuracy_score(actual, probabilities > 0.5),
    }
    whole = of_probabilities(probabilities, actual).summary()
    samples = [of_probabilities(*drawn(400, seed)).summary()["intervals"] for seed in range(200)]
    for name, value in true.items():
        assert whole[name] == pytest.approx(value)
        assert 0.9 <= np.mean([each[name][0] <= value <= each[name][1] for each in samples]) < 1


@pytest.mark.parametrize(
    ("counts", "headline"),
    [
        ((100, 100), "accuracy"),
        ((160, 40), "roc_auc"),
        ((190, 10), "average_precision"),
        ((100, 90, 10), "balanced_accuracy"),
    ],
)
def test_the_headline_suits_the_data(counts, headline):
    labels = np.repeat(range(len(counts)), counts)
    assert (
        quick(blobs(200)[0], labels, validation=0.3).metrics["validation"]["headline"] == headline
    )


@pytest.mark.parametrize(
    ("common", "rare", "positive"), [("ok", "fraud", "fraud"), (1, 0, 1), ("Yes", "No", "Yes")]
)
def test_the_positive_class_is_yes_or_else_the_rarer(common, rare, positive):
    assert quick(blobs(60)[0], [common, common, rare] * 20).metrics["positive"] == positive


def test_a_demand_for_precision_holds_on_new_rows():
    new, found = churners(20_000, seed=100), []
    for seed in range(6):
        model = densefit.train(churners(3000, seed), folds=2, decide="precision=0.7")
        found.append((new["left"][model.predict(new) == "gone"] == "gone").mean())
    assert found == pytest.approx([0.7] * 6, abs=0.07)
    assert np.mean(found) == pytest.approx(0.7, abs=0.03)


def test_a_threshold_changes_labels_and_never_probabilities(model):
    new = churners(3000, seed=1)
    is_gone, probabilities = new["left"] == "gone", model.predict_proba(new)[:, 0]
    held = model.validation_result
    chosen_on = model.predictor.task.evaluate(held.outputs, held.rows.labels)
    assert 0.9 <= chosen_on.recall[0] < 0.91
    assert ((model.predict(new) == "gone") == (probabilities >= model.metrics["threshold"])).all()
    assert model.evaluate(new).recall[0] == pytest.approx(0.9, abs=0.04)
    assert probabilities.mean() == pytest.approx(is_gone.mean(), abs=0.025)

    new.to_csv("new.csv", index=False)
    answers = predicted(model, "new.csv", "--decide", "precision=0.7")
    np.testing.assert_allclose(answers["p_gone"], probabilities, atol=1e-5)
    assert (answers["label"] == model.predict(new, decide="precision=0.7")).all()
    other = model.predict(new, positive="stays", decide="recall=0.95") == "stays"
    assert other[~is_gone].mean() == pytest.approx(0.95, abs=0.03)


def test_onnx_has_the_threshold_and_takes_yes_and_no_as_written(model):
    new = churners(300, seed=2)
    new.loc[:5, "paperless"] = ["yes", "NO", "TRUE", "n", "", "1"]
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    inputs = {
        name: new[name].to_numpy(float if name in ("months", "shoe") else object)
        for name in new.columns[:4]
    }
    labels, probabilities = session.run(None, inputs)
    np.testing.assert_allclose(probabilities, model.predict_proba(new), atol=1e-4)
    assert labels.tolist() == model.predict(new).tolist()
    stored = session.get_modelmeta().custom_metadata_map["threshold"]
    assert json.loads(stored) == model.metrics["threshold"]


def test_one_of_many_classes_can_be_looked_for():
    inputs, labels = blobs(600)
    inputs = inputs + np.random.default_rng(1).normal(0, 3, inputs.shape)
    model = quick(inputs, labels, validation=0.5, positive=2, decide="recall=0.97")
    said, probabilities = model.predict(inputs), model.predict_proba(inputs)
    assert (said[labels == 2] == 2).mean() > 0.9
    assert (said[said != 2] == probabilities[said != 2, :2].argmax(axis=1)).all()
    model.export("model.onnx")
    found, _ = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs})
    assert found.tolist() == said.tolist()
    with pytest.raises(densefit.DensefitError, match="no held-out scores for '1'"):
        model.decided("f1", positive=1)


def test_an_unreachable_demand_says_what_is_reachable_and_loses_no_model():
    churners().assign(left=lambda frame: frame["left"].to_numpy()[::-1]).to_csv(
        "t.csv", index=False
    )
    error = refusal("train", "t.csv", "--folds", 2, "--decide", "precision=0.99", "--out", "run")
    reachable = error.partition("reachable is ")[2].partition(",")[0]
    assert Path("run/report.html").exists()
    assert command("predict", "run", "t.csv", "--decide", f"precision={reachable}").exit_code == 0
    assert "reachable is" in refusal("predict", "run", "t.csv", "--decide", "precision=0.99")


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (blobs(classes=2), {"decide": "precision=80"}, "shares from 0 to 1"),
        (blobs(classes=2), {"decide": "cost=0:1"}, "decide cannot be"),
        (blobs(classes=2), {"positive": "x"}, "the classes are '0', '1'"),
        (blobs(classes=2), {"decide": "f1", "validation": 0}, "needs validation rows"),
        (blobs(), {"decide": "f1"}, "needs --positive"),
        ((blobs()[0], blobs()[0][:, 0]), {"decide": "f1"}, "not regression"),
    ],
)
def test_impossible_demands_are_refused_before_training(data, settings, message):
    with pytest.raises(densefit.DensefitError, match=message):
        quick(*data, callbacks=[pytest.fail], **settings)


def test_a_model_of_format_1_takes_a_given_threshold():
    folder = ROOT / "tests/fixtures/format-1"
    old, rows = densefit.load(folder / "shops.safetensors"), pd.read_csv(folder / "shops.csv")
    said = old.predict(rows, positive=old.classes[1], decide="threshold=0.2") == old.classes[1]
    assert (said == (old.predict_proba(rows)[:, 1] >= 0.2)).all()
