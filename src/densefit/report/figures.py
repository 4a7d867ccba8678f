"""Choosing the plots for a run's report: its results, its inputs and its training."""

from functools import partial

import numpy as np

from densefit import plots
from densefit.data.images.pictures import Pictures
from densefit.data.images.scale import PixelScale
from densefit.features.augmentation import Augmentation
from densefit.model.settings.specs import piece_of
from densefit.report.outcome import PLOT_HEIGHT, PLOT_WIDTH, Figure, Outcome
from densefit.tasks.evaluation import Chart
from densefit.training.importances import importance_sample

_SAMPLES, _UNITS = 20, 12
_PICTURES_ACROSS = 4  # Any more would leave no room for their captions.


def _as_figures(charts: list[Chart]) -> list[Figure]:
    return [
        Figure(
            c.title,
            c.caption,
            partial(getattr(plots, c.plot), *c.arguments),
            PLOT_WIDTH if c.is_square else PLOT_HEIGHT,
        )
        for c in charts
    ]


def result_figures(outcome: Outcome) -> list[Figure]:
    return _as_figures(outcome.evaluation.charts())


def training_figures(outcome: Outcome) -> list[Figure]:
    history = outcome.model.history[:: len(outcome.model.history) // 1000 + 1]
    kept = outcome.model.kept_check
    return [
        Figure(
            "Convergence",
            "The loss of one network while it trained. An epoch is one pass over the training "
            "rows.",
            partial(plots.convergence, history, kept=kept),
        ),
        Figure(
            "Gradient norm",
            "A layer whose gradient fades to nothing has stopped learning.",
            partial(plots.gradient_norm, history),
        ),
    ]


def input_figures(outcome: Outcome) -> list[Figure]:
    return (_column_figures if outcome.dataset.schema.column_names else _image_figures)(outcome)


def _image_figures(outcome: Outcome) -> list[Figure]:
    model = outcome.model
    sample = outcome.dataset.train.sample(_SAMPLES)
    images, augmentation = sample.inputs(), piece_of(model.config, Augmentation)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(
                plots.samples,
                images,
                outcome.dataset.target.captions(sample.labels),
                columns=_PICTURES_ACROSS,
            ),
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
    if augmentation:
        caption = (
            "Each line has an original image, and then the random changes that training made to it."
        )
        figures.append(
            Figure("Augmentation", caption, partial(plots.augmented_samples, images, augmentation))
        )
    return figures


def _column_figures(outcome: Outcome) -> list[Figure]:
    model, schema, target = outcome.model, outcome.dataset.schema, outcome.model.record.target
    names = schema.column_names
    if len(names) < 2 or not (importances := outcome.model.importances):
        return []
    sample = importance_sample(*outcome.model.independent_rows(outcome.dataset))
    figures = [
        Figure(
            "Feature importance",
            "How much the loss rises when one column is shuffled. Columns that repeat each other "
            "share the credit.",
            partial(plots.feature_importance, np.array([*importances.values()]), [*importances]),
            height=3.3,
        )
    ]
    if (
        len(names) == 2
        and schema.column_kinds == {"number"}
        and np.isfinite(points := sample.inputs()).all()
    ):
        caption = f"The model's answer everywhere, with {names[0]} across and {names[1]} up."
        evaluation = target.evaluate(model.scores(points), sample.labels)
        figures += _as_figures(evaluation.decision_boundary_chart(model.scores, points, caption))
    return figures
