"""Choosing the plots that suit a run."""

from functools import partial

import numpy as np

from densefit import plots
from densefit.data.images.pictures import Pictures
from densefit.data.images.scale import PixelScale
from densefit.features.augmentation import Augmentation
from densefit.model.explanation import permutation_importance
from densefit.model.model import Model
from densefit.problem.problem import Part
from densefit.report.outcome import Figure, Outcome
from densefit.settings.plans import piece_of
from densefit.support.arrays import take_rows
from densefit.targets.evaluation import Chart

_MOST_RANKED_COLUMNS = 300
_IMPORTANCE_WORK = 3e10  # Weight uses, about a second's worth.


def _drawn(charts: list[Chart], size: tuple[float, float] = (4.8, 3.4)) -> list[Figure]:
    return [
        Figure(c.title, c.caption, partial(getattr(plots, c.plot), *c.arguments), size)
        for c in charts
    ]


def result_figures(outcome: Outcome) -> list[Figure]:
    return _drawn(outcome.evaluation.charts(), (4.8, 4.0))


def training_figures(outcome: Outcome) -> list[Figure]:
    history = outcome.model.history[:: len(outcome.model.history) // 1000 + 1]
    return [
        Figure(
            "Convergence",
            "Training batches carry any augmentation, dropout, smoothing and cost of ranges, "
            "which raise their loss.",
            partial(plots.convergence, history),
        ),
        Figure(
            "Gradient norm",
            "A layer whose gradient fades to nothing has stopped learning.",
            partial(plots.gradient_norm, history),
        ),
    ]


def input_figures(outcome: Outcome) -> list[Figure]:
    return (_column_figures if outcome.problem.form.column_names else _image_figures)(outcome)


class _Rows:
    """A part's inputs by position, without reading them all."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def __getitem__(self, position: int) -> np.ndarray:
        return self.part.rows[self.part.index[position]]


def _image_figures(outcome: Outcome) -> list[Figure]:
    model, judged = outcome.model, outcome.parts[outcome.judged_on]
    some = outcome.problem.train.sample(18)
    images, augmentation = some.inputs(), piece_of(model.config, Augmentation)
    figures = [
        Figure(
            "Samples",
            "Training images, at the size the model gets them.",
            partial(plots.samples, images, outcome.problem.target.captions(some.truth)),
        ),
        *_drawn(outcome.evaluation.picture_charts(_Rows(judged))),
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
    model, form, target = outcome.model, outcome.problem.form, outcome.model.record.target
    judge: Model = model
    judged, names = outcome.parts[outcome.judged_on], form.column_names
    if len(names) > _MOST_RANKED_COLUMNS:
        return []
    if model.held_out:
        judge, judged = model.held_out.judge, model.held_out.part[model.held_out.folds == 0]
    affordable = _IMPORTANCE_WORK / (
        len(names) * (judge.network.architecture.weights_per_row + 50_000)
    )
    some = judged[target.is_known(judged.truth)].sample(int(np.clip(affordable, 100, 2000)))
    importances = permutation_importance(judge, take_rows(some.rows, some.index), some.truth)
    figures = [
        Figure(
            "Feature importance",
            "How much worse the model does when one column is shuffled. Columns that repeat "
            "each other share the credit.",
            partial(plots.feature_importance, importances, names),
        )
    ]
    if (
        len(names) == 2
        and form.column_kinds == {"number"}
        and np.isfinite(points := some.inputs()).all()
    ):
        caption = f"The model's answer everywhere, with {names[0]} across and {names[1]} up."
        scored = target.evaluate(model.scores(points), some.truth)
        figures += _drawn(scored.map_chart(model.scores, points, caption))
    return figures
