"""Choosing the plots for a run's report: its results, its inputs and its training."""

from functools import partial
from itertools import islice

import numpy as np

from densefit import plots
from densefit.data.images.pictures import Pictures
from densefit.data.images.scale import PixelScale
from densefit.features.augmentation import Augmentation
from densefit.model.importance import partial_dependence
from densefit.preparation.dataset import Part
from densefit.report.outcome import Figure, Outcome
from densefit.settings.specs import piece_of
from densefit.targets.evaluation import Chart

_MOST_DEPENDENCE_PLOTS, _DEPENDENCE_ROWS, _MOST_CATEGORIES = 3, 100, 10


def _as_figures(charts: list[Chart], size: tuple[float, float] = (4.8, 3.4)) -> list[Figure]:
    return [
        Figure(c.title, c.caption, partial(getattr(plots, c.plot), *c.arguments), size)
        for c in charts
    ]


def result_figures(outcome: Outcome) -> list[Figure]:
    return _as_figures(outcome.evaluation.charts(), (4.8, 4.0))


def training_figures(outcome: Outcome) -> list[Figure]:
    history = outcome.model.history[:: len(outcome.model.history) // 1000 + 1]
    kept = outcome.model.kept_check
    return [
        Figure(
            "Convergence",
            "The training loss includes any augmentation, dropout, label smoothing and quantile "
            "loss for prediction intervals, which raise it."
            + " This is the first fold."
            * (len(outcome.dataset.splits) > 1),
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
    sample = outcome.dataset.train.sample(18)
    images, augmentation = sample.inputs(), piece_of(model.config, Augmentation)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(plots.samples, images, outcome.dataset.target.captions(sample.labels)),
        ),
        Figure(
            "First-layer weights",
            "What some of the first units look for. Grey is zero.",
            partial(plots.weights, model),
        ),
        Figure(
            "Saliency",
            "Bright pixels are those that move the answer most.",
            partial(plots.saliency, model, Pictures(images, sample.index, PixelScale())),
        ),
    ]
    if augmentation:
        caption = "Each row starts with the original."
        figures.append(
            Figure("Augmentation", caption, partial(plots.augmented_samples, images, augmentation))
        )
    return figures


def _column_figures(outcome: Outcome) -> list[Figure]:
    model, schema, target = outcome.model, outcome.dataset.schema, outcome.model.record.target
    if not (importances := outcome.importances):
        return []
    names, sample = schema.column_names, outcome.explanation_sample[1]
    figures = [
        Figure(
            "Feature importance",
            "How much worse the model does when one column is shuffled. Columns that repeat "
            "each other share the credit.",
            partial(plots.feature_importance, np.array([*importances.values()]), [*importances]),
        )
    ]
    dependence_plots = (
        _partial_dependence_figure(outcome, names.index(name), sample) for name in importances
    )
    figures += islice(filter(None, dependence_plots), _MOST_DEPENDENCE_PLOTS)
    if (
        len(names) == 2
        and schema.column_kinds == {"number"}
        and np.isfinite(points := sample.inputs()).all()
    ):
        caption = f"The model's answer everywhere, with {names[0]} across and {names[1]} up."
        evaluation = target.evaluate(model.scores(points), sample.labels)
        figures += _as_figures(evaluation.decision_boundary_chart(model.scores, points, caption))
    return figures


def _partial_dependence_figure(outcome: Outcome, column: int, sample: Part) -> Figure | None:
    """The partial dependence plot of one column, or None if it has no values to compare."""
    model, schema, target = outcome.model, outcome.dataset.schema, outcome.model.record.target
    kind = schema.kinds_by_column[column]
    train = outcome.dataset.train.sample(2000)
    cells = train.rows.column(column, train.index)
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    if kind not in ("number", "date", "boolean", "category") or len(values) < 2:
        return None
    if is_line := kind in ("number", "date") and len(values) > 2:
        shares = np.linspace(0.02, 0.98, 20)
        values = np.unique(np.quantile(cells[np.isfinite(cells)], shares, method="nearest"))
    else:
        values = values[np.argsort(-counts, kind="stable")]
        # A category that the model keeps only as a hash has no name to show.
        values = values[np.array(schema.spell(column, values)) != "(other)"][:_MOST_CATEGORIES]
        if len(values) < 2:
            return None
    rows = sample.rows[sample.index[:_DEPENDENCE_ROWS]]
    answers = partial_dependence(model, rows, column, values)
    # Plot the outputs that are predicted for some row and vary most. Of two classes, that is only
    # the positive one.
    leading = np.unique(target.leading_outputs(model.scores(rows)))
    shown = leading[np.argsort(-np.ptp(answers[:, leading], axis=0))[:4]]
    lines = {target.quantity_names[output]: answers[:, output] for output in shown}
    name = schema.column_names[column]
    return Figure(
        f"Effect of {name}",
        "The mean answer if every row had this value. It describes the model, not a cause.",
        partial(plots.dependence, schema.spell(column, values), lines, values if is_line else None),
    )
