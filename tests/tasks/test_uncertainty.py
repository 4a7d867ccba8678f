"""Confidence intervals hold the true score about 95% of the time."""

import json

import numpy as np
import pytest
from evaluations import of_classes, of_labels, of_numbers
from scipy import stats

from densefit.tasks.uncertainty import mean_interval


def drawn_scores(task, random, groups, size=1, dependence=0.0, spread=0.0):
    """Rows of a group share this much of their variance, and log weights have this spread."""

    def noise(columns=1):
        shared = random.normal(size=(groups, columns)).repeat(size, axis=0)
        return dependence**0.5 * shared + (1 - dependence) ** 0.5 * random.normal(size=shared.shape)

    given = np.exp(random.normal(0, spread, groups * size)), np.arange(groups).repeat(size)
    if task == "classes":
        actual = (noise()[:, 0] > 0.5).astype(int)
        return of_classes(np.eye(2)[actual] + noise(2), actual, *given).scores.values()
    if task == "labels":  # The labels of a row mostly agree, and so do their errors.
        actual = noise() + 0.3 * noise(6) > 0.5
        scores = actual + noise() + 0.3 * noise(6)
        return of_labels(scores, actual, *given).scores.values()
    answers = noise()
    return [of_numbers(answers, answers + noise() / 2, *given).headline]


@pytest.mark.parametrize("task", ["classes", "labels", "numbers"])
@pytest.mark.parametrize(
    "design",
    [(200, 1, 0, 0), (60, 10, 0.9, 0), (10, 40, 0.4, 0), (500, 1, 0, 1)],
    ids=["independent", "grouped", "few groups", "weighted"],
)
def test_intervals_hold_the_true_scores(task, design):
    random = np.random.default_rng(0)
    true = {score.name: score.value for score in drawn_scores(task, random, 50_000)}
    found = [score for _ in range(300) for score in drawn_scores(task, random, *design)]
    for name, value in true.items():
        held = np.mean([each.low <= value <= each.high for each in found if each.name == name])
        assert 0.9 <= held <= 0.985, name


@pytest.mark.parametrize(
    ("positives", "negatives", "area"), [(10, 100, 0.95), (20, 200, 0.97), (40, 100, 0.99)]
)
def test_the_interval_of_roc_auc_holds_near_1(positives, negatives, area):
    random, actual = np.random.default_rng(0), np.arange(positives + negatives) < positives
    scores = actual * stats.norm.ppf(area) * 2**0.5 + random.normal(size=(500, len(actual)))
    found = [of_labels(odds[:, None], actual[:, None]).interval for odds in scores]
    low, high = np.transpose(found)
    assert 0.93 <= np.mean((low <= area) & (area <= high)) <= 0.99


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_influences_are_the_derivatives_by_the_weights(name):
    random = np.random.default_rng(0)
    actual, weights = random.random((30, 2)) < 0.4, random.uniform(0.5, 2, 30)
    scores = (actual + random.normal(size=actual.shape)).round(1)
    estimate = of_labels(scores, actual, weights).measure(name).estimate
    nudged = [
        getattr(of_labels(scores, actual, weights * (1 + 1e-6 * e)), name) for e in np.eye(30)
    ]
    np.testing.assert_allclose(
        estimate.influences, (np.array(nudged) - estimate.value) / 1e-6, atol=1e-6
    )


def test_a_perfect_accuracy_is_as_sure_as_its_number_of_groups():
    actual = np.arange(400) % 2
    found = of_classes(np.eye(2)[actual], actual, None, np.arange(400) // 40)
    assert found.interval == pytest.approx(stats.binomtest(10, 10).proportion_ci(method="wilson"))


@pytest.mark.parametrize("task", ["classes", "labels", "numbers"])
def test_one_group_gives_no_bound(task):
    for score in drawn_scores(task, np.random.default_rng(0), 1, 50):
        assert (score.low, score.high) == (-np.inf if task == "numbers" else 0, 1)


def test_an_unbounded_interval_is_null_in_json():
    labels, ones = np.arange(9.0)[:, None], np.ones(9)
    found = of_numbers(labels + 1, labels, groups=ones)
    assert json.loads(json.dumps(found.summary(), allow_nan=False))["intervals"] == {"r2": None}


def test_the_interval_of_a_mean_is_student_s_over_the_groups():
    values = np.random.default_rng(0).normal(size=(12, 5))
    means = values.mean(axis=1)
    expected = means.mean(), *stats.ttest_1samp(means, 0).confidence_interval()
    assert mean_interval(means) == pytest.approx(expected)
    assert mean_interval(values.ravel(), None, np.arange(60) // 5) == pytest.approx(expected)
    assert mean_interval(np.append(means, 1e6), np.append([7] * 12, 0)) == pytest.approx(expected)
