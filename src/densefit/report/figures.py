"""Choosing the plots for a run's report: its results, its inputs and its training."""

from functools import partial

import numpy as np

from densefit import plots
from densefit.data.images.pictures import Pictures
from densefit.data.images.scale import PixelScale
from densefit.model.settings.specs import Spec
from densefit.net.losses import softplus
from densefit.plots.effects import NAME_WIDTH
from densefit.report.outcome import Outcome
from densefit.report.parts import PLOT_HEIGHT, PLOT_WIDTH, Figure
from densefit.tasks.classes import Classes
from densefit.tasks.evaluation import MOST_SHOWN_TARGETS, Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.training.importances import importance_sample

_SAMPLES = 20
_UNITS = 12
_PICTURES_ACROSS = 4  # Any more would leave no room for their captions.
_MOST_CHECKS = 1000
_MOST_BARS = 12
_TALL_BAR = 0.36  # In inches. This leaves room for a name of two lines.


def result_figures(evaluation: Evaluation) -> list[Figure]:
    scored = evaluation.scored
    if isinstance(scored, ScoredLabels):
        return _label_figures(scored)
    if isinstance(scored, ScoredNumbers):
        figures = []
        for index in range(min(len(scored.names), MOST_SHOWN_TARGETS)):
            figures += _number_figures(scored, index)
        return figures

    assert isinstance(scored, ScoredClasses)
    if scored.class_count == 2 and scored.ranking.has_both_classes:
        return _two_class_figures(scored)
    return [
        Figure(
            "Confusion matrix",
            "Each line is a true class, spread over the model's answers. Right answers lie on the "
            "diagonal.",
            partial(plots.confusion_matrix, evaluation, scored.names),
            height=PLOT_WIDTH,
        ),
        Figure(
            "Calibration",
            "On the dashed line, the model is right as often as its probability says.",
            partial(plots.calibration, evaluation),
        ),
    ]


def _two_class_figures(scored: ScoredClasses) -> list[Figure]:
    ranking = scored.ranking
    name = repr(scored.names[scored.positive])
    flagged_shares = ranking.flagged / ranking.flagged[-1]
    return [
        Figure(
            "Precision and recall",
            f"A lower threshold finds more of {name}, but fewer of its flags are right. The "
            "dashed line is guessing.",
            partial(plots.precision_recall, ranking.recalls, ranking.precisions),
        ),
        Figure(
            "ROC curve",
            f"How much of {name} is found for each rate of false alarms. ROC AUC is the area "
            "under this curve. The dashed line is guessing.",
            partial(plots.roc, ranking.false_alarm_rates, ranking.recalls),
        ),
        Figure(
            "Lift",
            f"A lift of 2 means that {name} is twice as common among the rows ranked highest "
            "as among all rows.",
            partial(plots.lift, flagged_shares, ranking.recalls),
        ),
        Figure(
            "Calibration",
            f"On the dashed line, {name} is as common as the model's probability says.",
            partial(
                plots.reliability, scored.probabilities, scored.is_positive, scored.row_weights
            ),
        ),
    ]


def _label_figures(scored: ScoredLabels) -> list[Figure]:
    is_known = scored.is_known
    probabilities = np.exp(-softplus(-scored.log_odds))
    weights = scored.row_weights.repeat(is_known.sum(axis=1))
    return [
        Figure(
            "Precision and recall",
            "A lower threshold finds more of the true labels, but fewer of those given are "
            "right. The dashed line is guessing.",
            partial(plots.precision_recall, scored.ranking.recalls, scored.ranking.precisions),
        ),
        Figure(
            "Calibration",
            "On the dashed line, a label is there as often as the model's probability says.",
            partial(plots.reliability, probabilities[is_known], scored.labels[is_known], weights),
        ),
    ]


