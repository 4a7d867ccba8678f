"""Choosing the plots that suit a run."""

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
from densefit.settings.plans import piece_of
from densefit.support.arrays import take_rows
from densefit.targets.evaluation import Chart

_MOST_TRACED, _TRACED_ROWS, _MOST_LEVELS = 3, 100, 10


def _drawn(charts: list[Chart], size: tuple[float, float] = (4.8, 3.4)) -> list[Figure]:
    return [
        Figure(c.title, c.caption, partial(getattr(plots, c.plot), *c.arguments), size)
        for c in charts
    ]


def result_figures(outcome: Outcome) -> list[Figure]:
    return _drawn(outcome.evaluation.charts(), (4.8, 4.0))


def training_figures(outcome: Outcome) -> list[Figure]:
    history = outcome.model.history[:: len(outcome.model.history) // 1000 + 1]
    kept = outcome.model.kept_check
    return [
        Figure(
            "Convergence",
            "Training batches carry any augmentation, dropout, smoothing and cost of ranges, "
            "which raise their loss."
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
    some = outcome.dataset.train.sample(18)
    images, augmentation = some.inputs(), piece_of(model.config, Augmentation)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(plots.samples, images, outcome.dataset.target.captions(some.labels)),
        ),
        Figure(
            "First-layer weights",
            "What some of the first units look for. Grey is zero.",
            partial(plots.weights, model),
        ),
        Figure(
            "Saliency",
            "Bright pixels are those that move the answer most.",
            partial(plots.saliency, model, Pictures(images, some.index, PixelScale())),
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
    names, some = schema.column_names, outcome.probe[1]
    figures = [
        Figure(
            "Feature importance",
            "How much worse the model does when one column is shuffled. Columns that repeat "
            "each other share the credit.",
            partial(plots.feature_importance, np.array([*importances.values()]), [*importances]),
        )
    ]
    traced = (_dependence(outcome, names.index(name), some) for name in importances)
    figures += islice(filter(None, traced), _MOST_TRACED)
    if (
        len(names) == 2
        and schema.column_kinds == {"number"}
        and np.isfinite(points := some.inputs()).all()
    ):
        caption = f"The model's answer everywhere, with {names[0]} across and {names[1]} up."
        scored = target.evaluate(model.scores(points), some.labels)
        figures += _drawn(scored.map_chart(model.scores, points, caption))
    return figures


def _dependence(outcome: Outcome, place: int, some: Part) -> Figure | None:
    model, schema, target = outcome.model, outcome.dataset.schema, outcome.model.record.target
    columns = getattr(schema, "columns", ())
    kind, cells = (
        columns[place].kind if columns else "number",
        outcome.dataset.train.sample(2000).inputs()[:, place],
    )
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    if kind not in ("number", "date", "boolean", "category") or len(values) < 2:
        return None
    if is_line := kind in ("number", "date") and len(values) > 2:
        shares = np.linspace(0.02, 0.98, 20)
        values = np.unique(np.quantile(cells[np.isfinite(cells)], shares, method="nearest"))
    else:
        values = values[np.argsort(-counts, kind="stable")]
        # A category that the model keeps only as a hash has no name to show.
        values = values[np.array(schema.spell(place, values)) != "(other)"][:_MOST_LEVELS]
        if len(values) < 2:
            return None
    rows = take_rows(some.rows, some.index[:_TRACED_ROWS])
    answers = partial_dependence(model, rows, place, values)
    # The numbers that answers are most about: for two classes, only the positive one.
    leading = np.unique(target.leading_outputs(model.scores(rows)))
    shown = leading[np.argsort(-np.ptp(answers[:, leading], axis=0))[:4]]
    lines = {target.quantity_names[output]: answers[:, output] for output in shown}
    name = schema.column_names[place]
    return Figure(
        f"Effect of {name}",
        "The mean answer if every row had this value. It shows the model's habit, not a cause.",
        partial(plots.dependence, schema.spell(place, values), lines, values if is_line else None),
    )
