"""Finding out from the data which changes to an image keep its label."""

from typing import NamedTuple

import numpy as np

from densefit.features.augmentation import Augmentation
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View, shift_step
from densefit.features.rows import Rows
from densefit.tasks.task import Task

_ROWS = 800
_CLASSES = 20


class Symmetries(NamedTuple):
    mirror: bool
    shift: bool


def find_symmetries(rows: Rows, task: Task) -> Symmetries:
    """Ask a quick kernel classifier, on a sample of the images."""
    rows = rows.sample(20 * _ROWS)
    # A few classes with many images each tell more than many classes with few.
    strata = task.strata(rows.labels)
    commonest = np.argsort(-np.bincount(strata), kind="stable")[:_CLASSES]
    chosen = np.flatnonzero(np.isin(strata, commonest))[:_ROWS]
    images = rows[chosen].inputs()
    one_hot = (strata[chosen, None] == commonest).astype(np.float32)
    labels = one_hot - one_hot.mean(axis=0)
    compact = CompactImage.fit(images[:200], side=8, whitening=0.15)
    return Symmetries(
        _survives_mirrors(compact, images, labels), _survives_shifts(compact, images, labels)
    )


def _survives_mirrors(compact: CompactImage, images: np.ndarray, labels: np.ndarray) -> bool:
    """Compare the leave-one-out predictions for each image and for its mirror image."""
    known = compact.dense(images)
    inverse = _inverse_kernel(known)
    weights = inverse @ labels

    def agreement(features: np.ndarray) -> np.ndarray:
        similar = _similarities(features, known)
        own_influence = (similar * inverse).sum(axis=1) / np.diag(inverse)
        predictions = similar @ weights - own_influence[:, None] * weights
        return (predictions * labels).sum(axis=1)

    mirrored = compact.dense(View(mirrored=True).of(images))
    return _is_kept(agreement(known), agreement(mirrored), tolerated=0.03)


def _survives_shifts(compact: CompactImage, images: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels can still be learnt from shifted images.

    A fit to unshifted ones would fail on any shift of a small image, where shifts help most.
    """
    training_count = max(1, len(images) // 3)
    test_count = max(1, len(images) - training_count)
    test_features = compact.dense(images[-test_count:])
    test_labels = labels[-test_count:]

    def hits(training_images: np.ndarray, training_labels: np.ndarray) -> np.ndarray:
        features = compact.dense(training_images)
        weights = _inverse_kernel(features) @ training_labels
        answers = (_similarities(test_features, features) @ weights).argmax(axis=1)
        return test_labels[np.arange(test_count), answers]

    known_images = images[:training_count]
    known_labels = labels[:training_count]
    augmentation = Augmentation(shift=shift_step(images.shape[1:]))
    shifted = augmentation.apply(np.concatenate([known_images] * 3))
    before = hits(known_images, known_labels)
    after = hits(shifted, np.concatenate([known_labels] * 3))
    return _is_kept(before, after, tolerated=0.15)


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
