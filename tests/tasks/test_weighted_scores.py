"""A row of weight k counts as k rows, in every figure of an evaluation."""

import numpy as np
import pytest
from evaluations import of_classes, of_labels, of_numbers, unscaled_numbers
from helpers import blobs, quick
from matplotlib.figure import Figure
from sklearn import metrics

import densefit
from densefit.report import suggestions
from densefit.report.breakdowns import main_breakdown
from densefit.report.figures import result_figures
from densefit.report.findings import findings, threshold_findings
from densefit.report.parts import Subject
from densefit.report.summary import tiles
from densefit.report.threshold import Slider
from densefit.tasks.classes import Classes
from densefit.tasks.thresholds import with_decision, with_tradeoff

ROWS = 1800
TASKS = ["two classes", "classes", "labels", "numbers"]
WEIGHTS = np.random.default_rng(1).integers(0, 4, ROWS)
DEMANDS = ["precision=0.8", "recall=0.9", "f1", "cost=1:3"]
WITH_INTERVALS = unscaled_numbers("abc").calibrated(
    np.tile(np.repeat([0.0, -1, 1], 3), (40, 1)),
    np.random.default_rng(2).normal(size=(40, 3)),
    np.ones(40),
    adjusts=False,
)


def scored(task):
    """Scores and labels. Rows past the first ROWS are wild."""
    random = np.random.default_rng(0)
    scores = random.normal(size=(2 * ROWS, 2 if task == "two classes" else 3))
    actual = scores + random.gumbel(size=scores.shape) / 2
    scores[ROWS:] *= -5
    if "classes" in task:
        return scores, (actual + np.arange(scores.shape[1])).argmax(axis=1)
    return scores, (actual > 1).astype(int) if task == "labels" else actual


def evaluation(task, rows, weights=None, groups=None):
    scores, actual = (each[rows] for each in scored(task))
    if task == "numbers":
        return of_numbers(scores, actual, weights, groups, WITH_INTERVALS)
    return (of_labels if task == "labels" else of_classes)(scores, actual, weights, groups)


def numbers_in(tree, skipped):
    if isinstance(tree, dict):
        tree = [value for key, value in tree.items() if key not in skipped]
    if isinstance(tree, list):
        return [number for value in tree for number in numbers_in(value, skipped)]
    return [tree] if isinstance(tree, float | int) else []


def drawn(figure):
    """The area under each line, and the text, which holds a confusion matrix's counts."""
    ax = figure.draw(ax=Figure().subplots())
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines]
    return areas + [int(text.get_text()) for text in ax.texts]


