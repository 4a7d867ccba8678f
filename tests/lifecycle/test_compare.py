"""Comparing two models on the same rows."""

import json

import numpy as np
import pytest
from evaluations import of_numbers
from helpers import blobs, churners, command, quick, refusal
from scipy import stats
from sklearn import metrics

import densefit
from densefit import Comparison


@pytest.fixture(scope="module")
def pair():
    frame = churners(2000)
    return quick(frame, target="left"), quick(frame, target="left", ignore="plan")


def test_the_interval_is_that_of_a_paired_t_test(pair):
    new = churners(1500, 1)
    found, is_gone = densefit.compare(*pair, new), new["left"] == "gone"
    chances = [model.predict_proba(new)[:, 0] for model in pair]
    a, b = (-np.log(np.where(is_gone, each, 1 - each)) for each in chances)
    loss, area = found.differences["loss"], found.differences["roc_auc"]
    assert (loss.low, loss.high) == pytest.approx(stats.ttest_rel(b, a).confidence_interval())
    assert [area.a, area.b] == pytest.approx([metrics.roc_auc_score(is_gone, p) for p in chances])
    assert (found.winner, densefit.compare(*pair[::-1], new).winner) == ("a", "b")
    assert densefit.compare(pair[0], pair[0], new).winner is None


def test_equally_good_models_seldom_get_a_winner_even_if_rows_come_in_groups():
    random, winners = np.random.default_rng(0), []
    groups, labels = np.repeat(np.arange(40), 10), np.zeros(400)
    for _ in range(400):
        errors = random.normal(size=(2, 400)) + random.normal(size=(2, 40))[:, groups]
        winners.append(
            Comparison.of(*(of_numbers(e, labels, groups=groups) for e in errors)).winner
        )
    assert 0.01 < np.mean([winner is not None for winner in winners]) < 0.08


def test_the_interval_of_rmse_matches_a_bootstrap():
    errors = np.random.default_rng(0).normal(size=(3, 2000))
    a, b = errors[0] + 0.3 * errors[1], errors[0] + 0.4 * errors[2]
    found = Comparison.of(of_numbers(a, 0 * a), of_numbers(b, 0 * a)).differences["rmse"]

    def difference(a, b, axis):
        return np.mean(b**2, axis) ** 0.5 - np.mean(a**2, axis) ** 0.5

    ends = stats.bootstrap((a, b), difference, paired=True, method="percentile", rng=0)
    assert (found.low, found.high) == pytest.approx(ends.confidence_interval, abs=0.002)


def test_metrics_that_disagree_give_no_winner():
    steady, erratic = np.ones(2000), np.where(np.arange(2000) % 10, 0.1, 5)
    found = Comparison.of(of_numbers(steady, 0 * steady), of_numbers(erratic, 0 * steady))
    assert found.winner is None
    assert found.verdict().endswith("a has the better RMSE, but b has the better MAE")


@pytest.mark.parametrize("kind", ["number", "numbers", "counts", "labels"])
def test_other_tasks_whatever_scale_each_model_gave_its_target(kind):
    inputs, _ = blobs(2400)
    labels, settings = {
        "number": (inputs[:, 0] * 100, {}),
        "numbers": (inputs[:, :2] * [1, 1000], {}),
        "counts": (np.exp(inputs[:, 0] / 2).round(), {"loss": "poisson"}),
        "labels": (inputs[:, :2] > 2, {}),
    }[kind]
    good = quick(inputs[:1200], labels[:1200], epochs=30, **settings)
    poor = quick(inputs[:90:3], labels[:90:3], epochs=1, **settings)
    found = densefit.compare(poor, good, inputs[1200:], labels[1200:])
    assert found.winner == "b"
    name, first = next(iter(found.differences.items()))
    assert name == {"counts": "deviance_1", "labels": "loss"}.get(kind, "rmse")
    if kind != "numbers":
        own = good.evaluate(inputs[1200:], labels[1200:])
        assert first.b == pytest.approx(getattr(own, name.removesuffix("_1")))


def test_a_model_that_lacks_a_class_is_judged_by_its_mistakes():
    inputs, labels = blobs(900)
    whole, partial = quick(inputs, labels), quick(inputs[labels < 2], labels[labels < 2])
    found = densefit.compare(partial, whole, *blobs(600, seed=1))
    assert (found.winner, list(found.differences)) == ("b", ["accuracy"])


def test_a_threshold_is_judged_by_its_own_criterion(pair):
    new = churners(3000, 1)
    is_gone = new["left"] == "gone"
    plain, careful = pair[0], pair[0].decided("cost=1:5", "gone")
    flags = [model.predict(new) == "gone" for model in (plain, careful)]
    found = densefit.compare(plain, careful, new)
    a, b = (1 * (flagged & ~is_gone) + 5 * (~flagged & is_gone) for flagged in flags)
    cost = found.differences["cost"]
    assert (cost.a, cost.b) == pytest.approx((a.mean(), b.mean()))
    assert (cost.low, cost.high) == pytest.approx(stats.ttest_rel(b, a).confidence_interval())
    assert found.verdict().startswith("Better: b, by cost per row")
    assert found.changes == {("stays", "gone"): np.count_nonzero(flags[0] != flags[1])}
    assert found.summary()["thresholds"]["a"] == 0.5
    for criterion, name in [("f1", "f1"), ("recall=0.9", "recall"), ("recall=0.9", "precision")]:
        model = plain.decided(criterion, "gone")
        found = densefit.compare(plain, model, new)
        expected = getattr(metrics, f"{name}_score")(is_gone, model.predict(new) == "gone")
        assert found.differences[name].b == pytest.approx(expected)
    assert found.winner is None


def test_rows_of_one_class_name_no_winner(pair):
    gloomy = quick(churners(500, rate=2), target="left")
    found = densefit.compare(pair[0], gloomy, churners(500, 1).query("left == 'gone'"))
    assert found.differences["loss"].winner
    assert found.verdict() == "No clear winner: the data has no row of class 'stays'"


def test_the_command(pair):
    for model, name in zip(pair, "ab"):
        model.save(name)
    new = churners(1500, 1)
    new.to_csv("new.csv", index=False)
    new[:12].to_csv("few.csv", index=False)
    assert json.loads(command("compare", "b", "a", "new.csv", "--json").stdout)["winner"] == "b"
    assert json.loads(command("compare", "a", "b", "few.csv", "--json").stdout)["winner"] is None
    assert "Better: a, by log loss on 1,500 rows" in command("compare", "a", "b", "new.csv").stdout
    quick(new, target="shoe").save("shoe")
    quick(new, target="plan").save("plan")
    assert "classification, the other for regression" in refusal("compare", "a", "shoe", "new.csv")
    assert "predict different things" in refusal("compare", "a", "plan", "new.csv")


def test_a_rounding_error_wins_nothing():
    predictions = np.random.default_rng(0).normal(size=300)
    truth = np.arange(300) % 3 + 10.0
    before, after, better = (of_numbers(predictions + shift, truth) for shift in (0, 1e-7, 0.1))
    assert Comparison.of(before, after).winner is None
    assert Comparison.of(before, better).winner == "b"
