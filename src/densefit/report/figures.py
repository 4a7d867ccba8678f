"""Choosing the plots that suit a run."""

from functools import partial

import numpy as np

from densefit import plots
from densefit.features.forms import ImageForm, TableForm
from densefit.features.tables.columns import Column
from densefit.model.explanation import permutation_importance
from densefit.report.outcome import Figure, Outcome
from densefit.training.feeder import augmentation_of
from densefit.training.problem import Part

_MOST_RANKED_COLUMNS = 300
_IMPORTANCE_WORK = 3e10  # Weight uses, about a second's worth.


def result_figures(outcome: Outcome) -> list[Figure]:
    names, evaluation = outcome.problem.classes.names, outcome.evaluation
    return [
        Figure(
            "Confusion matrix",
            "Each row is one true class, spread over the model's answers.",
            partial(plots.confusion_matrix, evaluation, names),
            (4.8, 4.2),
        ),
        Figure(
            "Calibration",
            "On the diagonal, the model is right as often as it claims to be.",
            partial(plots.calibration, evaluation),
            (4.8, 4.2),
        ),
    ]


def training_figures(outcome: Outcome) -> list[Figure]:
    history = outcome.model.history[:: len(outcome.model.history) // 1000 + 1]
    return [
        Figure(
            "Convergence",
            "Training batches carry any augmentation, dropout and smoothing, which raise "
            "their loss.",
            partial(plots.convergence, history),
        ),
        Figure(
            "Gradient norm",
            "A layer whose gradient fades to nothing has stopped learning.",
            partial(plots.gradient_norm, history),
        ),
    ]


def input_figures(outcome: Outcome) -> list[Figure]:
    part = outcome.scored[outcome.judged_on][0]
    if isinstance(outcome.problem.form, ImageForm):
        return _image_figures(outcome, part)
    return _column_figures(outcome, part[part.labels >= 0])


class _Rows:
    """A part's inputs by position, without reading them all."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def __getitem__(self, position: int) -> np.ndarray:
        return self.part.rows[self.part.index[position]]


def _image_figures(outcome: Outcome, judged: Part) -> list[Figure]:
    model, names = outcome.model, outcome.problem.classes.names
    some = outcome.problem.train.sample(18)
    images, augmentation = some.inputs(), augmentation_of(model.config)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(plots.samples, images, [names[label] for label in some.labels]),
        ),
        Figure(
            "Most confident mistakes",
            "The true class, then the answer. Wrong labels show up here.",
            partial(plots.mistakes, _Rows(judged), outcome.evaluation, names),
        ),
        Figure(
            "First-layer weights",
            "What some of the first units look for. Grey is zero.",
            partial(plots.weights, model),
        ),
        Figure(
            "Saliency",
            "Bright pixels are those that move the winning score most.",
            partial(plots.saliency, model, images),
        ),
    ]
    if augmentation:
        caption = "Each row starts with the original."
        figures.append(
            Figure("Augmentation", caption, partial(plots.augmented_samples, images, augmentation))
        )
    return figures


def _column_figures(outcome: Outcome, judged: Part) -> list[Figure]:
    model, form, width = outcome.model, outcome.problem.form, judged.rows.shape[1]
    if width > _MOST_RANKED_COLUMNS:
        return []
    affordable = _IMPORTANCE_WORK / (width * (model.network.architecture.weight_count + 50_000))
    some = judged.sample(int(np.clip(affordable, 100, 2000)))
    if isinstance(form, TableForm):
        columns = form.columns
    else:
        columns = tuple(Column(f"column {n + 1}", "number") for n in range(width))
    rows, titles = some.inputs(), [column.name for column in columns]
    judge = model.validated if outcome.judged_on == "validation" else model
    importances = permutation_importance(judge, rows, some.labels)
    figures = [
        Figure(
            "Feature importance",
            "How much worse the model does when one column is shuffled. Columns that repeat "
            "each other share the credit.",
            partial(plots.feature_importance, importances, titles),
        )
    ]
    if [column.kind for column in columns] == ["number"] * 2 and np.isfinite(rows).all():
        names = np.array(outcome.problem.classes.names)

        def predict(places: np.ndarray) -> np.ndarray:
            return names[model.log_probabilities(places).argmax(axis=1)]

        caption = f"The model's answer everywhere, with {titles[0]} across and {titles[1]} up."
        figures.append(
            Figure(
                "Decision boundary",
                caption,
                partial(plots.decision_boundary, predict, rows, names[some.labels]),
            )
        )
    return figures