@pytest.mark.parametrize("task", TASKS)
def test_weights_give_the_figures_and_charts_of_repeated_rows(task):
    repeats = np.repeat(np.arange(ROWS), WEIGHTS)
    weighted, repeated = evaluation(task, slice(ROWS), WEIGHTS), evaluation(task, repeats)
    skipped = "rows", "interval", "intervals"
    assert numbers_in(weighted.summary(), skipped) == pytest.approx(
        numbers_in(repeated.summary(), skipped)
    )
    assert weighted.summary()["rows"] == ROWS
    if "classes" in task:
        for advise in (suggestions.for_rare_class, suggestions.for_class_weights):
            assert advise(weighted.scored) == advise(repeated.scored)
    assert Slider.of(weighted) == Slider.of(repeated)
    for describe in (findings, threshold_findings):
        assert describe(weighted, Subject()) == describe(repeated, Subject())
    assert main_breakdown(weighted).rows == main_breakdown(repeated).rows
    assert weighted.headline.guessing == pytest.approx(repeated.headline.guessing)
    for one, other in zip(result_figures(weighted)[:4], result_figures(repeated)):
        assert drawn(one) == pytest.approx(drawn(other))
    # Copies of a row are no further evidence, so the interval is that of copies kept in groups.
    grouped = evaluation(task, repeats, groups=repeats)
    assert weighted.interval == pytest.approx(grouped.interval, abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_neither_the_scale_of_weights_nor_wild_rows_of_tiny_weight_matter(task):
    plain = evaluation(task, slice(ROWS), WEIGHTS)
    for scale in (1e-6, 1e6):
        other = evaluation(task, slice(None), scale * np.append(WEIGHTS, np.full(ROWS, 1e-10)))
        assert numbers_in(other.summary(), ["rows"]) == pytest.approx(
            numbers_in(plain.summary(), ["rows"]), abs=1e-6
        )
        assert findings(other, Subject()) == findings(plain, Subject())


def test_weighted_scores_are_scikit_learn_s():
    two, many, labels = (evaluation(task, slice(ROWS), WEIGHTS) for task in TASKS[:3])
    given = {"sample_weight": WEIGHTS}
    assert [two.roc_auc, two.average_precision, many.balanced_accuracy, labels.f1] == pytest.approx(
        [
            metrics.roc_auc_score(two.scored.labels, two.scored.probabilities, **given),
            metrics.average_precision_score(two.scored.labels, two.scored.probabilities, **given),
            metrics.balanced_accuracy_score(many.scored.labels, many.scored.predictions, **given),
            metrics.f1_score(
                labels.scored.labels, labels.scored.predictions, average="micro", **given
            ),
        ]
    )
    assert labels.roc_auc == pytest.approx(
        metrics.roc_auc_score(
            labels.scored.labels, labels.scored.log_odds, average="micro", **given
        )
    )


def calibrated(rows, weights):
    scores, actual = (each[rows] for each in scored("two classes"))
    target = Classes((0, 1), positive=0).calibrated(scores.round(1), actual, weights, True)
    target = with_tradeoff(target, scores.round(1), actual, weights)
    return [
        target.temperature,
        *(with_decision(target, None, d).decision.threshold for d in DEMANDS),
    ]


def test_the_temperature_and_thresholds_follow_the_weights():
    weights = WEIGHTS * np.where(scored("two classes")[1][:ROWS], 4, 1)
    repeats = np.repeat(np.arange(ROWS), weights)
    weighted = calibrated(slice(ROWS), weights)
    assert weighted == pytest.approx(calibrated(repeats, np.ones(len(repeats))), abs=0.02)
    assert weighted == pytest.approx(calibrated(slice(ROWS), weights / 1234))
    with_wild_rows = calibrated(slice(None), np.append(weights, np.full(ROWS, 1e-10)))
    assert weighted == pytest.approx(with_wild_rows, abs=0.02)


@pytest.mark.parametrize("class_weight", ["equal", "balanced"])
def test_a_precision_chosen_on_a_downsampled_table_holds_in_the_population(class_weight):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(60_000, 2))
    labels = random.logistic(size=60_000) < 3 * inputs[:, 0] - 5
    kept = np.flatnonzero(labels[:30_000] | (random.random(30_000) < 0.2))
    model = quick(
        inputs[kept],
        labels[kept],
        sample_weight=np.where(labels[kept], 1, 5),
        validation=0.7,
        class_weight=class_weight,
        decide="precision=0.7",
    )
    assert model.evaluate(inputs[30_000:], labels[30_000:]).precision[1] == pytest.approx(
        0.7, abs=0.05
    )


def test_weights_choose_the_positive_class_and_the_headline():
    labels = np.array(["a", "a", "b"] * 20)
    found = quick(blobs(60)[0], labels, sample_weight=np.where(labels == "b", 30, 1)).metrics
    assert (found["positive"], found["train"]["headline"]) == ("a", "average_precision")


def test_a_model_s_score_takes_weights():
    inputs, labels = blobs(ROWS)
    model, wrong = quick(inputs, labels, epochs=1), np.where(WEIGHTS > 2, 0, labels)
    assert model.score(inputs, wrong, sample_weight=WEIGHTS) == pytest.approx(
        metrics.accuracy_score(wrong, model.predict(inputs), sample_weight=WEIGHTS)
    )
    with pytest.raises(densefit.DensefitError, match="inputs but 2 weights"):
        model.score(inputs, wrong, sample_weight=[1, 2])


def test_several_targets_are_shown_each_in_its_own_units():
    labels = np.random.default_rng(0).normal(size=(50, 2))
    found = of_numbers(np.add(labels, [300, 2]), labels, task=unscaled_numbers(["g", "mm"]))
    assert found.line().startswith("g: RMSE 300  MAE 300;  mm: RMSE 2  MAE 2;")
    assert [tile[:2] for tile in tiles(found)[:2]] == [("RMSE of g", "300"), ("RMSE of mm", "2")]
    assert "Its predictions of 'g' are off by 300 on average." in findings(found, Subject())
    assert "Its predictions of 'mm' are off by 2 on average." in findings(found, Subject())
    assert found.summary()["rmse"] == pytest.approx(151)
