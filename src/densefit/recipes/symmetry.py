"""Finding out from the data which changes to an image keep its label."""

from typing import NamedTuple

import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View, shift_step
from densefit.problem.problem import Part
from densefit.targets.target import Target

_ROWS = 800
_CLASSES = 20


class Symmetries(NamedTuple):
    mirror: bool
    shift: bool


def find_symmetries(part: Part, target: Target) -> Symmetries:
    """Fit a quick kernel classifier, and see how it does on changed copies of its images.

    Each image is judged by the classifier fitted to all the others, which has a closed form.
    """
    part = part.sample(20 * _ROWS)
    # A few classes with many images each tell more than many classes with few.
    strata = target.strata(part.truth)
    commonest = np.argsort(-np.bincount(strata), kind="stable")[:_CLASSES]
    chosen = np.flatnonzero(np.isin(strata, commonest))[:_ROWS]
    part, strata = part[chosen], strata[chosen]
    images = part.inputs()
    compact = CompactImage.fit(images[:200], side=8, whitening=0.15)
    known = compact(images)
    truth = (strata[:, None] == commonest).astype(np.float32)
    truth -= truth.mean(axis=0)

    def similarities(features: np.ndarray) -> np.ndarray:
        squares = (features**2).sum(axis=1)[:, None] + (known**2).sum(axis=1)
        return np.exp((2 * features @ known.T - squares) / known.shape[1])

    inverse = np.linalg.inv(similarities(known) + 0.5 * np.eye(len(known), dtype=np.float32))
    weights = inverse @ truth

    def agreement(view: View) -> np.ndarray:
        changed = images.reshape(len(images), -1).take(view.sources(images.shape[1:]), axis=1)
        similar = similarities(compact(changed.reshape(images.shape)))
        own_influence = (similar * inverse).sum(axis=1) / np.diag(inverse)
        return ((similar @ weights - own_influence[:, None] * weights) * truth).sum(axis=1)

    unchanged = agreement(View())

    def keeps_label(view: View, tolerated: float) -> bool:
        losses = unchanged - agreement(view)
        doubt = 2 * losses.std() / len(losses) ** 0.5
        return bool(losses.mean() - doubt <= tolerated * abs(unchanged.mean()))

    step = shift_step(images.shape[1:])
    shifts = keeps_label(View(across=step), 0.25) and keeps_label(View(down=step), 0.25)
    return Symmetries(keeps_label(View(mirrored=True), 0.03), shifts)
