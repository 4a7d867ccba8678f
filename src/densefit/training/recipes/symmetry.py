"""Finding out from the data which changes to an image keep its label."""

from typing import NamedTuple

import numpy as np

from densefit.features.augmentation import Augmentation
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View, shift_step
from densefit.tasks.task import Task
from densefit.training.splits.dataset import Rows

_ROWS = 800
_CLASSES = 20


class Symmetries(NamedTuple):
    mirror: bool
    shift: bool


def find_symmetries(part: Rows, target: Task) -> Symmetries:
    """Ask a quick kernel classifier, on a sample of the images."""
    part = part.sample(20 * _ROWS)
    # A few classes with many images each tell more than many classes with few.
    strata = target.strata(part.labels)
    commonest = np.argsort(-np.bincount(strata), kind="stable")[:_CLASSES]
    chosen = np.flatnonzero(np.isin(strata, commonest))[:_ROWS]
    images, labels = part[chosen].inputs(), (strata[chosen, None] == commonest).astype(np.float32)
    labels -= labels.mean(axis=0)
    compact = CompactImage.fit(images[:200], side=8, whitening=0.15)
    return Symmetries(
        _survives_mirrors(compact, images, labels), _survives_shifts(compact, images, labels)
    )


def _survives_mirrors(compact: CompactImage, images: np.ndarray, labels: np.ndarray) -> bool:
    """Compare the leave-one-out predictions for each image and for its mirror image."""
    known = compact(images)
    inverse = _inverse_kernel(known)
    weights = inverse @ labels

    def agreement(features: np.ndarray) -> np.ndarray:
        similar = _similarities(features, known)
        own_influence = (similar * inverse).sum(axis=1) / np.diag(inverse)
        return ((similar @ weights - own_influence[:, None] * weights) * labels).sum(axis=1)

    return _is_kept(agreement(known), agreement(compact(View(mirrored=True).of(images))), 0.03)


def _survives_shifts(compact: CompactImage, images: np.ndarray, encoded_labels: np.ndarray) -> bool:
    """Whether the labels can still be learnt from shifted images.

    A fit to unshifted ones would fail on any shift of a small image, where shifts help most.
    """
    count, step = max(1, len(images) // 3), shift_step(images.shape[1:])
    asked, moves = compact(images[-max(1, len(images) - count) :]), Augmentation(shift=step)

    def hits(known: np.ndarray) -> np.ndarray:
        features, labels = (
            compact(known),
            np.resize(encoded_labels[:count], (len(known), encoded_labels.shape[1])),
        )
        scores = _similarities(asked, features) @ (_inverse_kernel(features) @ labels)
        return encoded_labels[-len(asked) :][np.arange(len(asked)), scores.argmax(axis=1)]

    shifted = moves.apply(np.concatenate([images[:count]] * 3))
    return _is_kept(hits(images[:count]), hits(shifted), 0.15)


def _is_kept(before: np.ndarray, after: np.ndarray, tolerated: float) -> bool:
    """Whether the score falls by no more than the tolerated share, within sampling error."""
    losses = before - after
    margin = 2 * losses.std() / len(losses) ** 0.5
    return bool(losses.mean() - margin <= tolerated * abs(before.mean()))


def _similarities(features: np.ndarray, known: np.ndarray) -> np.ndarray:
    squares = (features**2).sum(axis=1)[:, None] + (known**2).sum(axis=1)
    return np.exp((2 * features @ known.T - squares) / known.shape[1])


def _inverse_kernel(known: np.ndarray) -> np.ndarray:
    from scipy.linalg import inv  # NumPy's would work in float64.

    return inv(_similarities(known, known) + 0.5 * np.eye(len(known), dtype=np.float32))
