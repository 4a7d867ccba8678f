"""Finding out from the data which changes to an image keep its label."""

from typing import NamedTuple, Self

import numpy as np

from densefit.features.augmentation import Augmentation
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View, shift_step
from densefit.features.rows import Rows
from densefit.support.arrays import slices
from densefit.tasks.task import Task

_ROWS = 800
_CLASSES = 20
_SIDE_FOR_WARPS = 16  # Larger images are thinned to about this side, since NumPy warps slowly.
_MOST_TRUSTED_STRIDE = 2  # Further thinning hides fine textures, which warps would destroy.


class _Loss(NamedTuple):
    """The share of a score that a change costs, and the margin of that for sampling error."""

    share: float
    margin: float

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray) -> Self:
        """From each image's score without the change, and with it."""
        losses = (before - after) / max(abs(before.mean()), 1e-9)
        return cls(float(losses.mean()), float(2 * losses.std() / len(losses) ** 0.5))

    def may_be_within(self, tolerated: float) -> bool:
        return self.share - self.margin <= tolerated


class SymmetryProbe:
    """Asks a quick kernel classifier, on a sample of the images."""

    def __init__(self, rows: Rows, task: Task) -> None:
        rows = rows.sample(20 * _ROWS)
        # A few classes with many images each tell more than many classes with few.
        strata = task.strata(rows.labels)
        commonest = np.argsort(-np.bincount(strata), kind="stable")[:_CLASSES]
        chosen = np.flatnonzero(np.isin(strata, commonest))[:_ROWS]
        self.images = rows[chosen].inputs()
        one_hot = (strata[chosen, None] == commonest).astype(np.float32)
        self.labels = one_hot - one_hot.mean(axis=0)
        self.compact = _fit_compact(self.images)
        self.features = _features(self.compact, self.images)

    def survives_mirrors(self) -> bool:
        """Compare the leave-one-out predictions for each image and for its mirror image."""
        from scipy.linalg import inv  # NumPy's would work in float64.

        known = self.features
        own_similarities = _similarities(known, known)
        inverse = inv(_with_ridge(own_similarities))
        weights = inverse @ self.labels

        def agreement(similarities: np.ndarray) -> np.ndarray:
            own_influence = (similarities * inverse).sum(axis=1) / np.diag(inverse)
            predictions = similarities @ weights - own_influence[:, None] * weights
            return (predictions * self.labels).sum(axis=1)

        mirrored = _features(self.compact, View(mirrored=True).of(self.images))
        after = agreement(_similarities(mirrored, known))
        return _Loss.between(agreement(own_similarities), after).may_be_within(0.03)

    def survives_shifts(self) -> bool:
        """Whether the labels can still be learnt from shifted images.

        A fit to unshifted ones would fail on any shift of a small image, where shifts help most.
        """
        step = shift_step(self.images.shape[1:])
        copies = self._copies(self.images)
        shifts = np.random.default_rng(0).integers(-1, 1, (len(copies), 2), endpoint=True) * step
        for down, across in np.unique(shifts, axis=0).tolist():
            is_chosen = (shifts == (down, across)).all(axis=1)
            copies[is_chosen] = View(down, across).of(copies[is_chosen])
        loss = self._loss_in_learning(self.features, _features(self.compact, copies))
        return loss.may_be_within(0.15)

    def survives_warps(self, if_unsure: bool) -> bool:
        """The same for rotated and stretched images.

        Warps help with letters and digits, and harm where the label is an angle or a size. They
        also harm photographs, whose labels this classifier learns too badly to show it. So
        `if_unsure` is the answer where the test cannot tell, and is true only for drawings.
        """
        stride = max(1, round(min(self.images.shape[1:3]) / _SIDE_FOR_WARPS))
        if stride > _MOST_TRUSTED_STRIDE and not if_unsure:
            return False
        images = self.images[:, ::stride, ::stride].mean(axis=3, keepdims=True, dtype=np.float32)
        # The changes are larger than those in training, so that a crude classifier notices them.
        copies = Augmentation(rotation=20, scale=0.2).apply(self._copies(images))
        compact = _fit_compact(images)
        loss = self._loss_in_learning(_features(compact, images), _features(compact, copies))
        if loss.margin > 0.05 and not if_unsure:
            return False
        return loss.may_be_within(0.02)

    def _copies(self, images: np.ndarray) -> np.ndarray:
        """Three copies of the first third of the images. The others are for testing."""
        return np.concatenate([images[: max(1, len(images) // 3)]] * 3)

    def _loss_in_learning(self, features: np.ndarray, changed: np.ndarray) -> _Loss:
        """Compare learning from some images with learning from their changed `_copies`."""
        from scipy.linalg import solve

        training_count = len(changed) // 3
        test_count = max(1, len(features) - training_count)
        test_labels = self.labels[-test_count:]

        def hits(known: np.ndarray, labels: np.ndarray) -> np.ndarray:
            weights = solve(_with_ridge(_similarities(known, known)), labels, assume_a="pos")
            answers = (_similarities(features[-test_count:], known) @ weights).argmax(axis=1)
            return test_labels[np.arange(test_count), answers]

        before = hits(features[:training_count], self.labels[:training_count])
        after = hits(changed, self._copies(self.labels))
        return _Loss.between(before, after)


def _fit_compact(images: np.ndarray) -> CompactImage:
    return CompactImage.fit(images[:200], side=8, whitening=0.15)


def _features(compact: CompactImage, images: np.ndarray) -> np.ndarray:
    """A few images at a time stay in cache, and need no fresh memory."""
    return np.concatenate([compact.dense(images[piece]) for piece in slices(len(images), 50)])


def _similarities(features: np.ndarray, known: np.ndarray) -> np.ndarray:
    squares = (features**2).sum(axis=1)[:, None] + (known**2).sum(axis=1)
    return np.exp((2 * features @ known.T - squares) / known.shape[1])


def _with_ridge(similarities: np.ndarray) -> np.ndarray:
    return similarities + 0.5 * np.eye(len(similarities), dtype=np.float32)
