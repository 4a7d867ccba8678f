"""Finding out from the data which changes to an image keep its label."""

from typing import NamedTuple

import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.model.scorer import View
from densefit.training.problem import Part

_ROWS = 800
_CLASSES = 20


class Symmetries(NamedTuple):
    mirror: bool
    shift: bool


def find_symmetries(part: Part) -> Symmetries:
    """Fit a quick kernel classifier, and see how it does on changed copies of its images.

    Each image is judged by the classifier fitted to all the others, which has a closed form.
    """
    part = part.sample(20 * _ROWS)
    # A few classes with many images each tell more than many classes with few.
    commonest = np.argsort(-np.bincount(part.labels), kind="stable")[:_CLASSES]
    part = part[np.flatnonzero(np.isin(part.labels, commonest))[:_ROWS]]
    images = part.inputs()
    compact = CompactImage.fit(images[:200], side=8, whitening=0.15)
    known = compact(images)
    truth = (part.labels[:, None] == commonest).astype(np.float32)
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


def shift_step(shape: tuple[int, ...]) -> int:
    """The pixels in a small shift: one, on a 32-pixel image."""
    return max(1, round(min(shape[:2]) / 32))