def _number_figures(scored: ScoredNumbers, index: int) -> list[Figure]:
    """The plots of the target with this index."""
    is_known = ~np.isnan(scored.labels[:, index])
    if not is_known.any():
        return []
    predictions = scored.predictions[is_known, index]
    labels = scored.labels[is_known, index]
    weights = scored.row_weights[is_known]
    suffix = f" for {scored.names[index]}" if len(scored.names) > 1 else ""
    figures = [
        Figure(
            f"Predicted against true{suffix}",
            "Each dot is a row. Above the dashed line, the prediction is too low.",
            partial(plots.predicted_against_true, predictions, labels, weights),
        ),
        Figure(
            f"Residuals{suffix}",
            "A residual is the true value minus the prediction. Where their mean, the solid line, "
            "is above zero, the model predicts too low.",
            partial(plots.residuals, predictions, labels, weights),
        ),
    ]
    if scored.bounds:
        lower, upper = scored.bounds
        caption = (
            "Rows are grouped by the width of their prediction interval. In each group, 90% of "
            "the intervals should hold the true value."
        )
        draw = partial(
            plots.coverage, lower[is_known, index], upper[is_known, index], labels, 0.9, weights
        )
        figures.append(Figure(f"Coverage{suffix}", caption, draw))
    return figures


def training_figures(outcome: Outcome) -> list[Figure]:
    stride = len(outcome.model.history) // _MOST_CHECKS + 1
    history = outcome.model.history[::stride]
    return [
        Figure(
            "Convergence",
            "The loss of one network while it trained. An epoch is one pass over the training "
            "rows.",
            partial(plots.convergence, history, kept=outcome.model.kept_check),
        ),
        Figure(
            "Gradient norm",
            "A layer whose gradient fades to nothing has stopped learning.",
            partial(plots.gradient_norm, history),
        ),
    ]


def input_figures(outcome: Outcome) -> list[Figure]:
    if outcome.dataset.schema.column_names:
        return _column_figures(outcome)
    return _image_figures(outcome)


def _image_figures(outcome: Outcome) -> list[Figure]:
    model = outcome.model
    sample = outcome.dataset.first_train.sample(_SAMPLES)
    images = sample.inputs()
    captions = outcome.dataset.task.captions(sample.labels)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(plots.samples, images, captions, columns=_PICTURES_ACROSS),
            height=4.6,
        ),
        Figure(
            "First-layer weights",
            "What some of the first units look for. Grey is zero.",
            partial(plots.weights, model, count=_UNITS, columns=_PICTURES_ACROSS),
        ),
        Figure(
            "Saliency",
            "Bright pixels are those that move the answer most.",
            partial(plots.saliency, model, Pictures(images, sample.index, PixelScale())),
        ),
    ]
    augmentation = Spec.of(model.config).augmentation
    if augmentation:
        caption = (
            "Each line has an original image, and then the random changes that training made to it."
        )
        draw = partial(plots.augmented_samples, images, augmentation)
        figures.append(Figure("Augmentation", caption, draw))
    return figures


def _column_figures(outcome: Outcome) -> list[Figure]:
    importances = outcome.model.importances
    if len(outcome.dataset.schema.column_names) < 2 or not importances:
        return []
    rises = np.array(list(importances.values()))
    leading = list(importances)[:_MOST_BARS]
    height = PLOT_HEIGHT
    if max(map(len, leading)) > NAME_WIDTH:
        height = max(PLOT_HEIGHT, 0.5 + _TALL_BAR * len(leading))
    importance = Figure(
        "Feature importance",
        "How much the loss rises when one column is shuffled. Columns that repeat each other "
        "share the credit.",
        partial(plots.feature_importance, rises, list(importances), most=_MOST_BARS),
        height=height,
    )
    return [importance, *_decision_boundary(outcome)]


def _decision_boundary(outcome: Outcome) -> list[Figure]:
    """For a classifier of two numeric inputs, a map of its predictions over the plane."""
    model = outcome.model
    schema = outcome.dataset.schema
    task = model.predictor.task
    has_two_numbers = len(schema.column_names) == 2 and schema.column_kinds == {"number"}
    if not (isinstance(task, Classes) and has_two_numbers):
        return []
    sample = importance_sample(*model.independent_rows(outcome.dataset))
    points = sample.inputs()
    if not np.isfinite(points).all():
        return []

    scored = task.evaluate(model.scores(points), sample.labels).scored
    assert isinstance(scored, ScoredClasses)
    names = np.array(scored.names)
    names_by_output = names[scored.display_order]

    def predict(grid: np.ndarray) -> np.ndarray:
        return names_by_output[model.scores(grid).argmax(axis=1)]

    across, up = schema.column_names
    caption = f"The model's answer everywhere, with {across} across and {up} up."
    draw = partial(plots.decision_boundary, predict, points, names[scored.labels])
    return [Figure("Decision boundary", caption, draw)]
