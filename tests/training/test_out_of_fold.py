"""No validation figure comes from the rows that calibrated it."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from helpers import churners, quick
from sklearn import metrics

import densefit
from densefit.features.rows import Rows
from densefit.tasks.classes import Classes
from densefit.tasks.label_sets import LabelSets
from densefit.tasks.thresholds import with_decision
from densefit.training.out_of_fold import OutOfFold, cross_fit
from densefit.training.splits.folds import Fold, Folds

TWO = Classes((0, 1), positive=1)


def held_out(task, outputs, actual, fold_count, groups=None):
    index = np.arange(len(actual))
    groups = index if groups is None else groups
    rows = Rows(outputs, index, actual, np.ones(len(index)), groups, index)
    folds = tuple(Fold(rows, rows[chosen]) for chosen in np.array_split(index, fold_count))
    return OutOfFold(Folds(folds, "random", ""), outputs, task, "equal", True)


def drawn(random, rows):
    odds = random.normal(-1.5, 1.6, rows)
    return np.column_stack([0 * odds, odds]), (random.logistic(size=rows) < odds).astype(int)


@pytest.mark.parametrize("folds", [1, 5])
def test_the_precision_shown_does_not_flatter_and_the_demand_usually_holds(folds):
    random, found = np.random.default_rng(0), []
    new = drawn(random, 20_000)
    for _ in range(80):
        held = held_out(TWO, *drawn(random, 480), folds)
        with suppress(densefit.DensefitError):
            target = with_decision(held.calibrated(), None, "precision=0.7")
            found.append((held.evaluate(target).precision[1], target.evaluate(*new).precision[1]))
    shown, delivered = np.transpose(found)
    assert len(found) > 75
    assert -0.04 < shown.mean() - delivered.mean() < 0.005
    assert np.mean(delivered >= 0.7) > 0.6
    assert delivered.mean() < 0.74


@pytest.mark.parametrize("task", ["classes", "labels"])
def test_a_fold_s_answers_ignore_its_own_labels_and_ranking_scores_ignore_the_folds(task):
    outputs, actual = drawn(np.random.default_rng(0), 300)
    target, demand = TWO, "f1"
    if task == "labels":
        target, demand, outputs, actual = LabelSets(("a",)), None, outputs[:, 1:], actual[:, None]
    spoiled = np.concatenate([1 - actual[:100], actual[100:]])
    answers = []
    for labels in (actual, spoiled):
        held = held_out(target, outputs, labels, 3)
        model = with_decision(held.calibrated(), None, demand)
        answers.append(pd.DataFrame(held.answers(model).columns))
        assert held.evaluate(model).roc_auc == pytest.approx(
            metrics.roc_auc_score(labels, outputs[:, -1])
        )
    assert answers[0][:100].equals(answers[1][:100])
    assert not answers[0][100:].equals(answers[1][100:])


def test_each_fold_gets_the_choice_that_the_other_folds_make():
    values = np.array([1, 10, 100, 1000])
    fitted = cross_fit(np.array([0, 1, 0, 2]), lambda rows: values[rows].sum())
    found = [(values[in_fold].tolist(), total) for in_fold, total in fitted]
    assert found == [([1, 100], 1010), ([10], 1101), ([1000], 111)]


def test_a_single_validation_set_is_divided_by_group():
    groups = np.random.default_rng(0).integers(40, size=500) * 5
    folds = held_out(TWO, *drawn(np.random.default_rng(0), 500), 1, groups).calibration_parts
    assert len(set(folds)) == 5
    assert len(set(zip(groups, folds))) == len(set(groups))


def test_the_saved_predictions_give_the_figures_of_a_threshold():
    model = quick(churners(), folds=3, decide="precision=0.6", out="run", report=False)
    saved, figures = pd.read_csv("run/out_of_fold.csv"), model.metrics["validation"]
    is_gone, probabilities = saved["true"] == "gone", saved["p_gone"]
    log_odds = np.log(probabilities / saved["p_stays"]) * saved["temperature"]
    assert figures["precision"]["gone"] == pytest.approx(is_gone[saved["label"] == "gone"].mean())
    assert figures["accuracy"] == pytest.approx((saved["label"] == saved["true"]).mean())
    assert figures["loss"] == pytest.approx(metrics.log_loss(is_gone, probabilities), rel=1e-5)
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(is_gone, log_odds), abs=1e-5)


def test_coverage_is_measured_on_rows_that_did_not_set_the_intervals():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(300, 2))
    model = quick(inputs, inputs[:, 0] + random.normal(size=300), folds=3, out="run", report=False)
    saved, figures = pd.read_csv("run/out_of_fold.csv"), model.metrics["validation"]
    is_held = saved["true"].between(saved["lower"], saved["upper"])
    assert figures["coverage"] == pytest.approx(is_held.mean())
    assert figures["r2"] == pytest.approx(metrics.r2_score(saved["true"], saved["prediction"]))

    # Intervals that were set by two calm folds hold hardly any row of a wild one.
    held = model.validation_result
    is_in_first_fold = (held.fold_numbers == 0)[:, None]
    wild = held.rows.labels + 50 * is_in_first_fold * random.normal(size=(300, 1))
    spoiled = held_out(held.uncalibrated, held.outputs, wild, 3)
    assert spoiled.evaluate(spoiled.calibrated()).coverage < 0.75


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_validation_set_may_be_tiny(task, rows):
    inputs = np.random.default_rng(0).normal(size=(60, 2))
    labels = inputs[:, 0] > 0 if task == "classification" else inputs[:, 0]
    model = quick(inputs[rows:], labels[rows:], validation_data=(inputs[:rows], labels[:rows]))
    assert np.isfinite(model.metrics["validation"]["loss"])
